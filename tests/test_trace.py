"""`hookbus sessions`, `trace` and `replay`, on real stores."""

import asyncio
import gc
import json
import os
import runpy
import sys
import time
import tracemalloc
from collections import Counter
from itertools import takewhile
from pathlib import Path

import pytest
from trio.testing import MockClock

from actors import Agent, Answer, tool
from actors.cli import main
from actors.journal import CallEnded
from actors.policies import Approval, ToolCallLimit
from actors.stores import SQLiteStore, open_store, read_entries
from actors.testing import ScriptedModel, call, turn
from hookbus import BeforeInvocationEvent, BeforeToolCallEvent, Usage, guard, hook
from tests.loops import run
from tests.postgres_server import PASSWORD, postgres, postgres_url  # noqa: F401
from tests.replay.support import echo, record, refund
from tests.replay.test_own_policies import random_run

EXAMPLE = str(Path(__file__).parents[1] / "docs/examples/support_desk.py")
NASTY = "a\x1b[2J\x9b\r\nb\u202e\x07"


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "path", [*sys.path])


@pytest.fixture
def hookbus(capsys):
    return lambda *args: (main(args), *capsys.readouterr())


@pytest.fixture
def desk(capsys):
    run("asyncio", runpy.run_path(EXAMPLE)["main"], clock=MockClock(autojump_threshold=0))
    assert capsys.readouterr().out == "Sam, we have refunded $420.\n"


def save(*args, store="runs.db", session="s", **options):
    asyncio.run(record(*args, store=open_store(store), session=session, **options))


def records(out):
    return [json.loads(line) for line in out.splitlines()]


def test_the_tree_shows_calls_delegates_questions_and_who_decided(desk, hookbus):
    code, out, _ = hookbus("trace", "runs.db", "ticket-4711")
    assert code == 0 and "4242" not in out
    for line in [
        "13,440 tokens  cost $0.0408",
        "│    * rewritten by hide_cards [result]",
        "│  └─ delegate shipping  end_turn",
        "│     ├─ tool track_parcel(order='A-1042')  attempt 2  ok  140 ms  'Damaged in transit.'",
        "│  └─ question approval  asked by big_refunds  approved by dana  answer True  2.",
        "│    * blocked by customers_only [outside_address]",
    ]:
        assert line in out


def test_records_keep_a_rewrite_an_edit_and_a_refusal(hookbus):
    def double(event: BeforeToolCallEvent):
        event.input = {"amount": {1: 2, 7: 14}.get(event.input["amount"], event.input["amount"])}

    def answer(question):
        return Answer(True, input={"amount": 5}) if question.input["amount"] == 2 else False

    save([call("refund", amount=1), call("refund", amount=7), "Done."], [double, Approval()], answer=answer)
    steps = records(hookbus("trace", "runs.db", "s", "--json")[1])
    first, edit, second, refusal = [step for step in steps if step["kind"] in ("tool", "question")]
    assert (first["proposed"], first["input"]["amount"], first["text"]) == ({"amount": 1}, 5, "refunded 5")
    assert (edit["parent"], edit["status"], edit["by"]) == (first["id"], "approved", "dana")
    assert (edit["proposed"]["amount"], edit["input"]["amount"]) == (2, 5)
    assert (second["code"], refusal["status"], refusal["answer"]) == ("approval_denied", "refused", False)
    assert hookbus("trace", "runs.db", "s")[1].count("* proposed as refund(amount=1)") == 1


def test_the_records_of_any_run_hold_every_attempt_question_and_decision(hookbus):
    store = SQLiteStore("runs.db", fsync=False)

    async def journal(session):
        return [entry async for entry in read_entries(store, session)]

    for seed in range(12):
        _, session, _ = run("asyncio", random_run, seed, store, clock=MockClock(autojump_threshold=0))
        entries = asyncio.run(journal(session))
        steps = records(hookbus("trace", "runs.db", session, "--json")[1])
        kinds = Counter(step["kind"] for step in steps)
        assert kinds["tool"] == sum(isinstance(entry, CallEnded) for entry in entries)
        assert kinds["question"] == len({q.id for entry in entries for q in getattr(entry, "interrupts", ())})
        made = sum(len(getattr(entry, "decisions", ())) for entry in entries)
        assert sum(len(step.get("decisions", ())) for step in steps) == made
        assert not {step["status"] for step in steps} & {"unfinished", "paused", "waiting"}


def test_the_page_is_as_private_as_the_store(desk, hookbus):
    assert hookbus("trace", "runs.db", "ticket-4711", "--html", "run.html")[0] == 0
    assert Path("run.html").stat().st_mode & 0o777 == 0o600


