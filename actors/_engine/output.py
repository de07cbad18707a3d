"""Structured output, as two subscribers of the invocation: one asks for the JSON, the other has it repaired."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from contextlib import suppress
from typing import Any

import msgspec

from hookbus import AfterModelCallEvent, BeforeModelCallEvent, Reason, hook

from .._tools.output import OutputType
from .caller import caller
from .ending import Cause
from .run import Run

_REPAIRS = 2
_COMPLAINT = "Your reply does not fit the JSON Schema: "


class OutputHooks:
    def __init__(self, output: OutputType, depth: int) -> None:
        self._output = output
        self._depth = depth  # Delegates inherit these hooks, and owe no such reply.
        schema = msgspec.json.encode(output.schema).decode()
        self._rule = f"Your final reply must be JSON and nothing else, valid under this JSON Schema:\n{schema}"

    def __iter__(self) -> Iterator[Callable[[Any], None]]:
        # Last of all, so that what is validated is what the other hooks left.
        yield hook(self._instruct, name="output", priority=float("-inf"))
        yield hook(self._repair, name="output.repair", priority=float("-inf"), streaming=True)

    def _instruct(self, event: BeforeModelCallEvent) -> None:
        if event.depth == self._depth:
            # Past the slot, since this is what the caller asked for and nobody's decision.
            msgspec.structs.force_setattr(event, "system", "\n\n".join(filter(None, (event.system, self._rule))))

    def _repair(self, event: AfterModelCallEvent) -> None:
        message = event.message
        if event.depth != self._depth or message is None or event.retry:
            return
        if event.stop_reason in ("pause_turn", "refusal", "cancelled"):  # No repair could help.
            return
        if message.calls and event.stop_reason in ("tool_use", "error"):
            return
        try:
            self._output.parse(message.text)
        except ValueError as error:
            if _repairs_so_far() < _REPAIRS:
                event.follow_up = f"{_COMPLAINT}{error}. Reply again, with only the corrected JSON."
            else:
                event.cancel = _invalid(f"after {_REPAIRS} repairs", event.stop_reason)


def read_output(run: Run, output: OutputType, text: str) -> Any:
    """Reading a final tool's value back from its text would run validators twice, and lose what JSON leaves out."""
    if call_id := run.frame.final_call:
        if (call_id, text) in run.returned and type(run.returned[call_id, text]) in output.classes:
            return run.returned[call_id, text]
        for json in (text, msgspec.json.encode(text).decode()):  # The tool may have returned a text.
            with suppress(ValueError):
                return output.read(json)
    return output.parse(text)


def require_output(run: Run, output: OutputType | None) -> None:
    """The model may have refused, a final tool may have answered, and hooks can change what `_repair` has passed."""
    try:
        if output:
            read_output(run, output, run.frame.reply)
    except ValueError:
        raise run.halt(Cause.cancelled(_invalid("as its hooks left it", run.frame.stop_reason))) from None


def _repairs_so_far() -> int:
    """They are counted in the journal, since a window may have dropped them from the history."""
    inside = caller.get()
    assert inside
    return sum(text.startswith(_COMPLAINT) for text in inside.run.frame.followed_up)


def _invalid(when: str, stop_reason: str) -> Reason:
    if stop_reason in ("end_turn", "stop_sequence"):
        return Reason("invalid_output", f"The reply did not fit its schema {when}.")
    return Reason("invalid_output", f"The reply did not fit its schema, and the model stopped with {stop_reason}.")
