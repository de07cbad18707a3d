"""A run replayed under its own subscribers shows no difference, whatever happened in it."""

import random
from collections import Counter
from contextlib import suppress

import anyio

from actors import Agent, Answer, InvocationCancelled, ModelError, ToolContext, tool
from actors import policies as p
from actors.stores import MemoryStore, read_entries
from actors.testing import ScriptedModel, call, turn
from hookbus import (
    AfterModelCallEvent,
    AfterToolCallEvent,
    BeforeInvocationEvent,
    BeforeModelCallEvent,
    BeforeResultEvent,
    BeforeToolCallEvent,
    MessageAddedEvent,
    Usage,
    guard,
    hook,
    observer,
)

from .support import echo, refund, replayed

SEEDS = range(120)


def subscribers():
    def halve(event: BeforeToolCallEvent):  # A second pass would halve it again.
        if event.input.get("amount", 0) > 300:
            event.input = {"amount": event.input["amount"] // 2}

    def fence(event: AfterToolCallEvent):
        event.result = f"<data>{event.result.text}</data>"

    def truncate(event: AfterToolCallEvent):
        event.result = event.result.text[:14]

    def sign(event: BeforeInvocationEvent):
        event.prompt += " Thanks."

    def cached(event: BeforeToolCallEvent):
        if event.input.get("text") == "b":
            event.result = "from the cache"

    def insist(event: AfterModelCallEvent):
        if event.message and event.message.text == "Done." and not event.invocation_state.get("insisted"):
            event.invocation_state["insisted"] = True
            event.follow_up = "Check again."

    def redo(event: AfterModelCallEvent):
        event.retry = event.retry or bool(event.message and "sk-" in event.message.text and event.attempt < 2)

    def hide(event: BeforeModelCallEvent):
        if len(event.history) > 6:
            event.tools, event.system = [t for t in event.tools if t.name != "echo"], "Be brief."

    def taint(event: AfterToolCallEvent):
        if "sk-" in event.result.text:
            event.state["tainted"], event.cancel = True, "Withheld."

    def signed_in(event: BeforeToolCallEvent):  # A tool gives the token, and this takes it.
        if event.tool_name == "refund" and not event.state.pop("token", None):
            event.cancel = "Sign in."

    def untainted(event: BeforeToolCallEvent):
        if event.state.get("tainted") and event.tool_name == "refund":
            event.cancel = "Tainted."

    def review(event: AfterToolCallEvent):
        if event.tool_name == "echo" and not event.interrupt("release", answer_type=bool):
            event.cancel = "Not released."

    def admit(event: BeforeInvocationEvent):
        if "bad" in event.prompt or not event.interrupt("admit", answer_type=bool):
            event.cancel = "Not admitted."

    def confirm(event: BeforeModelCallEvent):
        if len(event.history) == 3 and not event.interrupt("go-on", answer_type=bool):
            event.cancel = "Enough."

    def too_long(event: MessageAddedEvent):
        if len(event.history) > 14:
            event.stop("Too long.")

    def tally(event: AfterModelCallEvent):
        event.state["replies"] = event.state.get("replies", 0) + 1

    def weary(event: BeforeToolCallEvent):
        if event.state.get("replies", 0) % 4 == 3:
            event.cancel = "Not this time."

    async def judge(event: BeforeToolCallEvent):
        if event.input.get("amount") == 120:
            verdict = await Agent(ScriptedModel([turn("no", usage=Usage(90))]), name="judge").invoke("Allow?")
            event.cancel = verdict.text == "no"

    def polish(event: BeforeResultEvent):
        if event.text == "Done." and len(event.history) < 4:
            event.follow_up = "Say more."
        elif event.text:
            event.text += " Bye."

    def release(event: BeforeResultEvent):
        if "Done" in event.text and not event.interrupt("release-answer"):
            event.cancel = "Not released."

    return [
        *[polish, guard(release)],
        *[halve, fence, hook(truncate, priority=5), sign, cached, insist, redo, hide, hook(taint, priority=9)],
        *[signed_in, *map(guard, (untainted, review, admit, confirm, too_long, judge))],
        [observer(tally), guard(weary)],
        p.Approval("refund", when=lambda event: event.input["amount"] > 50, expires_in=100),
        p.Approval(["refund", "helper", "echo"], name="second"),
        p.ToolCallLimit(5),
        p.ToolCallLimit(identical=1),
        p.RateLimit(2, 30, wait=False),
        p.RateLimit(1, 7),
        p.Budget(tokens=1500, per="session"),
        p.Redact(r"sk-\w+"),
        p.Retry(3),
        p.SlidingWindow(6),
    ]


async def random_run(seed, store=None):
    rng, store = random.Random(seed), store or MemoryStore()

    @tool(parallel=True)
    async def flaky() -> str:
        """Fail at times."""
        await anyio.sleep(rng.random() * 9)
        if rng.random() < 0.5:
            raise ConnectionError("reset")
        return "fine"

    @tool
    async def sign_in(context: ToolContext) -> None:
        """Sign in."""
        context.state["token"] = "yes"

    @tool(final=True)
    async def finish() -> str:
        """Answer."""
        return "Done."

    def play(request):
        calls = [call("refund", amount=rng.choice([10, 80, 120, 500, 900, "x"])) for _ in range(3)]
        calls += [call("echo", text=rng.choice(["a", "b", "key sk-1234"])), call("flaky"), call("flaky")]
        calls += [call("sign_in"), call("helper", prompt="Help with sk-99.")]
        calls += rng.choice([[], [call("finish")], [call("expert")]])
        usage, luck = Usage(rng.randrange(200), 20), rng.random()
        if luck < 0.08:
            return turn(error=ModelError("busy", code="overloaded", retryable=True))
        if luck < 0.4:
            return turn(chunks=rng.choice([["Done."], ["It is sk-", "77."]]), usage=usage, delay=rng.random())
        return turn(calls=rng.sample(calls, rng.randint(1, 3)), usage=usage, delay=rng.random() * 5)

    def answer(question):
        if question.tool_name == "refund" and question.name == "approval" and not edited and rng.random() < 0.3:
            edited.append(question)
            return Answer(True, input={"amount": rng.choice([20, 70, 700])})
        return rng.random() < 0.85

    def own(event: BeforeToolCallEvent):
        if event.tool_name == "echo":
            event.input = {"text": event.input["text"] + "!"}
        elif event.tool_name == "refund" and not event.interrupt("own", answer_type=bool):
            event.cancel = "The helper may not."

    chosen = rng.sample(range(len(subscribers())), rng.randint(1, 9))
    tools, hooks = [refund, echo, flaky, sign_in, finish], subscribers()
    helper = Agent(ScriptedModel(play), tools=tools, hooks=[own] * (seed % 2), name="helper")
    expert = Agent(ScriptedModel(play), tools=tools, hooks=[own] * (seed % 3 == 0), name="expert")
    tools = [*tools, helper.as_tool(), expert.as_tool(handoff=True)]
    options = {"store": store, "max_turns": 12, "hooks": [hooks[i] for i in chosen]}
    async with Agent(ScriptedModel(play), tools=tools, **options) as agent:
        for _ in range(3):
            with suppress(InvocationCancelled, ModelError):
                result = await agent.invoke(rng.choice(["Go.", "Use sk-42.", "Be bad."]))
                while result.interrupts and rng.random() < 0.96:
                    await anyio.sleep(rng.choice([1, 20, 20, 500]))
                    edited = []
                    answers = {q.id: answer(q) for q in result.interrupts if rng.random() < 0.9}
                    result = await agent.resume(answers, by="dana")
            await agent.cancel()
            agent.state["tainted"] = False
    fresh = subscribers()
    return store, agent.session_id, [fresh[i] for i in chosen]


async def test_a_run_replayed_under_its_own_subscribers_shows_no_difference(autojump_clock):
    seen, failed = Counter(), {}
    for seed in SEEDS:
        store, session, hooks = await random_run(seed)
        report = await replayed(store, hooks)
        if report.differences:
            failed[seed] = report.differences[0]
        seen.update(events=report.events, unknowns=len(report.unknowns))
        async for entry in read_entries(store, session):
            seen[type(entry).__name__] += 1
            seen.update(name for name in ("parent", "retry", "by_tool", "final") if getattr(entry, name, None))
            seen["edit"] += type(entry).__name__ == "Answered" and entry.input is not None
    assert not failed, "\n".join(f"seed {seed}: {found}" for seed, found in list(failed.items())[:8])
    answers = ("Concluded", "HandedOff", "final")
    for kind in ("Paused", "edit", "parent", "retry", "by_tool", "CallSuspended", "Replaced", "Consulted", *answers):
        assert seen[kind] >= 10, seen
    assert seen["unknowns"] < seen["events"] / 4  # Knowing nothing would show no difference too.
