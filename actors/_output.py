"""Structured output, as two subscribers of the invocation: one asks for the JSON, the other has it repaired."""

from __future__ import annotations

import itertools
import re
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import msgspec

from hookbus import AfterModelCallEvent, BeforeModelCallEvent, Message, Reason, hook

from ._run import Halt

_REPAIRS = 2
_FENCED = re.compile(r"```(?:json)?\s*(.*?)\s*```", re.DOTALL)
_COMPLAINT = "Your reply does not fit the JSON Schema: "


def _complaints(history: Sequence[Message]) -> int:
    """How many repairs have been asked for since the prompt."""
    said = (message.text for message in reversed(history) if message.role == "user" and not message.results)
    return len(list(itertools.takewhile(lambda text: _COMPLAINT in text, said)))


class Output:
    def __init__(self, kind: Any, depth: int) -> None:
        try:
            self._schema = msgspec.json.encode(msgspec.json.schema(kind)).decode()
        except TypeError:
            raise TypeError(f"output={kind!r} has no JSON Schema. Give a msgspec.Struct or a dataclass.") from None
        self._kind = kind
        self._depth = depth  # Delegates inherit these hooks, and owe no such reply.

    def __iter__(self) -> Iterator[Callable[[Any], None]]:
        # Last of all, so that what is validated is what the other hooks left.
        yield hook(self._instruct, name="output", priority=float("-inf"))
        yield hook(self._repair, name="output.repair", priority=float("-inf"))

    def _instruct(self, event: BeforeModelCallEvent) -> None:
        if event.depth == self._depth:
            rule = f"Your final reply must be JSON and nothing else, valid under this JSON Schema:\n{self._schema}"
            # Past the slot, since this is what the caller asked for and nobody's decision.
            msgspec.structs.force_setattr(event, "system", f"{event.system}\n\n{rule}" if event.system else rule)

    def _repair(self, event: AfterModelCallEvent) -> None:
        message = event.message
        if event.depth != self._depth or message is None or event.stop_reason == "pause_turn":
            return
        if event.retry or (message.calls and event.stop_reason in ("tool_use", "error")):
            return
        try:
            self.parse(message.text)
        except msgspec.DecodeError as error:
            if _complaints(event.history) < _REPAIRS:
                event.follow_up = f"{_COMPLAINT}{error}. Reply again, with only the corrected JSON."
            else:
                event.cancel = Reason("invalid_output", f"The reply did not fit its schema after {_REPAIRS} repairs.")

    def parse(self, text: str) -> Any:
        fenced = _FENCED.fullmatch(text.strip())
        return msgspec.json.decode(fenced[1] if fenced else text, type=self._kind)

    def require(self, text: str) -> None:
        """A hook on `TextDeltaEvent` can still change a reply after `_repair` has passed it."""
        try:
            self.parse(text)
        except msgspec.DecodeError:
            raise Halt(Reason("invalid_output", "The reply, as its hooks left it, does not fit its schema.")) from None
