"""A reply's pieces on their way to the subscribers.

They are published as they arrive, unless a hook or a guard of `AfterModelCallEvent` could still remove what they show.
Then they are held, and afterwards go in two steps: `release` passes what is left through their own hooks and guards,
and `show_released` gives it to the observers. While an output guard listens, observers get no text from here at all.
"""

from __future__ import annotations

import secrets
from collections.abc import Iterator
from typing import Any

import msgspec
from msgspec.structs import replace

from hookbus import (
    AfterModelCallEvent,
    AgentEvent,
    Bus,
    Decision,
    Message,
    TextDeltaEvent,
    ThinkingDeltaEvent,
    ToolInputDeltaEvent,
    ToolUse,
    Usage,
)
from hookbus.lowlevel import freeze

from .ending import Halt
from .run import Run

Kind = type[TextDeltaEvent | ThinkingDeltaEvent | ToolInputDeltaEvent]

_KINDS: tuple[Kind, ...] = (TextDeltaEvent, ThinkingDeltaEvent, ToolInputDeltaEvent)
# Where a chat template writes the opening tag, a model learns only here that what it streamed was reasoning.
_END_OF_THOUGHTS = "\n</think>\n"


class Piece(msgspec.Struct, frozen=True, gc=False):
    kind: Kind
    text: str
    final: bool = False
    call: tuple[str, str] | None = None  # Its id and its tool.


