"""What `SlidingWindow` and `Summarize` share: when to shorten a history, and where it may be cut."""

from __future__ import annotations

from abc import abstractmethod
from collections.abc import Callable, Sequence

import msgspec

from hookbus import (
    AfterModelCallEvent,
    BeforeModelCallEvent,
    Block,
    Document,
    Image,
    Message,
    Text,
    ToolResult,
    hook,
)

from . import _options as check
from ._policy import EARLY, Policy, Subscribers, digest

_SHORTEST_CLIP = 1000


class Cut(msgspec.Struct, frozen=True):
    """`earlier` is to go, except for `task`, which holds the invocation's prompt if that is among them."""

    earlier: list[Message]
    task: list[Message]
    recent: list[Message]


class Trimming(Policy):
    _adds = 0  # The messages that stand in for those that go.

    def __init__(self, n: int, keep: int | None, name: str | None, **settings: object) -> None:
        self._n = check.whole("n", n, 1)
        self._keep = n // 2 + 1 if keep is None else check.whole("keep", keep, 1)
        if self._keep > n:
            raise ValueError(f"keep={keep} is what is left of {n} messages after a trim, so it cannot be more.")
        super().__init__(name, n, keep=keep, **settings)

    def __iter__(self) -> Subscribers:
        yield self._trimmer()
        yield hook(self._recover, name=self.name, priority=EARLY, streaming=True)

    @abstractmethod
    def _trimmer(self) -> Callable[[BeforeModelCallEvent], object]:
        """An early hook, since replacing the history discards what earlier hooks wrote to the request."""

    def _cut(self, event: BeforeModelCallEvent) -> Cut | None:
        # The prompt is the last message now. Later it could not be told from a follow-up or a summary.
        notes = self._notes(event.invocation_state)
        if event.invocation_id not in notes:
            prompt = next(filter(_is_prompt, reversed(event.history)), Message.user())
            notes[event.invocation_id] = {"task": digest(prompt.text)}
        own = notes[event.invocation_id]
        if (overflowed := own.pop("overflowed", None)) is not None:
            # Another policy may have shortened it already.
            return _halved(list(event.history), own["task"]) if _size(event.history) >= overflowed else None
        if len(event.history) > self._n and event.attempt == 1 and not _in_mid_turn(event.history):
            return _fitted(list(event.history), own["task"], lambda message: 1, self._keep - self._adds)
        return None

    def _recover(self, event: AfterModelCallEvent) -> None:
        if event.code == "context_overflow" or event.stop_reason == "model_context_window_exceeded":
            own = self._notes(event.invocation_state).get(event.invocation_id)
            if own and not _in_mid_turn(event.history) and _halved(list(event.history), own["task"]):
                own["overflowed"] = _size(event.history)
                event.retry, event.retry_after = True, 0


def _in_mid_turn(history: Sequence[Message]) -> bool:
    """After `pause_turn` the model goes on from its own message, so the request must stay the one that it paused."""
    return history[-1].role == "assistant"


def _is_prompt(message: Message) -> bool:
    return message.role == "user" and not message.results


def _fitted(messages: list[Message], task: str, weigh: Callable[[Message], int], room: int) -> Cut | None:
    """The earliest cut that leaves no more than `room`, or else the latest there is."""
    places = range(len(messages))
    pinned = next((i for i in reversed(places) if _is_prompt(messages[i]) and digest(messages[i].text) == task), -1)
    left, place = sum(map(weigh, messages)), 0
    for i in places[1:]:
        if i - 1 != pinned:
            left -= weigh(messages[i - 1])
        # What stays begins with a prompt, or with a whole reply to the task: never with results.
        if _is_prompt(messages[i]) or (i > pinned and messages[i - 1].role == "user" != messages[i].role):
            place = i
            if left <= room:
                break
    kept = [messages[pinned]] if 0 <= pinned < place else []
    return Cut(messages[:place], kept, messages[place:]) if place > len(kept) else None


def _halved(messages: list[Message], task: str) -> Cut | None:
    """Shorten by size, since the tokens are what overflowed. Return None if nothing can go."""
    whole = _size(messages)
    longest = max((_size(part) for m in messages[-1:] for result in m.results for part in result.content), default=0)
    # If the latest results are most of it, no cut would help, and the conversation would be lost for nothing.
    if longest > 2 * _SHORTEST_CLIP and _size(messages[-1]) > whole / 2:
        limit = max(longest // 4, _SHORTEST_CLIP)
        return Cut([], [], [*messages[:-1], Message.user(*[_clipped(b, limit) for b in messages[-1].content])])
    return _fitted(messages, task, _size, whole // 2)


def _size(part: Sequence[Message] | Message | Block) -> int:
    return len(msgspec.msgpack.encode(list(part) if isinstance(part, Sequence) else part))


def _clipped(block: Block, limit: int) -> Block:
    if not isinstance(block, ToolResult):
        return block
    return msgspec.structs.replace(block, content=tuple(_clipped_part(part, limit) for part in block.content))


def _clipped_part(part: Text | Image | Document, limit: int) -> Text | Image | Document:
    if (size := _size(part)) <= limit:
        return part
    if isinstance(part, Text):
        return Text(clip(part.text, len(part.text) * limit // size))
    return Text(f"[An attachment of {len(part.data):,} bytes was left out to save room.]")


def clip(text: str, limit: int) -> str:
    """Leave out the middle."""
    if len(text) <= limit:
        return text
    gap = f"[{len(text) - limit:,} characters were left out to save room.]"
    return f"{text[: limit - limit // 2]}\n{gap}\n{text[len(text) - limit // 2 :]}"
