"""An MCP server on the Python SDK. With a port it speaks HTTP, otherwise stdio."""

import sys

from mcp.server.mcpserver import Context, MCPServer
from mcp.server.mcpserver.exceptions import ToolError

server = MCPServer("python")


@server.tool()
async def successor(n: int, ctx: Context) -> int:
    """Adds one."""
    await ctx.report_progress(1, 2, "halfway")
    return n + 1


@server.tool()
def refuse() -> str:
    """Always fails."""
    raise ToolError("not today")


if len(sys.argv) > 1:
    server.run("streamable-http", host="127.0.0.1", port=int(sys.argv[1]))
else:
    server.run()
