import functools
import json
import logging
import os
import random
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import anyio
import pytest

from actors import Agent, ModelError, SessionError, policies, tool
from actors.policies import (
    Approval,
    AuditLog,
    Budget,
    Flow,
    LogEvents,
    Price,
    RateLimit,
    Redact,
    Require,
    ResultLimit,
    Retry,
    Shadow,
    SlidingWindow,
    Summarize,
    ToolAccess,
    ToolCallLimit,
)
from actors.stores import MemoryStore
from actors.testing import ScriptedModel, call, turn
from hookbus import Actor, AgentEvent, BeforeToolCallEvent, ErrorEvent, Usage, guard, now, set_now
from tests.api_rules import check_history

from .support import answering, calls, codes, once, run

USAGE = Usage(input_tokens=1000)


async def a_days_work(path, seed):
    """Every policy has something to do, in an order that the seed chooses anew at each restart."""
    ran, store, rng = [], MemoryStore(), random.Random(seed)
    set_now(1_000_000)

    @tool
    async def work(n: int) -> str:
        """Fails the first time that n is 1."""
        ran.append((n, round(now() - 1_000_000)))
        if [each for each, _ in ran] == [0, 1]:
            raise OSError("SECRET-1")
        return "SECRET-2"

    @tool
    async def wipe() -> None:
        """Never runs."""
        ran.append("wipe")

    main = ScriptedModel(lambda request: turn(error=ModelError("gone")), id="main")
    script = [turn(calls=[use], usage=USAGE) for use in (call("wipe"), *calls(6))]
    spare = ScriptedModel([*script, turn(chunks=["It is SEC", "RET-3."], usage=USAGE)], id="spare")
    prices = {id: Price(input=1000, output=0) for id in ("main", "spare", "small")}
    result = None
    while result is None or result.interrupts:
        small = ScriptedModel(lambda request: turn("It began with SECRET-4.", usage=USAGE), id="small")
        hooks = [
            *(ToolCallLimit(4), RateLimit(2, 60), budget := Budget(usd=50, prices=prices), ToolAccess(deny="wipe")),
            *(Approval(when=lambda event: event.input["n"] >= 2), Redact(r"SECRET-\d"), LogEvents(payloads=True)),
            *(Retry(tools="work", fallback=spare), SlidingWindow(9), Summarize(8, model=small)),
            *(AuditLog(path, payloads=True), ResultLimit(1000)),
            *(Flow(untrusted="work", acts="wipe"), Require("wipe", after="work"), Shadow(Approval("work"))),
        ]
        assert {type(each).__name__ for each in hooks} == set(policies.__all__) - {"Price", "From", "ANY", "ToolSearch"}
        rng.shuffle(hooks)
        async with Agent(main, tools=[work, wipe], hooks=hooks, store=store, session="s") as agent:
            result = await (agent.resume(answering(result)) if result else agent.invoke("Use SECRET-0"))
    for request in spare.requests:
        check_history(request.messages)
        assert "SECRET" not in repr(request) and len(request.messages) <= 8
    assert (
        budget.spent(result.invocation_state) == result.usage.input_tokens / 1000 == len(script) + 1 + 2
    )  # With the reply and two summaries.
    return ran, result.text, codes(result), len(main.requests)


@pytest.mark.parametrize("seed", range(5))
async def test_all_policies_stack_in_any_order(tmp_path, autojump_clock, caplog, seed):
    caplog.set_level(logging.INFO, "hookbus.events")
    path = tmp_path / "audit.jsonl"
    ran = [(0, 0), (1, 0), (1, 60), (2, 60), (3, 120)]
    assert await a_days_work(path, seed) == (ran, "It is [redacted].", ["tool_call_limit"] * 2, 1)
    assert "SECRET" not in path.read_text() + caplog.text
    assert len([json.loads(line) for line in path.read_text().splitlines()]) == len(caplog.records)


