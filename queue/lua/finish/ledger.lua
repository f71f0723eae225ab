-- This comes first after the operations, so that no other failure can keep what they stored from being counted.
guard(ledger.flush, 'the ledger')
