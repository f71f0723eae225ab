// What the overview, the agents, the schedules and a run's relatives read of runnel.v1: see types.d.ts.

interface UsageRow {
  day: string;
  tenant: string;
  agent: string;
  model: string;
  runs: string;
  failed_runs: string;
  input_tokens: string;
  output_tokens: string;
  cost_nano_usd: string;
  estimated_calls: string;
}

interface GetUsageResponse {
  rows: UsageRow[];
  next_page_token: string;
}

interface Agent {
  servers: string[];
  ask: string[];
  chain_id: string;
  harness: string;
  delegates: string[];
}

interface Tool {
  name: string;
  server: string;
  description: string;
  input_schema_json: string;
  read_only: boolean;
}

interface ListToolsResponse {
  tools: Tool[];
  next_page_token: string;
  unavailable: Record<string, string>;
}

interface TickNote {
  time: string;
  reason: string;
}

interface Schedule {
  name: string;
  cron: string;
  time_zone: string;
  tenant: string;
  agent: string;
  session_id: string;
  user: string;
  next_time?: string;
  last_run_id: string;
  last_run_time?: string;
  last_run_state: string;
  last_skip?: TickNote;
  error?: TickNote;
}

interface ListSchedulesResponse {
  schedules: Schedule[];
}

interface Run {
  retry_of: string;
  retried_by: string;
  child_run_ids: string[];
}

interface GetModelRequestResponse {
  body_json: string;
  model: string;
  session_changed: boolean;
  next_offset: string;
}