def test_policies_that_are_built_once_serve_many_threads_and_both_loops(tmp_path, work):
    class Counter(Actor):
        count = 0

        @guard
        async def judge(self, event: BeforeToolCallEvent):
            self.count += 1

    async def agree(event):
        await anyio.sleep(0)
        return True

    budget, shadowed = Budget(tokens=10**6, key=lambda event: "ann"), Counter()
    hooks = [
        *(budget, Approval(handler=agree), RateLimit(1000, 60, shared=True), ToolCallLimit(2), Redact(r"SECRET-\d")),
        *(Retry(), ToolAccess(allow="work"), AuditLog(tmp_path / "audit"), LogEvents(), Shadow(ToolCallLimit(1))),
        Flow(untrusted="*", acts="*", unless={"work": {"n": lambda n: n < 3}}),
    ]

    async def serve(*more):
        script = [*calls(3), turn(chunks=["SECR", "ET-1"])]
        model = ScriptedModel([turn(calls=[each], usage=USAGE) for each in script[:3]] + script[3:])
        result = await run(model, [work], [*hooks, *more])
        return result.text, codes(result), [made.slot for made in result.decisions].count("shadow")

    with ThreadPoolExecutor(4) as threads:
        outcomes = list(threads.map(lambda loop: anyio.run(serve, backend=loop), ["asyncio", "trio"] * 6))
    assert outcomes == [("[redacted]", ["tool_call_limit"], 1)] * 12
    assert 36_000 <= anyio.run(budget.spent_by, "ann") < 37_000
    with_an_actor = Shadow(shadowed)
    for loop in ("asyncio", "trio", "asyncio"):
        anyio.run(serve, with_an_actor, backend=loop)
    assert shadowed.count == 9


def over(limit):
    return lambda event: event.input["n"] > limit


def above(limit, event):
    return event.input["n"] > limit


def names():
    a, b = ScriptedModel([], id="a"), ScriptedModel([], id="b")
    many = {f"tool_{n}" for n in range(50)}
    conditions = [over(1), over(2), functools.partial(above, 1), functools.partial(above, 2)]
    conditions += [lambda e: e.input["n"] > 1, lambda e: e.input["m"] > 1, lambda e: e.tool_name in {"a", "b", "c"}]
    conditions += [lambda e: e.tool_name in {"a", "b"}, over("a"), over("b"), over(("a", 1)), over(("a", 2))]
    conditions += [lambda e: any(n > 1 for n in e.input), lambda e: any(n > 2 for n in e.input)]
    return [
        policy.name
        for policy in (
            *(ToolCallLimit(1), ToolCallLimit(1, per_tool=True), ToolCallLimit(identical=1)),
            *(RateLimit(1, 1), RateLimit(1, 1, wait=False), RateLimit(1, 1, counts="models"), RateLimit(1, 2)),
            *(Budget(tokens=1), Budget(tokens=1, per="session"), Budget(usd=1, prices={"a": Price(input=1, output=1)})),
            *(Approval(), Approval(many), Approval(many | {"z"}), *(Approval(when=when) for when in conditions)),
            *(ToolAccess(allow="a"), ToolAccess(deny="a"), ToolAccess(allow=[]), Redact("a"), Redact("b")),
            *(
                Retry(),
                Retry(delay=2),
                Retry(fallback=a),
                Retry(fallback=b),
                SlidingWindow(4),
                SlidingWindow(4, keep=1),
            ),
            *(Summarize(4), Summarize(4, model=a), Summarize(4, instructions="Brief."), AuditLog("a"), AuditLog("b")),
            *(LogEvents(), LogEvents(level=10), LogEvents(on=ErrorEvent), LogEvents(on=AgentEvent)),
        )
    ]


def test_names_are_distinct_and_the_same_in_another_process():
    program = f"from {__name__} import names; print(*names(), sep='\\n')"
    env = {**os.environ, "PYTHONHASHSEED": "1"}
    printed = subprocess.check_output(
        [sys.executable, "-c", program], cwd=Path(__file__).parents[2], env=env, text=True
    )
    assert printed.splitlines() == names() == list(dict.fromkeys(names()))


async def test_a_policy_with_a_name_may_change_during_a_pause_and_keeps_its_count(work, ran):
    async def resumed(before, after):
        store, asks = MemoryStore(), Approval(when=lambda event: event.input["n"] == 1)
        async with Agent(once(*calls(5)), tools=[work], hooks=[before, asks], store=store, session="s") as agent:
            result = await agent.invoke("go")
        async with Agent(once(), tools=[work], hooks=[after, asks], store=store, session="s") as agent:
            await agent.resume(answering(result))

    await resumed(ToolCallLimit(2, name="cap"), ToolCallLimit(3, name="cap"))
    assert ran == [0, 1, 2]
    await resumed(ToolCallLimit(2), ToolCallLimit(4))  # So may the numbers of one with no name.
    assert ran[3:] == [0, 1, 2, 3]
    with pytest.raises(SessionError, match=r"retired=\['ToolCallLimit\(2\)'\]"):
        await resumed(ToolCallLimit(2), ToolCallLimit(2, tools="work"))


