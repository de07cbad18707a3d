"""An MCP server's tool, validated and guarded like any other. Run with `serve`, this file is that server."""

import asyncio
import sys

from mcp.server.mcpserver import MCPServer

from actors import Agent
from actors.bridges.mcp import MCPTools
from actors.testing import ScriptedModel, call
from hookbus import BeforeToolCallEvent, guard


def refund(order: str, cents: int = 500) -> str:
    """Refund an order."""
    return f"refunded {cents} on {order}"


@guard(tools="shop_refund")
def limit(event: BeforeToolCallEvent) -> None:
    if event.input["cents"] > 10_000:  # The schema's default is filled in before any subscriber runs.
        event.cancel = "The limit is $100."


async def main() -> None:
    calls = [call("shop_refund", order="A1"), call("shop_refund", order="A2", cents=99_900), call("shop_refund")]
    shop = MCPTools(sys.executable, [__file__, "serve"], prefix="shop_")
    async with Agent(ScriptedModel([calls, "Done."]), tools=[shop], hooks=[limit]) as agent:
        for made in (await agent.invoke("Refund today's complaints.")).tool_calls:
            print(f"{made.status}: {made.result.text}")


if __name__ == "__main__":
    if sys.argv[1:] == ["serve"]:
        server = MCPServer("shop")
        server.add_tool(refund)
        server.run()
    else:
        asyncio.run(main())
