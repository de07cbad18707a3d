import asyncio
import re
from pathlib import Path

import anyio
import pytest

from actors import Answer, AnswerError
from actors.policies import Approval, Budget, Redact, SlidingWindow, ToolCallLimit
from actors.testing import dispatch, dispatch_sync
from hookbus import (
    Actor,
    AfterToolCallEvent,
    BeforeModelCallEvent,
    BeforeToolCallEvent,
    ErrorEvent,
    Event,
    Message,
    Slot,
    guard,
    hook,
    observer,
)

from .test_docs import programs, run


def refund(amount=500, **fields):
    return BeforeToolCallEvent(tool_name="refund", input={"amount": amount}, **fields)


@guard
def ceiling(event: BeforeToolCallEvent):
    if event.input["amount"] > 1000:
        event.cancel = "Too much."


@pytest.mark.parametrize(
    ("amount", "answers", "verdict", "code"),
    [
        (5, None, "allowed", None),
        (500, None, "asked", None),
        (500, {"approval": True}, "allowed", None),
        (500, {"approval": False}, "denied", "approval_denied"),
        (5000, {"approval": True}, "denied", "cancelled"),
        (500, {"approval": Answer(True, input={"amount": 200})}, "allowed", None),
        (500, {"approval": Answer(True, input={"amount": 2000})}, "denied", "cancelled"),
    ],
)
def test_verdicts(amount, answers, verdict, code):
    hooks = [Approval(when=lambda event: event.input["amount"] > 100), ceiling]
    outcome = dispatch_sync(refund(amount), hooks, answers=answers)
    assert (outcome.verdict, outcome.code) == (verdict, code)


def test_a_stop_is_told_from_a_denial_and_an_outcome_is_no_boolean():
    outcome = dispatch_sync(BeforeModelCallEvent(), Budget(tokens=0))
    assert (outcome.verdict, outcome.code) == ("stopped", "budget_exceeded")
    with pytest.raises(TypeError, match="verdict"):
        assert outcome