async def test_an_answer_reaches_an_approval_whose_lambda_holds_another_text_by_then(work, ran):
    def desk(token):
        asks = Approval(when=lambda event: bool(token))
        return Agent(once(*calls(1)), tools=[work], hooks=[asks], store=store, session="s")

    store = MemoryStore()
    async with desk("monday's") as agent:
        result = await agent.invoke("go")
    async with desk("tuesday's") as agent:
        await agent.resume(answering(result))
    assert ran == [0]


async def test_an_answer_reaches_a_renamed_approval_after_a_second_restart(work, ran):
    def desk(limit):
        hooks = [Approval(when=over(limit)), Approval(name="second")]
        return Agent(once(call("work", n=9)), tools=[work], hooks=hooks, store=store, session="s")

    store = MemoryStore()
    async with desk(1) as agent:
        first, second = (await agent.invoke("go")).interrupts
    for question in (first, second):
        async with desk(2) as agent:
            await agent.resume({question.id: True})
    assert ran == [9]


async def test_two_approvals_of_one_name_are_refused_at_the_start(work):
    def asking(person):
        def ask(event):
            return person == "ann"

        return ask

    with pytest.raises(ValueError, match="Give each a name="):
        await run([], [work], [Approval(handler=asking("ann")), Approval(handler=asking("bob"))])


async def never(event):
    pass


WRONG = {
    "Give a limit": [ToolCallLimit, lambda: ToolCallLimit(identical=1, per_tool=True)],
    "whole number": [
        *(lambda: ToolCallLimit(-1), lambda: ToolCallLimit(True), lambda: ToolCallLimit("3"), lambda: Retry(0)),
        *(lambda: RateLimit(0, 1), lambda: Budget(tokens=1.5), lambda: SlidingWindow(0), lambda: LogEvents(level="x")),
    ],
    "seconds": [lambda: RateLimit(1, 0), lambda: Approval(expires_in=float("nan")), lambda: Retry(delay=-1)],
    "dollars": [lambda: Budget(usd="5"), lambda: Budget(usd=float("inf")), lambda: Price(input=None, output=1)],
    "name or a glob": [lambda: Approval([]), lambda: Approval(never), lambda: ToolAccess(deny=[1])],
    "function of the event": [
        lambda: Approval(when=True),
        lambda: Approval(handler=above),
        lambda: Retry(when=OSError),
    ],
    "sync function": [lambda: Approval(when=never), lambda: ToolAccess(allow=never)],
    "True or False": [lambda: ToolCallLimit(1, per_tool=1), lambda: AuditLog("a", payloads="no")],
    "'invocation' or 'session'": [lambda: Budget(tokens=1, per="day")],
    "one limit": [Budget, lambda: Budget(usd=1, tokens=1)],
    "prices goes with usd": [lambda: Budget(usd=1, prices={"a": (1, 2)}), lambda: Budget(tokens=1, prices={})],
    "does not go with": [lambda: RateLimit(1, 1, counts="models", tools="a")],
    "Give a list": [ToolAccess],
    "Give patterns": [Redact],
    "Unpack": [lambda: Redact(Redact.KEYS), lambda: Redact(b"a")],
    "empty": [lambda: Redact("a*"), lambda: Redact("a", replacement="")],
    "takes a model": [lambda: Retry(fallback="claude-haiku"), lambda: Summarize(4, model="claude-haiku")],
    "cannot be more": [lambda: SlidingWindow(4, keep=5)],
    "folder that exists": [lambda: AuditLog("no/such/folder"), lambda: AuditLog(".")],
    "event class": [lambda: LogEvents(on="ErrorEvent"), lambda: AuditLog("a", on=[])],
    "takes a text": [lambda: Retry(name=""), lambda: Redact("a", name=1)],
}


@pytest.mark.parametrize("message", WRONG)
def test_wrong_options_are_refused_at_construction(message):
    for build in WRONG[message]:
        with pytest.raises((TypeError, ValueError), match=message):
            build()
