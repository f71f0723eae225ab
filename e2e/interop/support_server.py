"""The support desk on the Python MCP SDK: streamable HTTP, with its notes in SQLite.

Usage: support_server.py PORT DATABASE

It prints its URL once it accepts connections; port 0 picks a free one. Tests read the
table notes(operation_id, ticket_id, note) to see what was really saved. The tools
carry no annotations, like most servers' tools.
"""

import argparse
import socket
import sqlite3
from contextlib import closing

import uvicorn
from mcp.server.mcpserver import MCPServer
from mcp.server.mcpserver.exceptions import ToolError

TICKETS = {"T-100": {"order_id": "O-100", "subject": "My parcel has not arrived"}}
ORDERS = {"O-100": {"status": "shipped", "delivery": "tomorrow"}}


def find(records: dict[str, dict[str, str]], kind: str, key: str) -> dict[str, str]:
    if key not in records:
        raise ToolError(f'there is no {kind} "{key}"')
    return {f"{kind}_id": key, **records[key]}


def build_desk(database: str) -> MCPServer:
    def query(sql: str, *values: str) -> list[tuple[str, ...]]:
        # Tools run on several threads, so each statement gets its own connection.
        with closing(sqlite3.connect(database, timeout=60, isolation_level=None)) as connection:
            return connection.execute(sql, values).fetchall()

    query(
        "create table if not exists notes (operation_id text primary key, ticket_id text not null, note text not null)"
    )
    desk = MCPServer("support-desk", log_level="WARNING")

    @desk.tool(description="Look up a support ticket and the order it is about.")
    def get_ticket(ticket_id: str) -> dict:
        return find(TICKETS, "ticket", ticket_id)

    @desk.tool(description="Look up an order's status and delivery date.")
    def get_order(order_id: str) -> dict:
        return find(ORDERS, "order", order_id)

    @desk.tool(description="Add an internal note to a ticket, once per operation_id.")
    def save_note(operation_id: str, ticket_id: str, note: str) -> dict:
        find(TICKETS, "ticket", ticket_id)
        wanted = (operation_id, ticket_id, note)
        try:
            query("insert into notes values (?, ?, ?)", *wanted)
        except sqlite3.IntegrityError:
            if query("select * from notes where operation_id = ?", operation_id) != [wanted]:
                raise ToolError(f'conflict: operation "{operation_id}" already saved a different note') from None
        return {"operation_id": operation_id, "ticket_id": ticket_id, "note": note}

    return desk


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("port", type=int)
    parser.add_argument("database")
    args = parser.parse_args()

    app = build_desk(args.database).streamable_http_app()
    listener = socket.create_server(("127.0.0.1", args.port))
    listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    print(f"http://127.0.0.1:{listener.getsockname()[1]}/mcp", flush=True)
    uvicorn.Server(uvicorn.Config(app, log_level="warning")).run(sockets=[listener])


if __name__ == "__main__":
    main()