def test_a_refused_prompt_shows_its_author(hookbus):
    def refuse(event: BeforeInvocationEvent):
        event.cancel = "No."

    save([], [refuse])
    assert hookbus("trace", "runs.db", "s")[1].splitlines()[1:] == [
        "└─ prompt  cancelled",
        "     * blocked by refuse [cancelled]",
    ]


def test_sessions_have_a_status_a_cost_and_what_they_wait_for(desk, hookbus):
    save([turn(calls=[call("refund", amount=1)], usage=Usage(7))], [Approval(name="boss")], answer=None)
    _, paused, done = [line.split() for line in hookbus("sessions", "runs.db")[1].splitlines()]
    assert " ".join(paused[:2] + paused[4:]) == "s paused 7 unknown approval of refund, asked by boss"
    assert done[:2] + done[4:] == ["ticket-4711", "done", "13,440", "$0.0408"]
    assert records(hookbus("sessions", "runs.db", "--json")[1])[0]["waiting"][0]["input"]["amount"] == 1
    assert "question approval  asked by boss  waiting" in hookbus("trace", "runs.db", "s")[1]


def test_a_crashed_session_is_listed_as_such_and_replayed_as_far_as_it_went(hookbus):
    async def crash():
        tools = [refund, tool(echo, name="send_email")]
        entries = await (await record([call("refund", amount=500), "Done."], tools=tools, session="s")).read("s")
        async with SQLiteStore("runs.db").lease("s", lambda reason: None) as lease:
            await lease.append(0, list(takewhile(lambda entry: not isinstance(entry, CallEnded), entries)), "running")

    asyncio.run(crash())
    assert " crashed " in hookbus("sessions", "runs.db")[1]
    assert "now  asked by big_refunds" in hookbus("replay", "runs.db", "--hooks", f"{EXAMPLE}:hooks")[1]


def test_without_the_prices_extra_a_cost_is_unknown(desk, hookbus, monkeypatch):
    monkeypatch.setitem(sys.modules, "genai_prices", None)
    for args in (("sessions", "runs.db"), ("trace", "runs.db", "ticket-4711")):
        out = hookbus(*args)[1]
        assert "unknown" in out and "$0" not in out


def test_a_store_is_read_while_a_run_writes_to_it(hookbus):
    seen = []

    @tool
    def look() -> None:
        """Run the commands."""
        seen.extend(hookbus(*args)[1] for args in (("sessions", "runs.db"), ("trace", "runs.db", "s")))
        seen.append(hookbus("replay", "runs.db", "--hooks", f"{EXAMPLE}:common")[0])

    save([call("look"), "Done."], tools=[look])
    assert " running " in seen[0] and "tool look()  unfinished" in seen[1] and seen[2] == 0


def test_replay_exits_with_0_for_no_difference_and_1_for_one_and_changes_no_file(desk, hookbus):
    for _ in range(100):  # The example's connection closes, once its last worker thread has let go of it.
        gc.collect()
        if not Path("runs.db-shm").exists():
            break
        time.sleep(0.05)
    before = {path: path.read_bytes() for path in Path().iterdir()}
    code, out, _ = hookbus("replay", "runs.db", "--hooks", f"{EXAMPLE}:hooks")
    assert code == 0 and "No difference in" in out and "hide_cards rewrote the result" in out
    code, out, _ = hookbus("replay", "runs.db", "--hooks", f"{EXAMPLE}:looser", "ticket-4711")
    assert code == 1 and "was  blocked by customers_only [outside_address]\n    now  let through" in out
    assert "might have acted otherwise" in out
    code, out, _ = hookbus("replay", "runs.db", "ticket-4711", "--hooks", f"{EXAMPLE}:looser", "--json")
    assert (code, [found["tool_name"] for found in records(out)[0]["differences"]]) == (1, ["send_email"])
    assert hookbus("replay", "runs.db", "--hooks", f"{EXAMPLE}:looser", "--keep", "customers_only")[0] == 0
    assert {path: path.read_bytes() for path in Path().iterdir()} == before


def test_replay_takes_a_context_and_leaves_the_commands_own_guard_to_the_record(hookbus):
    Path("policy.py").write_text(
        "from hookbus import BeforeToolCallEvent\nhere = {'frozen': 'old.log'}\n"
        "def freeze(event: BeforeToolCallEvent):\n    event.cancel = event.input['path'] == event.context['frozen']\n"
    )
    hookbus("demo", "--store", "runs.db")
    keep = ("--keep", "redact_secrets", "--keep", "protect_env")
    out = hookbus("replay", "runs.db", "--hooks", "policy.py:freeze", "--context", "policy.py:here", *keep)[1]
    assert "1 difference in" in out and "was  asked by ask_the_user [approval]" in out and "blocked by freeze" in out


