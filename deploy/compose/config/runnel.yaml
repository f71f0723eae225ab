agents:
  assistant:
    model: openai/gpt-5-mini
    instructions: Answer briefly.

# The name by which other containers reach the frontend.
http:
  allowed_hosts: [api]

# Nobody gets in until `runnel keys create` adds a key here.
auth:
  api_keys: []
