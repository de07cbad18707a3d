"""What every API's JSON needs from our blocks, and the marks by which one provider's blocks are kept from another."""

from __future__ import annotations

import hashlib
import json
import re
from collections import defaultdict, deque
from collections.abc import Iterable, Iterator, Mapping
from typing import Any, TypeAlias

from hookbus import Block, Message, Opaque, ToolResult, ToolSpec, ToolUse

from ..model import ModelRequest

Json: TypeAlias = dict[str, Any]

# The key in a block's `extra`, and the type of an `Opaque`, that hold what only an OpenAI server understands.
OPENAI = "openai"
# The parts of a prompt that have no block of ours, and so reach their own API as an `Opaque`.
CHAT_PARTS = ("image_url", "input_audio", "file")
RESPONSES_PARTS = ("input_image", "input_file")


class Traced(dict[str, Any]):
    """A block's JSON that remembers the block, so that a refusal which points into a request can be traced back."""

    def __init__(self, block: Block, fields: Mapping[str, Any]) -> None:
        super().__init__(fields)
        self.block = block


def all_blocks(messages: Iterable[Message]) -> Iterator[Block]:
    """Each block of a conversation, with those inside its results."""
    for message in messages:
        for block in message.content:
            yield block
            if type(block) is ToolResult:
                yield from block.content


def found_tools(request: ModelRequest) -> dict[str, list[ToolSpec]]:
    """The tools that were found by a call, by its id, as far as that call's result is in the request."""
    calls = {tool.found_by for tool in request.tools if tool.found_by}
    results = (result for message in request.messages if calls for result in message.results)
    answered = calls & {result.call_id for result in results if not result.is_error}
    return {call: [tool for tool in request.tools if tool.found_by == call] for call in answered}


def from_a_result(call_id: str) -> str:
    """What stands before a part of a result that has to travel outside it."""
    return f"[From the result of the tool call {call_id}, not from the user:]"


def without_nulls(fields: Mapping[str, Any]) -> Json:
    return {key: value for key, value in fields.items() if value is not None}


def digest(text: str) -> str:
    return hashlib.sha256(text.encode(errors="replace")).hexdigest()[:24]


class CallIds:
    """Gives each call of one request an id that the API takes, and the same id to its result."""

    def __init__(self, pattern: str) -> None:
        self._is_valid = re.compile(pattern).fullmatch
        self._taken: set[str] = set()
        self._unanswered: defaultdict[str, deque[str]] = defaultdict(deque)

    def of_call(self, call_id: str) -> str:
        sent = call_id
        while sent in self._taken or not self._is_valid(sent):
            # Every API takes nine characters. If they were random, the prompt cache would always miss.
            sent = digest(f"{sent} {len(self._taken)}")[:9]
        self._taken.add(sent)
        self._unanswered[call_id].append(sent)
        return sent

    def of_result(self, call_id: str) -> str:
        waiting = self._unanswered[call_id]
        return waiting.popleft() if waiting else call_id


def read_input(written: str, *, cut_off: bool = False) -> tuple[Any, str | None]:
    """A call's input from the JSON that the model wrote, and what is wrong with it, in words for the model."""
    if cut_off:
        return {}, "The call was cut off before its end. Send it again, with a shorter input."
    if written.strip() in ("", "null"):
        return {}, None
    try:
        input = json.loads(written)
        # Some models and gateways encode it twice.
        return json.loads(input) if isinstance(input, str) and input.lstrip().startswith("{") else input, None
    except ValueError as error:
        return {}, f"The input is not valid JSON: {error}."
    except RecursionError:
        return {}, "The input is nested too deeply. Flatten it."


def as_written(arguments: object) -> str:
    """OpenAI gives a call's input as a text of JSON. Some of its imitators give the object, or nothing."""
    if isinstance(arguments, str | None):
        return arguments or ""
    return json.dumps(arguments)


def read_call(call_id: str, name: str, written: str, extra: Json | None = None, *, cut_off: bool = False) -> ToolUse:
    input, problem = read_input(written, cut_off=cut_off)
    return ToolUse(call_id, name, input, extra, problem)


def image_link(block: Opaque) -> str | None:
    """The address of an image that is given by its URL, in the form of any of the three APIs."""
    match block.data:
        case {"type": "image", "source": {"url": str(url)}}:
            return url
        case {"type": "image_url", "image_url": {"url": str(url)}} | {"type": "input_image", "image_url": str(url)}:
            return url
    return None


def left_out(block: Opaque) -> str:
    """What stands in a prompt for a block that only another provider can read."""
    return f"[A block of the type {block.data.get('type')!r} was left out: this model cannot read it.]"
