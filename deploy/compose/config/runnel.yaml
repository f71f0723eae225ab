agents:
  assistant:
    model: openai/gpt-6-luna
    instructions: Answer briefly.

# The name by which other containers reach the frontend.
http:
  allowed_hosts: [api]

# Nobody gets in until `runnel keys create` adds a key here.
auth:
  api_keys: []
