// The parts of runnel.v1 that only conversations read. See types.d.ts.

interface Session {
  id: string;
  user: string;
  run_count: string;
  active_run_id: string;
  update_time: string;
  title: string;
  forked_from_session_id: string;
}

interface ListSessionsResponse {
  sessions: Session[];
  next_page_token: string;
}

interface Message {
  run_id: string;
  role: string;
  text: string;
  tool_calls: ToolCall[];
  abridged: boolean;
  run_state: string;
  run_error: string;
  last_sequence: string;
  create_time?: string;
  partial: boolean;
  pending: boolean;
  imported: boolean;
  attachments: AttachmentInfo[];
}

interface ListMessagesResponse {
  messages: Message[];
  next_page_token: string;
}

interface Run {
  retry_of: string;
}
