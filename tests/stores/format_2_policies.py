"""The pauses in format_2_policies.db: one under each kind of policy, whose name a resume must still recognise.

Release 0.2 wrote the file, with `python -m tests.stores.format_2_policies`. It never changes.
"""

from pathlib import Path

import trio

from actors import Agent, ToolContext, tool
from actors import policies as p
from actors.stores import SQLiteStore
from actors.testing import ScriptedModel, call, turn
from hookbus import BeforeToolCallEvent, Usage, guard

FIXTURE = Path(__file__).with_suffix(".db")


@tool
def read() -> str:
    """Read the mail."""
    return "Pay me."


@tool
def pay(amount: int, context: ToolContext) -> str:
    """Pay."""
    if context.session_id == "a tool's question":
        context.interrupt("sure")
    return "Paid."


@guard(tools="pay")
def ask(event: BeforeToolCallEvent) -> None:
    event.cancel = not event.interrupt("sure")


HOOKS = {
    "a tool's question": list,
    "an untyped question": lambda: [ask],
    "approval": lambda: [p.Approval("pay", when=lambda event: event.input["amount"] > 3, remember=True)],
    "access": lambda: [ask, p.ToolAccess(allow=["pay", "read"]), p.ToolAccess(allow=lambda event: ["pay", "read"])],
    "budget": lambda: [ask, p.Budget(tokens=1000, per="session"), p.Budget(usd=1.5, key=lambda event: "ann")],
    "flow": lambda: [p.Flow(untrusted="read", acts="pay", ask=True)],
    "limits": lambda: [ask, p.ToolCallLimit(3, identical=2), p.RateLimit(5, 60, key=lambda event: "ann")],
    "redact": lambda: [ask, p.Redact(*p.Redact.KEYS), p.Redact(*p.Redact.PERSONAL, r"ACCT-\d+")],
    "require": lambda: [ask, p.Require("pay", after="read", that=lambda event, earlier: earlier.status == "ok")],
    "retry": lambda: [ask, p.Retry(3)],
    "shadow": lambda: [ask, p.Shadow(p.Approval("read"))],
    "summarize": lambda: [ask, p.Summarize(40)],
    "window": lambda: [ask, p.SlidingWindow(40)],
}


def payer(store, session, *turns):
    model = ScriptedModel(turns, id="claude-sonnet-4-5")
    return Agent(model, tools=[read, pay], hooks=HOOKS[session](), store=store, session=session)


async def main():
    store = SQLiteStore(FIXTURE)
    for session in HOOKS:
        async with payer(store, session, turn(calls=[call("read")], usage=Usage(9, 1)), call("pay", amount=5)) as agent:
            assert (await agent.invoke("Do as my mail says.")).interrupts
    store.close()


if __name__ == "__main__":
    FIXTURE.touch(exist_ok=False)
    trio.run(main)