def test_recorded_text_cannot_drive_the_terminal(hookbus):
    Path("policy.py").write_text("from actors.policies import ToolCallLimit\nnone = ToolCallLimit(0)")
    ask = guard(lambda event: event.interrupt(NASTY, reason=NASTY) and None, on=BeforeToolCallEvent, name=NASTY)
    script = [turn(NASTY, calls=[call(NASTY, **{NASTY: 1}), call("echo", text=NASTY)]), NASTY]
    save(script, [ask], prompt=NASTY, answer=None)
    for args in ("sessions runs.db", "trace runs.db s", "replay runs.db --hooks policy.py:none"):
        for form in ([], ["--json"]):
            out = hookbus(*args.split(), *form)[1]
            assert "[2J" in out and out.replace("\n", "").isprintable() and "\nb" not in out


@pytest.mark.parametrize(
    ("args", "message"),
    [
        ("sessions nowhere.db", "There is no store at"),
        ("sessions policy.py", "is not a hookbus store"),
        ("trace nowhere.db s --html out.html", "There is no store at"),
        ("trace runs.db typo --html out.html", "no session 'typo'"),
        ("trace runs.db s --html no/out.html", "cannot be written"),
        ("trace runs.db s --html runs.db", "is a database"),
        ("replay nowhere.db --hooks policy.py:hooks", "There is no store at"),
        ("replay empty.db --hooks policy.py:hooks", "nothing was checked"),
        ("replay runs.db --hooks policy.py:hooks typo", "no session 'typo'"),
        ("replay runs.db --hooks policy.py:hook", "Did you mean hooks?"),
        ("replay runs.db --hooks policy.py:number", "int is not a subscriber"),
    ],
)
def test_a_wrong_path_session_or_name_is_one_line_and_creates_no_file(hookbus, args, message):
    Path("policy.py").write_text("hooks = []\nnumber = 7")
    Path("empty.db").touch()
    save(["Done."])
    code, out, err = hookbus(*args.split())
    assert (code, out, err.count("\n")) == (2, "", 1) and message in err
    assert sorted(name for name in os.listdir() if not name.startswith("runs.db")) == ["empty.db", "policy.py"]


def test_postgresql_is_read_too_and_its_password_is_never_shown(hookbus, postgres_url):  # noqa: F811
    save([call("refund", amount=1), "Done."], store=postgres_url)
    for command, *rest in (["sessions"], ["trace", "s"], ["replay", "--hooks", f"{EXAMPLE}:approval"]):
        right, wrong = hookbus(command, postgres_url, *rest), hookbus(command, f"{postgres_url}_typo", *rest)
        assert (right[0], wrong[0]) == (0, 2) and PASSWORD not in str([right, wrong])


@pytest.mark.parametrize("command", [["sessions"], ["replay", "--hooks", f"{EXAMPLE}:approval"]])
def test_memory_does_not_grow_with_the_number_of_sessions(hookbus, command):
    async def fill(sessions):
        store = SQLiteStore("runs.db", fsync=False)
        for n in sessions:
            await record(["x" * 200_000], store=store, session=f"s{n}")

    def peak():
        # Collect eagerly, so that garbage which waits for the collector is not taken for growth.
        thresholds = gc.get_threshold()
        gc.freeze()
        gc.collect()
        gc.set_threshold(100, 1, 1)
        tracemalloc.start()
        try:
            assert hookbus(command[0], "runs.db", *command[1:])[0] == 0
            return tracemalloc.get_traced_memory()[1]
        finally:
            tracemalloc.stop()
            gc.set_threshold(*thresholds)
            gc.unfreeze()

    asyncio.run(fill(range(4)))
    hookbus(command[0], "runs.db", *command[1:])  # Imports.
    few = peak()
    asyncio.run(fill(range(4, 40)))
    assert peak() < few + 2_000_000  # The added replies hold 7.2 MB.


async def test_explain_gives_each_events_subscribers_in_running_order_with_their_counts():
    early = hook(lambda event: None, on=BeforeToolCallEvent, name="early", priority=5, tools="other_*")
    late = hook(lambda event: None, on=BeforeToolCallEvent, name="late")

    @tool
    async def other_tool() -> None:
        """Nothing."""

    model = ScriptedModel([call("other_tool"), call("other_tool"), "Done."])
    async with Agent(model, tools=[other_tool], hooks=[ToolCallLimit(9, name="limit"), late, early]) as agent:
        await agent.invoke("Go")
        explained = agent.explain()
    assert [(s.name, s.kind, s.priority, s.scope, s.tools, s.calls) for s in explained[BeforeToolCallEvent]] == [
        ("early", "hook", 5, "agent", ("other_*",), 2),
        ("late", "hook", 0, "agent", None, 2),
        ("limit", "guard", 0, "agent", None, 2),
    ]
    assert all(s.seconds > 0 for s in explained[BeforeToolCallEvent])
    assert str(explained).splitlines()[2].split()[:7] == ["early", "hook", "5", "agent", "other_*", "2", "0"]
