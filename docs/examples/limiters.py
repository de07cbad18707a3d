"""Two limiters written by hand and stacked: one caps each tool's calls, the other all of an invocation's."""

import asyncio

from actors import Agent, tool
from actors.testing import ScriptedModel, call
from hookbus import BeforeToolCallEvent, Reason, hook

EACH_TOOL = 2
ALL_TOOLS = 3


# Count in a hook, which runs once for each attempt: a guard runs again after a pause. Count in `invocation_state`,
# which starts empty for each invocation and survives a restart. actors.policies.ToolCallLimit is the ready-made form.
@hook
def limit_each_tool(event: BeforeToolCallEvent) -> None:
    counts = event.invocation_state.setdefault("calls_by_tool", {})
    counts[event.tool_name] = counts.get(event.tool_name, 0) + 1
    if counts[event.tool_name] > EACH_TOOL:
        event.cancel = Reason("tool_limit", f"You have had your {EACH_TOOL} calls to {event.tool_name}. Do not retry.")


@hook
def limit_all_tools(event: BeforeToolCallEvent) -> None:
    if event.cancel:  # A call that is refused already uses up nothing.
        return
    event.invocation_state["calls"] = event.invocation_state.get("calls", 0) + 1
    if event.invocation_state["calls"] > ALL_TOOLS:
        event.cancel = Reason("total_limit", f"You have had your {ALL_TOOLS} calls. Answer with what you have.")


@tool
def search(words: str) -> str:
    """Search the archive."""
    return f"found {words}"


@tool
def read(page: int) -> str:
    """Read a page of the archive."""
    return f"read page {page}"


async def main() -> None:
    searches = [call("search", words=words) for words in ("tides", "moon", "orbit")]
    reads = [call("read", page=1), call("read", page=2)]
    model = ScriptedModel([searches, reads, "The moon.", call("search", words="wind"), "The wind."])
    async with Agent(model, tools=[search, read], hooks=[limit_each_tool, limit_all_tools]) as agent:
        for prompt in ("What causes tides?", "And waves?"):
            print(prompt)
            for made in (await agent.invoke(prompt)).tool_calls:
                print(f"  {made.status}: {made.result.text}")


if __name__ == "__main__":
    asyncio.run(main())
