"""Turn any list of messages into a conversation that the API accepts."""

from __future__ import annotations

from collections.abc import Iterable

from ._messages import Block, Message, ToolResult, ToolUse


def mend(messages: Iterable[Message]) -> list[Message]:
    """Give each call exactly one result, straight after it; drop what is empty or orphaned; start with the user."""
    mended: list[Message] = []
    seen: set[str] = set()
    awaited: list[str] = []
    for message in messages:
        if not isinstance(message, Message):
            raise TypeError(f"A history holds Message objects, not {type(message).__name__}. Use Message.user(text).")
        if message.role == "user":
            content = _with_results(message.content, awaited)
            awaited = []
        else:
            if awaited:
                mended.append(Message("user", _with_results((), awaited)))
            content = tuple(block for block in message.content if _is_new(block, seen))
            awaited = [block.id for block in content if type(block) is ToolUse]
        if content:
            mended.append(message if content == message.content else Message(message.role, content))
    if awaited:
        mended.append(Message("user", _with_results((), awaited)))
    if mended and mended[0].role != "user":
        mended.insert(0, Message.user("[Earlier messages were left out.]"))
    return mended


def _is_new(block: Block, seen: set[str]) -> bool:
    if type(block) is ToolUse:
        if block.id in seen:
            return False
        seen.add(block.id)
    return True


def _with_results(content: tuple[Block, ...], awaited: list[str]) -> tuple[Block, ...]:
    given = {block.call_id: block for block in content if type(block) is ToolResult}
    results = [given.get(call) or ToolResult.of("[This result was left out.]", call_id=call) for call in awaited]
    return (*results, *(block for block in content if type(block) is not ToolResult))
