"""`SlidingWindow` and `ResultLimit`, and what `Summarize` shares: when to shorten a history, and where to cut it.

A history is trimmed when it has too many messages or tokens, or when the provider has refused it as too long. A trim
leaves about half, so that the next is far off and the prompt cache holds until then. It never parts a call from its
result, and keeps the invocation's prompt. Results that are too large for any cut to help lose their middles instead.
"""

from __future__ import annotations

from abc import abstractmethod
from collections.abc import Callable, Sequence

import msgspec

from hookbus import (
    AfterModelCallEvent,
    AfterToolCallEvent,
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
from ._policy import EARLY, LATE, Policy, Subscribers, digest

# No tokenizer serves all models. Prose takes about four bytes a token, and code, JSON and Chinese about three.
_BYTES_PER_TOKEN = 3
_BYTES_PER_TOKEN_OF_PDF = 20
_TOKENS_OF_IMAGE = 1600
_SHORTEST_CLIP = 100  # It has room for the note on what was left out.

_Weigh = Callable[[Message | Block], int]


class Cut(msgspec.Struct, frozen=True):
    """`earlier` is to go, except for `task`, which holds the invocation's prompt if that is among them."""

    earlier: list[Message]
    task: list[Message]
    recent: list[Message]


class Trimming(Policy):
    _adds = 0  # The messages that stand in for those that go.

    def __init__(
        self, n: int | None, tokens: int | None, keep: int | None, name: str | None, **settings: object
    ) -> None:
        if n is None and (tokens is None or keep is not None):
            kind = type(self).__name__
            raise TypeError(f"Give a limit, as in {kind}(tokens=100_000), or in messages, as in {kind}(40, keep=20).")
        self._tokens = None if tokens is None else check.whole("tokens", tokens, 1)
        self._n = None if n is None else check.whole("n", n, 1)
        self._keep = (n or 0) // 2 + 1 if keep is None else check.whole("keep", keep, 1)
        if n and self._keep > n:
            raise ValueError(f"keep={keep} is what is left of {n} messages after a trim, so it cannot be more.")
        super().__init__(name, n, tokens=tokens, keep=keep, **settings)

    def __iter__(self) -> Subscribers:
        yield self._trimmer()
        yield hook(self._recover, name=self.name, priority=EARLY, streaming=True)

    @abstractmethod
    def _trimmer(self) -> Callable[[BeforeModelCallEvent], object]:
        """An early hook, since replacing the history discards what earlier hooks wrote to the request."""

    def _cut(self, event: BeforeModelCallEvent) -> Cut | None:
        # The prompt is the last message now. Later it could not be told from a follow-up or a summary.
        notes, history = self._notes(event.invocation_state), event.history
        if event.invocation_id not in notes:
            prompt = next(filter(_is_prompt, reversed(history)), Message.user())
            notes[event.invocation_id] = {"task": digest(prompt.text)}
        own = notes[event.invocation_id]
        if "overflowed" in own:  # Another policy may have shortened it already.
            return _halve(history, own["task"]) if sum(map(_size, history)) >= own.pop("overflowed") else None
        if event.attempt > 1 or _in_mid_turn(history):
            return None
        cut = None
        if self._tokens and sum(map(_tokens, history)) > self._tokens:
            cut = _shrink(list(history), own["task"], _tokens, self._tokens)
        if self._n and len([*cut.task, *cut.recent] if cut else history) > self._n:
            messages = [*cut.earlier, *cut.recent] if cut else list(history)
            return _fit(messages, own["task"], lambda message: 1, self._keep - self._adds) or cut
        return cut

    def _recover(self, event: AfterModelCallEvent) -> None:
        if event.code == "context_overflow" or event.stop_reason == "model_context_window_exceeded":
            own = self._notes(event.invocation_state).get(event.invocation_id)
            if own and not _in_mid_turn(event.history) and _halve(event.history, own["task"]):
                own["overflowed"] = sum(map(_size, event.history))
                event.retry, event.retry_after = True, 0


class SlidingWindow(Trimming):
    """Drops the oldest messages for good, once there are more than `n` or `tokens`, or the context overflows.

    The invocation's prompt and the latest exchange always stay.

    Args:
        n: The most messages in the history.
        tokens: The most tokens in the history, by an estimate. The system prompt and the tools are not counted.
        keep: The messages that a trim by `n` leaves. By default, just over half.
    """

    def __init__(
        self, n: int | None = None, *, tokens: int | None = None, keep: int | None = None, name: str | None = None
    ) -> None:
        super().__init__(n, tokens, keep, name)

    def _trimmer(self) -> Callable[[BeforeModelCallEvent], object]:
        return hook(self._trim, name=self.name, priority=EARLY)

    def _trim(self, event: BeforeModelCallEvent) -> None:
        if cut := self._cut(event):
            event.replace_history([*cut.task, *cut.recent])


class ResultLimit(Policy):
    """A result with more than `chars` of text keeps its start and its end, and says how much is left out.

    Args:
        tools: Limit only these names or globs. A `final` tool's answer is cut only if they name it.
    """

    def __init__(self, chars: int, *, tools: check.Globs | None = None, name: str | None = None) -> None:
        self._chars = check.whole("chars", chars, _SHORTEST_CLIP)
        self._tools = None if tools is None else check.globs("tools", tools)
        super().__init__(name, chars, tools=self._tools)

    def __iter__(self) -> Subscribers:
        # After `Redact`, which would not know a secret that was cut in two.
        yield hook(self._limit, name=self.name, priority=LATE - 1, **check.only(self._tools))

    def _limit(self, event: AfterToolCallEvent) -> None:
        if self._tools or not event._is_answer:
            event.result = _clip_result(event.result, self._chars)


# Cutting.


def _in_mid_turn(history: Sequence[Message]) -> bool:
    """After `pause_turn` the model goes on from its own message, so the request must stay the one that it paused."""
    return history[-1].role == "assistant"


def _is_prompt(message: Message) -> bool:
    return message.role == "user" and not message.results


def _halve(history: Sequence[Message], task: str) -> Cut | None:
    """Shorten what the provider has refused. It goes by bytes, since the estimate of tokens may be what was wrong."""
    return _shrink(list(history), task, _size, sum(map(_size, history)) - 1)


def _shrink(messages: list[Message], task: str, weigh: _Weigh, limit: int) -> Cut | None:
    """Bring the history well under `limit`. Return None if nothing can go."""
    latest = messages[-1]
    # If the latest results take most of the room, no cut would help, and the conversation would be lost for nothing.
    if latest.results and weigh(latest) > limit // 2:
        share = limit // 4 // len(latest.results)
        messages[-1] = Message.user(*[_squeeze(block, weigh, share) for block in latest.content])
    clipped = Cut([], [], messages) if weigh(messages[-1]) < weigh(latest) * 0.75 else None
    if clipped and sum(map(weigh, messages)) <= limit:
        return clipped
    return _fit(messages, task, weigh, limit // 2) or clipped


def _fit(messages: list[Message], task: str, weigh: _Weigh, room: int) -> Cut | None:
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


# Weighing and clipping.


def _size(part: Message | Block) -> int:
    return len(msgspec.msgpack.encode(part))


def _tokens(part: Message | Block) -> int:
    if isinstance(part, Message | ToolResult):
        return 10 + sum(map(_tokens, part.content))  # The role, the call's id and their like.
    if isinstance(part, Image):
        return _TOKENS_OF_IMAGE
    is_pdf = isinstance(part, Document) and part.media_type != "text/plain"
    return _size(part) // (_BYTES_PER_TOKEN_OF_PDF if is_pdf else _BYTES_PER_TOKEN)


def text_of(block: Block) -> str:
    if isinstance(block, Document) and block.media_type == "text/plain":
        return block.data.decode("utf-8-sig", "replace")
    return block.text if isinstance(block, Text) else ""


def _squeeze(block: Block, weigh: _Weigh, room: int) -> Block:
    """A result that weighs about `room` at most. An attachment cannot be cut, so it fits or goes."""
    if not isinstance(block, ToolResult) or weigh(block) <= room:
        return block
    parts: list[Text | Image | Document] = []
    for part in block.content:
        if isinstance(part, Text) or text_of(part) or weigh(part) <= room // len(block.content):
            parts.append(part)
        else:
            parts.append(Text(f"[An attachment of {len(part.data):,} bytes was left out to save room.]"))
    result = msgspec.structs.replace(block, content=tuple(parts))
    length = sum(len(text_of(part)) for part in parts)
    return _clip_result(result, max(length * room // weigh(result), 10 * _SHORTEST_CLIP))


def _clip_result(result: ToolResult, limit: int) -> ToolResult:
    """Its texts, and its documents of plain text, count as one."""
    text = "\n".join(filter(None, map(text_of, result.content)))
    if len(text) <= limit:
        return result
    attachments = [part for part in result.content if not text_of(part)]
    return msgspec.structs.replace(result, content=(Text(clip(text, limit)), *attachments))


def clip(text: str, limit: int) -> str:
    """Leave out the middle. The note that says so counts towards the limit, so a second clip changes nothing."""
    note = "\n[{:,} characters were left out to save room.]\n"
    kept = max(limit - len(note.format(len(text))), 0)
    return text[: kept - kept // 2] + note.format(len(text) - kept) + text[len(text) - kept // 2 :]
