// What the pages for batches read beside types.d.ts.

interface BatchSpec {
  run: { agent: string; model: string; user: string; on_ask: string };
  item_count: string;
  request_id: string;
  budget?: Budget;
  deadline?: string;
}

interface Batch {
  id: string;
  state: string;
  spec: BatchSpec;
  stored_count: string;
  succeeded_count: string;
  failed_count: string;
  invalid_count: string;
  cancelled_count: string;
  waiting_count: string;
  delayed_count: string;
  unknown_outcome_count: string;
  denied_count: string;
  delay?: Delay;
  usage?: Usage;
  monthly_budget?: MonthlyBudget;
  deadline_exceeded: boolean;
  create_time: string;
  end_time?: string;
}

interface ListBatchesResponse {
  batches: Batch[];
  next_page_token: string;
}

interface BatchResult {
  index: string;
  custom_id: string;
  run_id: string;
  state: string;
  input: string;
  output: string;
  error: string;
  metadata_json: string;
  usage?: Usage;
  unknown_call_count: number;
  denied_call_count: number;
  model: string;
  duration?: string;
}

interface Run {
  error: string;
  retry_of: string;
}
