"""Keep out of the history what would make the provider refuse every later request."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Sequence
from typing import Any, TypeVar

import msgspec

from hookbus import Block, Decision, Document, Image, Message, Text, ToolResult, now
from hookbus.lowlevel import mend

from .. import journal as j
from ..model import Model
from .run import Run

Holder = TypeVar("Holder", Message, ToolResult)

_REFUSED_TURN = "[This was left out, because the model refused to go on from it.]"


def without_unsendable(run: Run, holder: Holder, call_id: str | None = None) -> Holder:
    """Put a note in place of each file that the model is known not to take."""
    sieve = _Sieve.of(run.setup.model)
    mended = sieve.mend(holder, call_id)
    run.decided(*sieve.decisions)
    return mended


def history_without_unsendable(model: Model, messages: Iterable[Message]) -> tuple[tuple[Message, ...], list[Decision]]:
    sieve = _Sieve.of(model)
    return tuple(map(sieve.mend, messages)), sieve.decisions


def is_in_history(run: Run, blocks: Sequence[Block]) -> bool:
    """Whether leaving these out would change anything. A hook may have added them to the request alone."""
    return bool(blocks and _history_without(run, blocks, run.setup.model.id)[1])


def remove_refused_blocks(run: Run, blocks: Sequence[Block], model_id: str) -> None:
    messages, decisions = _history_without(run, blocks, model_id)
    if decisions:
        _replace(run, messages, decisions)


def _history_without(run: Run, blocks: Sequence[Block], model_id: str) -> tuple[list[Message], list[Decision]]:
    sieve = _Sieve(model_id, lambda block: "the provider refused it." if block in blocks else None)
    return list(map(sieve.mend, run.frame.conversation.messages)), sieve.decisions


def remove_refused_turn(run: Run) -> None:
    """If the model has refused a turn, take it out: for as long as it is there, every later one is refused too."""
    frame = run.frame
    if frame.refused_at is None or frame.calls:
        return
    messages = frame.conversation.messages[: frame.refused_at]
    while messages and messages[-1].role == "assistant":
        messages.pop()
    unanswered: list[Message] = []
    while messages and messages[-1].role == "user":
        unanswered.insert(0, messages.pop())
    # The latest message is the likeliest cause. If taking one out has not helped, an earlier one is.
    if not any(message == _left_out(message) for message in unanswered):
        messages += unanswered[:-1]
        unanswered = unanswered[-1:]
    messages += map(_left_out, unanswered)
    _replace(run, messages, [Decision(run.setup.model.id, "history", code="turn_refused")])


def _left_out(message: Message) -> Message:
    # A call that worked must not read as one that failed, or the model would make it again.
    results = [ToolResult.of(_REFUSED_TURN, is_error=old.is_error, call_id=old.call_id) for old in message.results]
    return Message.user(*results) if results else Message.user(_REFUSED_TURN)


class _Sieve(msgspec.Struct):
    """Puts a note in place of each block that `objection` gives a reason against, and keeps a decision for it."""

    model_id: str
    objection: Callable[[Block], str | None]
    decisions: list[Decision] = []

    @classmethod
    def of(cls, model: Model) -> _Sieve:
        return cls(model.id, lambda block: model.refuses(block) if isinstance(block, Image | Document) else None)

    def mend(self, holder: Holder, call_id: str | None = None) -> Holder:
        known = len(self.decisions)
        is_reply = isinstance(holder, Message) and holder.role == "assistant"
        content: list[Any] = []
        for block in holder.content:
            if why := self.objection(block):
                call = getattr(block, "call_id", call_id)
                self.decisions.append(Decision(self.model_id, "history", call, "block_refused"))
                if not is_reply:  # A note in the model's own message would pass for its words.
                    content.append(_note_for(block, why))
            elif isinstance(block, ToolResult):
                content.append(self.mend(block, block.call_id))
            else:
                content.append(block)
        if len(self.decisions) == known:
            return holder
        return msgspec.structs.replace(holder, content=tuple(content))


def _note_for(block: Block, why: str) -> Block:
    if isinstance(block, ToolResult):
        return ToolResult.of(f"[This result was left out: {why}]", is_error=block.is_error, call_id=block.call_id)
    if isinstance(block, Image | Document):
        return Text(f"[A file ({block.media_type}) was left out: {why}]")
    return Text(f"[A part of this message was left out: {why}]")


def _replace(run: Run, messages: list[Message], decisions: list[Decision]) -> None:
    run.decided(*decisions)
    run.record(j.Replaced(run.frame.id, now(), tuple(mend(messages)), mended=True))
