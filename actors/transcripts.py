"""Conversations to and from the JSON of OpenAI's and Anthropic's APIs. No SDK is needed."""

from __future__ import annotations

import json
from collections.abc import Iterable, Mapping
from typing import Any

import msgspec

from hookbus import Message, Thinking, ToolResult

from ._providers.blocks import without_nulls
from ._providers.claude.messages import encode_messages
from ._providers.logged import as_dict, read_message
from ._providers.openai import chat_request

__all__ = ["read", "to_anthropic", "to_openai"]

_NO_OUTPUT = ToolResult(()).content


def read(messages: Iterable[Any]) -> list[Message]:
    """Read a conversation in the form of Chat Completions, the Responses API or the Messages API.

    System messages are left out: give them to `Agent(system=...)`. The results of one reply's calls become one user
    message. Nothing is mended, so a call that has no result, or an id that is used twice, stays as it was logged.

    Args:
        messages: The API's list of messages, as dicts or as the SDK's objects.

    Raises:
        ValueError: A message has neither form. The error gives its place in the list.
    """
    if isinstance(messages, str | bytes | Mapping):
        raise TypeError(f"read takes a list of messages, as in body['messages'], not a {type(messages).__name__}.")
    conversation: list[Message] = []
    unanswered: list[str] = []
    in_items = False
    for place, logged in enumerate(messages):
        try:
            message = read_message(logged, f"call_{place}")
        except KeyError as error:
            raise ValueError(f"messages[{place}] cannot be read: it lacks {error}.") from None
        except (ValueError, TypeError, AttributeError) as error:
            raise ValueError(f"messages[{place}] cannot be read: {str(error).rstrip('.')}.") from None
        if message is None or not message.content:
            continue
        message = _with_call_ids(message, unanswered)
        # The Responses API spreads one reply over several items.
        after_item, in_items = in_items, "role" not in as_dict(logged) or type(message.content[-1]) is Thinking
        if conversation and _belong_together(conversation[-1], message, items=after_item or in_items):
            message = Message(message.role, conversation.pop().content + message.content)
        conversation.append(message)
        if message.role == "assistant":
            unanswered = [call.id for call in message.calls]
    return conversation


def _with_call_ids(message: Message, unanswered: list[str]) -> Message:
    """Older logs have no ids: there, a result answers the first call that has none yet."""
    match message.content:
        case [ToolResult(call_id="") as result] if unanswered:
            return Message.user(msgspec.structs.replace(result, call_id=unanswered.pop(0)))
    return message


def _belong_together(first: Message, second: Message, *, items: bool) -> bool:
    if first.role == second.role == "assistant":
        return items
    return type(first.content[-1]) is ToolResult and type(second.content[0]) is ToolResult


def to_openai(messages: Iterable[Message]) -> list[dict[str, Any]]:
    """Write a conversation as the `messages` of Chat Completions.

    That API has no place for a file in a result, which moves to a user message after it, nor for a failed call,
    whose text starts with "Error". Reasoning and server tools' blocks that belong to a provider are left out.
    """
    names: dict[str, str] = {}
    written = []
    for message in _checked(messages):
        if message.role == "user":
            written += [_tool_message(result, names) for result in message.results]
            written += chat_request.user_messages(message)
        else:
            names = {call.id: call.name for call in message.calls}
            calls = [chat_request.tool_call(call, call.id, call.name) for call in message.calls]
            written += chat_request.assistant_messages(message, calls)
    return _plain(written)


def _tool_message(result: ToolResult, names: Mapping[str, str]) -> dict[str, Any]:
    written = chat_request.tool_message(result, result.call_id)
    if result.content == _NO_OUTPUT and not result.is_error:
        written["content"] = ""
    return written | without_nulls({"name": names.get(result.call_id)})


def to_anthropic(messages: Iterable[Message]) -> list[dict[str, Any]]:
    """Write a conversation as the `messages` of the Messages API.

    A call id that the API would refuse, or that is used twice, is replaced. Other providers' reasoning is left out.
    """
    return _plain(encode_messages(_checked(messages), None))


def _checked(messages: Iterable[Message]) -> list[Message]:
    checked = list(messages)
    for message in checked:
        if not isinstance(message, Message):
            raise TypeError(f"Give Message objects, not a {type(message).__name__}. To convert JSON, use read() first.")
    return checked


def _plain(written: list[dict[str, Any]]) -> list[dict[str, Any]]:
    """A copy that the caller may change: the blocks' own containers are read-only."""
    return list(json.loads(json.dumps(written)))
