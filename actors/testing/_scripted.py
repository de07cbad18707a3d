"""A model that plays a script."""

from __future__ import annotations

import itertools
import os
from collections.abc import Awaitable, Callable, Iterable
from typing import Any

import anyio
import msgspec

from hookbus import Message, Text, Thinking, ToolUse, Usage
from hookbus.lowlevel import whole

from ..model import Model, ModelError, ModelReply, ModelRequest, _ignore

# Ids differ between processes too, since a resumed session holds an earlier process's calls.
_ids = map(f"call_{os.urandom(4).hex()}_{{}}".format, itertools.count(1))


class _Turn(msgspec.Struct, frozen=True):
    play: Callable[[ModelRequest], Awaitable[ModelReply]]


def call(tool_name: str, /, **input: Any) -> ToolUse:
    """A tool call in a script. It gets a fresh id each time it is played."""
    return ToolUse("", tool_name, input)


def turn(
    text: str | None = None,
    *,
    calls: Iterable[ToolUse] = (),
    usage: Usage | None = None,
    chunks: Iterable[str] | None = None,
    error: Exception | None = None,
    stop_reason: str | None = None,
    delay: float = 0.0,
    thinking: str | Iterable[str] = (),
    input_chunk: int | None = None,
) -> _Turn:
    """A reply in full. It streams its thinking, its text and its calls' input, then raises `error` if there is one.

    Args:
        text: What the model says.
        calls: Its calls, each written `call("tool_name", key=value)`.
        usage: What the reply counts as having cost.
        chunks: The text in the pieces in which it is streamed.
        error: Raised in place of the reply.
        stop_reason: By default `tool_use` if there are calls, and otherwise `end_turn`.
        delay: The seconds before the first piece.
        thinking: The model's reasoning: a text, or its pieces.
        input_chunk: Stream each call's input as JSON, this many characters at a time.
    """
    if input_chunk is not None:
        whole("input_chunk", input_chunk, 1)
    thoughts = tuple(filter(None, [thinking] if isinstance(thinking, str) else thinking))
    pieces = tuple(chunks) if chunks is not None else (text,) if text else ()
    if text is not None and text != "".join(pieces):
        raise ValueError("The chunks do not add up to the text. Give only one of the two.")
    if not isinstance(usage, Usage | None) or not isinstance(error, Exception | None):
        raise TypeError("usage takes Usage(input_tokens=..., output_tokens=...), and error an exception object.")
    uses = tuple(calls)
    if not all(isinstance(use, ToolUse) for use in uses):
        raise TypeError("A script's calls are written call('tool_name', key=value).")

    async def play(request: ModelRequest) -> ModelReply:
        if delay:
            await anyio.sleep(delay)
        made = [ToolUse(use.id or next(_ids), use.name, use.input, None, use.problem) for use in uses]
        for thought in thoughts:
            await request.on_thinking(thought)
        for piece in pieces:
            await request.on_text(piece)
        if input_chunk:
            await _stream_inputs(request, made, input_chunk)
        if error is not None:
            raise error
        reasoning = [Thinking({"type": "thinking", "thinking": "".join(thoughts)})] if thoughts else []
        message = Message.assistant(*reasoning, Text("".join(pieces)), *made)
        return ModelReply(message, stop_reason or ("tool_use" if made else "end_turn"), usage or Usage())

    return _Turn(play)


def _as_turn(step: object) -> _Turn:
    if isinstance(step, _Turn):
        return step
    if isinstance(step, str):
        return turn(step)
    if isinstance(step, ToolUse | list | tuple):
        return turn(calls=[step] if isinstance(step, ToolUse) else step)
    raise TypeError(f"A script holds texts, call(...), lists of calls, turn(...) and functions, not {step!r}.")


def _checked(step: object) -> object:
    return step if callable(step) else _as_turn(step)


class ScriptedModel(Model):
    """Plays its turns in order, and keeps the `requests` that it received.

    A function among the turns gets the request and returns a turn. A function in place of the list plays every turn,
    which suits a model that many agents or processes share.
    """

    def __init__(self, turns: Iterable[object] | Callable[[ModelRequest], object], *, id: str = "scripted") -> None:
        if isinstance(turns, str):
            raise TypeError("ScriptedModel takes a list of turns, as in ScriptedModel(['Hello.']).")
        self.id = id
        self.requests: list[ModelRequest] = []
        steps: Iterable[Any] = itertools.repeat(turns) if callable(turns) else list(map(_checked, turns))
        self._steps = iter(steps)

    async def respond(self, request: ModelRequest) -> ModelReply:
        # Without its callbacks, which would keep the whole run alive.
        self.requests.append(
            ModelRequest(request.messages, request.system, request.tools, _ignore, output_schema=request.output_schema)
        )
        step = next(self._steps, None)
        if step is None:
            raise ModelError(f"The script has no turn {len(self.requests)}. Add one.", code="script_ended")
        played: _Turn = _as_turn(step(request)) if callable(step) else step
        return await played.play(request)


async def _stream_inputs(request: ModelRequest, calls: list[ToolUse], size: int) -> None:
    for use in calls:
        written = msgspec.json.encode(use.input).decode()
        for start in range(0, len(written), size):
            await request.on_tool_input(use.id, use.name, written[start : start + size])
