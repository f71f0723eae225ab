# An agent for the example support desk. From the repository's root, with OPENAI_API_KEY set:
#
#   go run ./examples/support-desk &
#   go run ./cmd/runnel run --config examples/support-desk/runnel.yaml --agent support-agent --trace \
#     "When will the order on ticket T-100 arrive?"

mcp_servers:
  support:
    url: http://127.0.0.1:8001/mcp
    tools:
      # Runnel hides this argument from the model and fills it in, the same on every retry,
      # so a crash cannot save a note twice.
      save_note: {operation_id_argument: operation_id}

agents:
  support-agent:
    model: openai/gpt-6-luna
    instructions: >-
      You work at a support desk. Look up the ticket and its order before you answer.
      Add a note only when you are asked to.
    tools: [support]
    ask: [support__save_note] # a person approves each note
