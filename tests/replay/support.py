from contextlib import suppress

from actors import Agent, InvocationCancelled, tool
from actors.replay import replay
from actors.stores import MemoryStore
from actors.testing import ScriptedModel


@tool
async def refund(amount: int, note: str = "none") -> str:
    """Refund."""
    return f"refunded {amount}"


@tool
async def echo(text: str) -> str:
    """Echo."""
    return text


async def record(turns, hooks=(), *, tools=(refund, echo), answer=lambda question: True, store=None, **options):
    store, prompt, context = store or MemoryStore(), options.pop("prompt", "Go"), options.pop("context", None)
    async with Agent(ScriptedModel(turns), tools=tools, hooks=hooks, store=store, **options) as agent:
        with suppress(InvocationCancelled):
            result = await agent.invoke(prompt, context=context)
            while result.interrupts and answer:
                result = await agent.resume({q.id: answer(q) for q in result.interrupts}, by="dana", context=context)
    return store


async def replayed(store, hooks, **options):
    (report,) = [report async for report in replay(store, hooks, **options)]
    return report


def changes(report):
    """Each difference as its call's first value, or else its event, with the verdicts then and now."""
    return [
        (next(iter(found.input.values())) if found.input else found.event, found.was.verdict, found.now.verdict)
        for found in report.differences
    ]
