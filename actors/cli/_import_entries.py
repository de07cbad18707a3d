"""A logged conversation as the entries that a run of it would have written. No I/O."""

from __future__ import annotations

import hashlib
import json
import re
from collections import defaultdict, deque
from collections.abc import Iterator, Mapping, Sequence
from itertools import pairwise
from typing import Any

from msgspec.structs import replace

from hookbus import Block, Message, Status, ToolResult, ToolSpec, ToolUse, Usage

from .. import journal as j
from .. import transcripts
from .._journal.writer import check_session_id
from .._providers.blocks import CallIds

_NO_PROMPT = Message.user("[The assistant spoke first.]")
# OpenAI's form has no mark for a call that failed. This is what frameworks write.
_FAILED = re.compile(r"Error\b")


class LoggedConversation:
    """One conversation of a log. A record that holds none raises `ValueError`.

    Attributes:
        session: The id under which it is stored: the record's own, or else a digest of the conversation.
        orphans: How many results answer no call, and so are dropped.
    """

    def __init__(self, record: Any) -> None:
        if not isinstance(record, dict) or not isinstance(record.get("messages"), list):
            raise ValueError('it has no list of "messages". Write a conversation as {"messages": [...]}, or as a list')
        messages = transcripts.read(record["messages"])
        self._results: dict[str, ToolResult] = {}
        self.orphans = 0
        self._messages = [message for message in self._paired(messages) if message.content]
        if not self._messages:
            raise ValueError("it has no message of a user's or an assistant's")
        if self._messages[0].role == "assistant":
            self._messages.insert(0, _NO_PROMPT)
        self._tools = tuple(dict.fromkeys(call.name for message in messages for call in message.calls))
        model = record.get("model")
        self._model = model if isinstance(model, str) and model.isprintable() else "unknown"
        self._system = _system(record)
        written = json.dumps([record["messages"], record.get("system")], sort_keys=True)
        self._digest = hashlib.sha256(written.encode()).hexdigest()[:20]
        self.session = _session_id(record.get("id"), self._digest)

    def is_start_of(self, first: j.Entry) -> bool:
        """Whether a session with this first entry was imported from this very conversation."""
        return first.invocation == f"{self._digest}-1"

    def _paired(self, messages: Sequence[Message]) -> Iterator[Message]:
        """Take the results out, and give each call an id of its own: some servers repeat theirs."""
        waiting: defaultdict[str, deque[str]] = defaultdict(deque)
        ids = CallIds(".+")
        for message in messages:
            content: list[Block] = []
            for call in message.calls:
                waiting.pop(call.id, None)  # An earlier call with this id had no result.
            for block in message.content:
                if isinstance(block, ToolUse):
                    own = ids.of_call(block.id)
                    waiting[block.id].append(own)
                    content.append(replace(block, id=own))
                elif not isinstance(block, ToolResult):
                    content.append(block)
                elif waiting[block.call_id]:
                    own = waiting[block.call_id].popleft()
                    self._results[own] = replace(block, call_id=own)
                else:
                    self.orphans += 1
            yield Message(message.role, tuple(content))

    def entries(self, source: str, time: float) -> Iterator[j.Entry]:
        """Each message of the user's begins an invocation."""
        equipment = j.Equipment(self._model, self._system, tuple(map(ToolSpec, self._tools)))
        for number, (prompt, *replies) in enumerate(_invocations(self._messages), 1):
            invocation = f"{self._digest}-{number}"
            yield j.Started(invocation, time, "agent", self._tools, equipment=equipment if number == 1 else None)
            yield j.Prompted(invocation, time, prompt)
            for reply in replies:
                yield from self._reply(invocation, time, reply, is_last=reply is replies[-1])
            yield j.Ended(invocation, time, number, "end_turn")
        yield j.Copied("", time, source)

    def _reply(self, invocation: str, time: float, message: Message, *, is_last: bool) -> Iterator[j.Entry]:
        # A reply with no calls that is not the last is one from which the model went on with no prompt.
        stop_reason = "tool_use" if message.calls else "end_turn" if is_last else "pause_turn"
        yield j.Requested(invocation, time, self._model)
        yield j.Replied(invocation, time, self._model, stop_reason, Usage(), 0.0, message)
        for call in message.calls:
            if not call.problem:
                yield j.CallJudged(invocation, time, call.id, "run", call.input)
            lost = ToolResult.of("The log has no result for this call.", is_error=True, call_id=call.id)
            result = self._results.get(call.id)
            yield j.CallEnded(invocation, time, call.id, _status(call, result), result or lost)


def _status(call: ToolUse, result: ToolResult | None) -> Status:
    if call.problem:
        return "invalid"
    if result is None:
        return "unknown"
    return "error" if result.is_error or _FAILED.match(result.text) else "ok"


def _invocations(messages: Sequence[Message]) -> list[Sequence[Message]]:
    starts = [place for place, message in enumerate(messages) if message.role == "user"]
    return [messages[start:end] for start, end in pairwise([*starts, len(messages)])]


def _system(record: Mapping[str, Any]) -> str | None:
    logged = [each for each in record["messages"] if each.get("role") in ("system", "developer")]
    parts = [record.get("system"), *(each.get("content") for each in logged)]
    try:
        messages = transcripts.read({"role": "user", "content": part} for part in parts)
    except ValueError:
        raise ValueError("its system prompt is neither a text nor a list of texts") from None
    return "\n\n".join(message.text for message in messages) or None


def _session_id(given: object, digest: str) -> str:
    if given is None or given == "":
        return digest
    check_session_id(str(given) if type(given) is int else given, '"id"')
    return str(given)
