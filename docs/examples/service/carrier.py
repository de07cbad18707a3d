"""Stands in for a carrier's MCP server."""

import itertools

from mcp.server.mcpserver import MCPServer

server = MCPServer("carrier")
inquiries = itertools.count(1)


@server.tool()
def track(order: str) -> str:
    """Say where an order's parcel is."""
    return f"{order} is on its way (inquiry {next(inquiries)})."


if __name__ == "__main__":
    server.run()
