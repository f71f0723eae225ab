# Runnel's configuration. `runnel check` tests it, and docs/configuration.md lists every key.
# ${NAME} reads an environment variable. Paths are relative to this file.

# openai, anthropic, gemini, openrouter and ollama need no entry: they read their usual variables,
# such as OPENAI_API_KEY. Any other server needs one:
#
# providers:
#   local:
#     type: openai-chat
#     base_url: http://127.0.0.1:8080/v1

# Tools come from MCP servers. Add one here, or with `runnel mcp add` or `runnel mcp import`.
mcp_servers:
#  files:
#    command: npx
#    args: [-y, "@modelcontextprotocol/server-filesystem", ./docs]
#  support:
#    url: https://support.example.com/mcp
#    bearer_token: ${SUPPORT_TOKEN}

# Try it: runnel run "What can you do?"
agents:
  assistant:
    model: openai/gpt-6-luna # provider/model
    instructions: You are a concise assistant. Use your tools when they help.
    tools: ["*"] # every server; or name servers, server__tool and "!excluded"
    # ask: [files__write_file] # these wait for a person's approval
