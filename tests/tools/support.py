"""A tool of one parameter that keeps what it got, and the ways to call it."""

from actors import tool
from actors.stores import MemoryStore
from actors.testing import call
from hookbus import BeforeToolCallEvent, guard

from ..support import approval, chain, resumed, run

NO_DEFAULT = object()


def taking(hint, default=NO_DEFAULT):
    """The tool `take(value)`. Its list `got` holds each value that it ran with."""
    got = []

    async def take(value):
        got.append(value)

    take.__annotations__ = {"value": hint}
    if default is not NO_DEFAULT:
        take.__defaults__ = (default,)
    made = tool(take)
    made.got = got
    return made


def judging(judged):
    return guard(lambda event: judged.append(event.input), on=BeforeToolCallEvent, name="judge")


async def at_once(made, input, hooks=()):
    """Let a model call the tool, and return how that ended."""
    return (await run(chain(0, call(made.name, **input), tools=[made], hooks=hooks))).tool_calls[0]


async def after_a_restart(made, input, hooks=(), answer=True):
    """The same, with a pause for approval from which another agent goes on."""
    store = MemoryStore()

    def build():
        subscribers = [*hooks, approval(tools=made.name)]
        return chain(0, call(made.name, **input), tools=[made], hooks=subscribers, store=store, session="s")

    result = await run(build())
    if result.interrupts:
        result = await resumed(build(), answer)
    return result.tool_calls[0]