def test_hooks_run_once_and_guards_again_for_each_answer():
    runs = []

    def halve(event: BeforeToolCallEvent):
        event.input = {"amount": event.input["amount"] // 2}

    @guard
    def two_keys(event: BeforeToolCallEvent):
        runs.append(event.input["amount"])
        event.cancel = event.interrupt("first") != event.interrupt("second")

    outcome = dispatch_sync(event := refund(), [two_keys, halve], answers={"first": True, "second": True})
    assert (outcome.verdict, runs, event.input) == ("allowed", [250] * 3, {"amount": 500})


def test_askers_are_answered_by_name_and_an_edit_voids_the_others_answers():
    hooks = [Approval(name="legal"), Approval(name="finance")]
    waiting = dispatch_sync(refund(), hooks, answers={"legal": True}).event.interrupts
    assert [question.subscriber for question in waiting] == ["finance"]
    outcome = dispatch_sync(refund(), hooks, answers={"finance": Answer(True, input={"amount": 1})})
    assert [(q.subscriber, q.input) for q in outcome.event.interrupts] == [("legal", {"amount": 1})]
    outcome = dispatch_sync(refund(), hooks, answers={"legal": True, "finance": Answer(True, input={"amount": 1})})
    assert (outcome.verdict, outcome.event.input) == ("allowed", {"amount": 1})


@pytest.mark.parametrize(
    ("answers", "message"),
    [
        ({"aproval": True}, "Nobody asked"),
        ({"approval": "y"}, "boolean"),
        ({"approval": Answer(False, input={"amount": 1})}, "only with True"),
    ],
)
def test_an_answer_that_fits_nothing_is_an_error(answers, message):
    with pytest.raises(AnswerError, match=message):
        dispatch_sync(refund(), Approval(), answers=answers)


def typo(event: BeforeToolCallEvent):
    event.input["amuont"]


async def late_typo(event: BeforeToolCallEvent):
    await anyio.sleep(0)
    typo(event)


@pytest.mark.parametrize("broken", [guard(typo), hook(typo, on_error="ignore"), guard(late_typo), observer(late_typo)])
def test_a_crash_does_not_pass_for_a_denial(broken):
    with pytest.raises(KeyError, match="amuont"):
        dispatch_sync(refund(5000), [ceiling, broken])


def test_nor_does_a_crash_after_the_answer_or_a_write_to_the_input():
    @guard
    def asks(event: BeforeToolCallEvent):
        event.input["amount"] = event.interrupt("amount", answer_type=int)

    with pytest.raises(TypeError, match="read-only"):
        dispatch_sync(refund(), asks, answers={"amount": 1})


async def test_nor_does_a_timeout(autojump_clock):
    with pytest.raises(TimeoutError):
        await dispatch(refund(), guard(sleeps, on=BeforeToolCallEvent))


async def sleeps(event):
    await anyio.sleep_forever()


def test_states_carry_over_from_one_event_to_the_next():
    state, limit = {}, ToolCallLimit(2)
    verdicts = [dispatch_sync(refund(invocation_state=state), limit).verdict for _ in range(3)]
    assert verdicts == ["allowed", "allowed", "denied"]


def test_fields_are_completed_as_an_agent_would():
    result = dispatch_sync(
        AfterToolCallEvent(tool_name="t", status="error", result="pin 12"), Redact(r"\d+")
    ).event.result
    assert (result.text, result.is_error) == ("pin [redacted]", True)
    messages = [Message.user("a"), Message.assistant("b"), Message.user("c")]
    assert dispatch_sync(BeforeModelCallEvent(messages=messages), SlidingWindow(2)).event.history == messages[2:]


class Order(Event):
    price: Slot[int]


async def test_actors_and_your_own_events():
    class Discount(Actor):
        @hook
        async def apply(self, event: Order):
            event.price -= 1

    assert (await dispatch(Order(price=10), Discount())).event.price == 9


async def test_an_error_event_is_an_event_like_any_other():
    seen = []
    assert (await dispatch(ErrorEvent(error=OSError()), observer(seen.append, on=ErrorEvent))).verdict == "allowed"
    assert len(seen) == 1


async def test_mistakes_are_named():
    with pytest.raises(ValueError, match="No subscriber listens to Order"):
        await dispatch(Order(price=1), ceiling)
    with pytest.raises(TypeError, match="event comes first"):
        await dispatch(ceiling, refund())


async def test_dispatch_sync_runs_asyncio_code_though_a_loop_is_running():
    @guard
    async def rights(event: BeforeToolCallEvent):
        event.cancel = await asyncio.to_thread(str, "Not for this user.")

    assert dispatch_sync(refund(), rights).event.cancel.message == "Not for this user."


def test_when_a_hook_changes_an_edit_the_reviewer_is_asked_about_what_would_run():
    def clamp(event: BeforeToolCallEvent):
        event.input = {"amount": min(event.input["amount"], 700)}

    @guard
    def review(event: BeforeToolCallEvent):
        approved.append(event.interrupt("review") and event.input["amount"])

    approved = []
    outcome = dispatch_sync(refund(), [clamp, review], answers={"review": Answer(True, input={"amount": 900})})
    assert (outcome.verdict, approved) == ("allowed", [700])


DOCS = Path(__file__).parent.parent / "docs"


def test_the_manuals_tests_pass_under_pytest_asyncio(tmp_path):
    command = "import pytest, sys; sys.exit(pytest.main(['-p', 'no:trio', 'test_page.py']))"
    (tmp_path / "test_page.py").write_text("\n".join(programs(DOCS / "testing.md")))
    assert "2 passed" in run(command, tmp_path)


@pytest.mark.parametrize("code", [*programs(DOCS / "tutorial.md"), *programs(DOCS / "events.md")], ids=lambda _: "")
def test_the_manuals_programs_print_what_their_comments_say(code, tmp_path):
    assert run(code, tmp_path).splitlines() == re.findall(r"print\(.*\)  # (.*)", code)
