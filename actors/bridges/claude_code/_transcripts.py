"""The file at `transcript_path`."""

from __future__ import annotations

import functools
import os
import shutil
import tempfile
import weakref
from typing import Any

import msgspec

from hookbus import (
    AfterModelCallEvent,
    AgentEvent,
    Block,
    SessionEndEvent,
    SessionStartEvent,
    Text,
    ToolResult,
    ToolUse,
    observer,
)


class Transcript:
    """A file that only its owner can read. It is made when first needed, and deleted with this object."""

    @functools.cached_property
    def path(self) -> str:
        folder = tempfile.mkdtemp(prefix="hookbus-")
        weakref.finalize(self, shutil.rmtree, folder, ignore_errors=True)
        return os.path.join(folder, "transcript.jsonl")


class Transcripts:
    """A session's file stays in one place until the session ends, since a script may note the path for a later one.

    Where that end would go unheard, as for a delegate or with `invoke(hooks=...)`, a file lasts for one event.
    """

    def __init__(self, name: str) -> None:
        self._open: dict[tuple[str, str], Transcript] = {}
        self.subscriber = observer(self._follow, name=name)

    def _follow(self, event: SessionStartEvent | SessionEndEvent) -> None:
        if isinstance(event, SessionStartEvent):
            self._open.setdefault((event.agent, event.session_id), Transcript())
        else:
            self._open.pop((event.agent, event.session_id), None)

    def write(self, event: AgentEvent) -> Transcript:
        """Save the conversation as it stands at this event. Hold the result for as long as the file is needed."""
        kept = None if event.depth else self._open.get((event.agent, event.session_id))
        transcript = kept or Transcript()
        # A script of a parallel call may be reading, and must not meet half a file.
        with tempfile.NamedTemporaryFile(dir=os.path.dirname(transcript.path), delete=False) as draft:
            draft.write(_lines(event))
        os.replace(draft.name, transcript.path)
        return transcript


def _lines(event: AgentEvent) -> bytes:
    """The conversation as JSON Lines, without thinking, images and documents."""
    reply = [event.message] if isinstance(event, AfterModelCallEvent) and event.message else []
    return msgspec.json.Encoder().encode_lines(
        {
            "type": message.role,
            "sessionId": event.session_id,
            "message": {"role": message.role, "content": list(filter(None, map(_block, message.content)))},
        }
        for message in (*event.history, *reply)
    )


def _block(block: Block) -> dict[str, Any] | None:
    match block:
        case Text():
            return {"type": "text", "text": block.text}
        case ToolUse():
            return {"type": "tool_use", "id": block.id, "name": block.name, "input": block.input}
        case ToolResult():
            outcome = {"content": block.text, "is_error": block.is_error}
            return {"type": "tool_result", "tool_use_id": block.call_id, **outcome}
    return None
