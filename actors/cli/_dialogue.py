"""A run as the person at the terminal sees it: what happens, what they are asked, and who decided what."""

from __future__ import annotations

import json
import re
import sys
from collections.abc import Mapping
from typing import Any, TextIO

from hookbus import (
    Actor,
    AfterModelCallEvent,
    AfterToolCallEvent,
    Answer,
    Interrupt,
    Result,
    TextDeltaEvent,
    ToolProgressEvent,
    observer,
)
from hookbus.lowlevel import freeze

from .._trace.steps import STAGES, held_text
from .._trace.words import exact, one_line, problem, safe, shown
from ..agent import Agent
from ..policies import Approval
from ._terminal import ask, note, write

_YES_OR_NO = freeze({"type": "boolean"})
_ALWAYS = freeze({"enum": ["always"]})
_VERBS = {
    "approved": "approved",
    "cancel": "blocked",
    "stop": "stopped the run at",
    "interrupt": "asked about",
    "answer": "was answered on",
}


ask_the_user = Approval(["write_file", "delete_file"], remember=True, name="ask_the_user")


class Narrator(Actor):
    """Streams the reply to standard output, and writes a line for each call, progress text and retry to `log`."""

    def __init__(self, log: TextIO) -> None:
        self._log = log
        self._mid_line = False

    @observer
    def text(self, event: TextDeltaEvent) -> None:
        if event.depth:  # A subscriber's own agent is not speaking to the user.
            return
        if event.text:
            write(sys.stdout, safe(event.text))
            self._mid_line = not event.text.endswith("\n")
        if event.final:
            self.end_line()

    @observer
    def call(self, event: AfterToolCallEvent) -> None:
        self._say(f"  {describe(event.tool_name, event.input)}")
        self._say(f"    {event.status}: {one_line(event.result.text.strip(), 100)}")

    @observer
    def progress(self, event: ToolProgressEvent) -> None:
        if event.text:
            self._say(f"  {event.tool_name}: {one_line(event.text, 100)}")

    @observer
    def reply(self, event: AfterModelCallEvent) -> None:
        if event.error is not None and event.retry:
            self._say(f"  {event.model} failed [{event.code}]; trying again in {event.retry_after:.1f} s")

    def end_line(self) -> None:
        if self._mid_line:
            write(sys.stdout, "\n")
            self._mid_line = False

    def _say(self, line: str) -> None:
        self.end_line()
        write(self._log, f"{one_line(line)}\n")


def describe(tool_name: str, input: Mapping[str, Any]) -> str:
    return f"{tool_name}({', '.join(f'{key}={one_line(repr(value), 60)}' for key, value in input.items())})"


def decisions(result: Result) -> list[str]:
    """One line for each decision: who, what, and on which call."""
    calls = {call.call_id: describe(call.tool_name, call.input) for call in result.tool_calls}
    width = max((len(decision.subscriber) for decision in result.decisions), default=0)
    lines = []
    for decision in result.decisions:
        verb = _VERBS.get(decision.slot, f"changed the {decision.slot} of")
        subject = calls.get(decision.call_id or "") or decision.call_id or decision.event
        tail = (f" by {decision.by}" if decision.by else "") + (f" [{decision.code}]" if decision.code else "")
        lines.append(one_line(f"  {decision.subscriber:{width}}  {verb} {subject}{tail}"))
    return lines


def show(agent: Agent, question: Interrupt) -> str:
    """Show all that the answer will apply to, and return its name. What is approved must have been seen whole."""
    about = f" for {question.tool_name}" if question.tool_name else ""
    note(f"{question.subscriber} asks {question.name!r}{about}:")
    # The text that waits is not in the question, since that may reach an end user before the text is approved.
    root = agent._journal.session._root
    assert root
    held = next(hold.event for _, hold in root.holds() if question.id in hold.asked)
    stage = STAGES[type(held)]
    told = {
        f"(the {stage})": held_text(held),
        "(reason)": question.reason,
        "(the last answer was not accepted)": problem(question.problem),
    }
    for key, value in [*(question.input or {}).items(), *(pair for pair in told.items() if pair[1] is not None)]:
        text = exact(shown(value, None))
        if "\n" not in text:
            note(f"    {exact(key)}: {text}")
            continue
        note(f"    {exact(key)}:")
        for line in text.removesuffix("\n").split("\n"):
            note(f"      | {line}")
    if question.tool_name is None:
        return f"the {stage}"
    call = describe(question.tool_name, question.input or {})
    return f"the result of {call}" if stage == "result" else call


async def answer(agent: Agent, question: Interrupt) -> object:
    """Ask at the terminal, in the form that the question's type calls for. Raise `EOFError` if the user leaves."""
    subject = show(agent, question)
    schema = question.answer_schema or _YES_OR_NO
    options = schema.get("anyOf", [schema])
    if all(option in (_YES_OR_NO, _ALWAYS) for option in options):
        return await _approval(question, subject, takes_always=_ALWAYS in options)
    is_text = schema.get("type") == "string"
    note("To refuse, give no answer.")
    while line := await ask("Your answer:" if is_text else f"Your answer, as JSON that fits {json.dumps(schema)}:"):
        try:
            return line if is_text else json.loads(line)
        except ValueError as error:
            note(f"That is not JSON: {error}.")
    return False


async def _approval(question: Interrupt, subject: str, *, takes_always: bool) -> object:
    if question.tool_name:
        always = f"Type 'always' to allow {question.tool_name} for this session. " if takes_always else ""
        note(f"{always}To refuse and tell the model why, type the reason.")
    line = await ask(f"Allow {subject}? [y/N]")
    if line.lower() in ("y", "yes"):
        return True
    if takes_always and line.lower() == "always":
        return "always"
    reason = re.sub(r"(?i)^(no?[,.:!]|no?$|n )\s*", "", line)
    return Answer(False, note=reason if reason and question.tool_name else None)