class Deltas:
    """Those of one attempt. The `on_` methods are the model's to call."""

    cancelled = False  # A subscriber has cancelled a piece, and with it the reply.
    usage = Usage()
    _thinking = False

    def __init__(self, run: Run) -> None:
        self._run = run
        self._heard = [kind for kind in _KINDS if run.bus.subscribers(kind)]
        self._late = [kind for kind in self._heard if _must_wait(run.bus, kind)]
        self.are_held = bool(self._late)
        self._hides_text = bool(self._heard) and run.holds_text_back
        self._held: list[Piece] = []
        self._released: list[AgentEvent] = []  # They have passed their hooks, and no observer has seen them.
        self._received: list[Piece] = []  # Those that were published, as they came.
        self._shown: list[Piece] = []  # The same, as the hooks left them.
        self._text: list[str] = []  # As it came, whether anyone listens or not.
        self._calls: dict[str, tuple[str, str]] = {}  # By the provider's id.
        self._decisions: dict[Decision, None] = {}  # One for each subscriber and reply, not one for each piece.

    def on_usage(self, usage: Usage) -> None:
        self.usage = usage

    async def on_text(self, text: str) -> None:
        self._text.append(text)
        if self._heard and text:
            await self._receive(Piece(TextDeltaEvent, text))

    async def on_thinking(self, text: str) -> None:
        if self._heard and text:
            await self._receive(Piece(ThinkingDeltaEvent, text))

    async def on_tool_input(self, call_id: str, tool_name: str, text: str) -> None:
        if ToolInputDeltaEvent not in self._heard and not self._thinking:
            return
        if call_id not in self._calls:
            self._calls[call_id] = self._usable_id(call_id), freeze(tool_name)
        if text:
            await self._receive(Piece(ToolInputDeltaEvent, text, call=self._calls[call_id]))

    async def finish(self, message: Message) -> None:
        """The whole reply has come."""
        if not self._heard:
            return
        await self._end_thinking()
        for call in self._calls.values():
            await self._pass(Piece(ToolInputDeltaEvent, "", True, call))
        if not any(self._text) and message.text:  # The model does not stream.
            await self._pass(Piece(TextDeltaEvent, message.text))
        await self._pass(Piece(TextDeltaEvent, "", True))

    async def release(self, proposed: Message | None, settled: Message) -> Message | None:
        """Publish what the hooks of `AfterModelCallEvent` have left of the pieces that waited for them."""
        if proposed is None:  # A hook's message stands in for a failed call, whose pieces are nobody's.
            proposed = settled
            self._held = [Piece(TextDeltaEvent, "", True)] if TextDeltaEvent in self._late else []
        for piece in self._what_is_left(proposed, settled):
            await self._show(piece)
        if TextDeltaEvent not in self._late:
            return None if self.cancelled else settled
        return self.as_shown(settled)

    async def show_released(self) -> None:
        for event in self._released:
            await self._run.bus.observe(event)
            self._note(event)

    def text_so_far(self) -> Message | None:
        if self.cancelled:
            return None
        text = _joined(self._shown, TextDeltaEvent) if TextDeltaEvent in self._heard else "".join(self._text)
        return Message.assistant(text) if text.strip() else None

    def with_usable_ids(self, message: Message) -> Message:
        """The API refuses a history in which two calls share an id, and some compatible servers issue such ids."""
        taken: set[str] = set()
        content = []
        for block in message.content:
            if type(block) is ToolUse:
                id = self._calls[block.id][0] if block.id in self._calls else self._usable_id(block.id)
                if id in taken:
                    id = _new_id()
                taken.add(id)
                if id != block.id:
                    block = replace(block, id=id)
            content.append(block)
        return message if tuple(content) == message.content else Message("assistant", tuple(content))

    def record_decisions(self) -> None:
        if not self._decisions:
            return
        # Text that was only put off is no rewrite.
        same = [kind.__name__ for kind in _KINDS if _joined(self._shown, kind) == _joined(self._received, kind)]
        self._run.decided(*[made for made in self._decisions if made.slot != "text" or made.event not in same])

    def _usable_id(self, id: str) -> str:
        if id and id.isascii() and id not in self._run.frame.conversation.call_ids:
            return id
        return _new_id()

    async def _receive(self, piece: Piece) -> None:
        if piece.kind is ThinkingDeltaEvent:
            self._thinking = True
        elif self._thinking:
            await self._end_thinking()
        await self._pass(piece)
        if self.cancelled:
            raise Halt

    async def _end_thinking(self) -> None:
        if self._thinking:
            self._thinking = False
            await self._pass(Piece(ThinkingDeltaEvent, "", True))

    async def _pass(self, piece: Piece) -> None:
        if piece.kind in self._late:
            self._held.append(piece)
        elif piece.kind in self._heard:
            await self._show(piece)

    def _what_is_left(self, proposed: Message, settled: Message) -> Iterator[Piece]:
        """A text or a call that a hook has changed comes whole, just before its final piece."""
        text_changed = _joined(self._held, TextDeltaEvent) != settled.text
        calls = {(use.id, use.name): use for use in settled.calls}
        for piece in self._held:
            if piece.kind is TextDeltaEvent and text_changed:
                whole = settled.text
            elif piece.call and piece.call not in calls:
                continue
            elif piece.call and calls[piece.call] not in proposed.calls:
                whole = msgspec.json.encode(calls[piece.call].input).decode()
            else:
                yield piece
                continue
            if piece.final and whole:
                yield replace(piece, text=whole, final=False)
            if piece.final:
                yield piece

    def as_shown(self, message: Message) -> Message | None:
        """What a hook removed from the stream stays out of the history too."""
        if self.cancelled:
            return None
        if not any(decision.event == TextDeltaEvent.__name__ for decision in self._decisions):
            return message
        shown = _joined(self._shown, TextDeltaEvent)
        if _END_OF_THOUGHTS in shown and _END_OF_THOUGHTS not in message.text:
            shown = shown.partition(_END_OF_THOUGHTS)[2].lstrip()
        return message.with_text(shown)

    async def _show(self, piece: Piece) -> None:
        if self.cancelled:
            return
        run, text = self._run, piece.text
        fields: dict[str, Any] = {"text": freeze(text), "final": piece.final, "attempt": run.frame.attempt}
        if piece.call:
            fields["call_id"], fields["tool_name"] = piece.call
        is_late, is_hidden = piece.kind in self._late, self._hides_text and piece.kind is TextDeltaEvent
        event = await run.bus.publish(run.event(piece.kind, **fields), observe=not is_late and not is_hidden)
        if is_late and not is_hidden:
            self._released.append(event)
        self._received.append(piece)
        self._shown.append(piece if event.text is text else replace(piece, text=event.text))
        self._note(event)

    def _note(self, event: AgentEvent) -> None:
        if decisions := event.decisions:
            self._decisions.update(dict.fromkeys(decisions))
            self._run.note_stop(event)
        if event.cancel:
            self.cancelled = True
            self._run.halt_at(event)


def _must_wait(bus: Bus, kind: Kind) -> bool:
    """Whether some hook or guard could still remove what a piece of this kind would show."""
    if any(s.kind != "observer" and not s.streaming for s in bus.subscribers(AfterModelCallEvent)):
        return True
    # One that cleans the text, and knows nothing of this kind, has its chance at the whole reply first.
    hearing = {s.name for s in bus.subscribers(kind)}
    return any(s.kind != "observer" and s.name not in hearing for s in bus.subscribers(TextDeltaEvent))


def _joined(pieces: list[Piece], kind: Kind) -> str:
    return "".join([piece.text for piece in pieces if piece.kind is kind])


def _new_id() -> str:
    return f"toolu_{secrets.token_hex(12)}"
