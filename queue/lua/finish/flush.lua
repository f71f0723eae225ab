-- The operations already have their replies, so no failure here may keep another record from being written.
write_records()
guard(flush_indexes, 'the indexes')
