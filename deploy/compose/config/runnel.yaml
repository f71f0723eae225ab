agents:
  assistant:
    model: openai/gpt-5-mini
    instructions: Answer briefly.

# Nobody gets in until `runnel keys create` adds a key here.
auth:
  api_keys: []
