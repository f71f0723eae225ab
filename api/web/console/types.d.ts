// The parts of runnel.v1 that the console reads, as JSON. A 64-bit integer is a string, and only a
// field that is a message can be absent. A Go test compares these names with the .proto files.

interface Usage {
  input_tokens: string;
  output_tokens: string;
  cost_usd: number;
}

interface Budget {
  tokens: string;
  cost_usd: number;
}

interface MonthlyBudget {
  tenant: string;
  user: string;
  month: string;
}

interface ToolResult {
  text: string;
  is_error: boolean;
  truncated: boolean;
  size_bytes: string;
}

interface ToolCall {
  id: string;
  name: string;
  arguments_json: string;
  edited_arguments_json: string;
  state: string;
  input_request_json: string;
  input_round: number;
  approval_reason: string;
  path: Descendant[];
  resolved_by: string;
  result?: ToolResult;
  duration?: string;
  child_run_id: string;
  answer_deadline?: string;
  claimed: boolean;
}

interface Descendant {
  run_id: string;
  agent: string;
}

interface Delay {
  cause: string;
  subject: string;
  message: string;
  give_up_time?: string;
}

interface Run {
  id: string;
  state: string;
  usage?: Usage;
  tool_calls: ToolCall[];
  agent: string;
  input: string;
  session_id: string;
  user: string;
  labels: Record<string, string>;
  batch_id: string;
  last_sequence: string;
  create_time: string;
  end_time?: string;
  wait_reason: string;
  monthly_budget?: MonthlyBudget;
  abridged: boolean;
  parent_run_id: string;
  root_run_id: string;
  total_usage?: Usage;
  budget?: Budget;
  agent_budget?: Budget;
  delay?: Delay;
  start_time?: string;
  blocked_by_run_id: string;
  model: string;
  attachments: AttachmentInfo[];
}

interface AttachmentInfo {
  media_type: string;
  name: string;
  size_bytes: string;
}

interface ReadAttachmentResponse {
  data: string;
  next_offset: string;
}

interface RunEvent {
  sequence: string;
  time: string;
  run_created?: { input: string };
  run_started?: { worker: string; takeover: boolean };
  text_delta?: { text: string };
  reasoning_delta?: { text: string };
  turn_voided?: { reason: string; usage?: Usage };
  turn_finished?: { model: string; tool_calls: ToolCall[]; usage?: Usage; task: string };
  tool_call_pending?: { call: ToolCall };
  tool_call_resolved?: ToolCallResolved;
  tool_call_started?: { call_id: string; name: string; arguments_json: string; child_run_id: string };
  tool_call_progress?: { call_id: string; progress: number; total: number; message: string };
  tool_call_finished?: ToolCallFinished;
  run_waiting?: { reason: string; deadline?: string; monthly_budget?: MonthlyBudget; total_usage?: Usage };
  run_finished?: { state: string; output: string; error: string; usage?: Usage; total_usage?: Usage };
  notice?: { kind: string; subject: string; message: string };
  budget_changed?: Budget;
  run_delayed?: Delay;
  tool_call_unsent?: { call_id: string };
  message_added?: { text: string };
  summary_made?: { summary: string; model: string; usage?: Usage };
  children_awaited?: { run_ids: string[] };
}

interface ToolCallResolved {
  call_id: string;
  denied: boolean;
  resolved_by: string;
  arguments_json: string;
  for_session: boolean;
}

interface ToolCallFinished {
  call_id: string;
  name: string;
  state: string;
  result?: ToolResult;
  duration?: string;
  child_run_id: string;
  child_usage?: Usage;
}

interface ListRunsResponse {
  runs: Run[];
  next_page_token: string;
}

interface ReadToolResultResponse {
  result_json: string;
  next_offset: string;
}

interface Agent {
  name: string;
  description: string;
  model: string;
  models: string[];
  variables: string[];
}

interface ListAgentsResponse {
  agents: Agent[];
  no_worker: boolean;
}

interface ServerStatus {
  name: string;
  transport: string;
  scope: string;
  health: string;
  connection_count: number;
  spare_count: number;
  restart_count: number;
  tool_count: number;
  last_error: string;
  warnings: string[];
}

interface RunWorker {
  id: string;
  host: string;
  start_time?: string;
  running_count: number;
  max_runs: number;
  servers: ServerStatus[];
  error: string;
}

interface ListWorkersResponse {
  workers: RunWorker[];
}
