"""An AG-UI request as a command.

A client sends its whole thread with every run, and does not say what in it is new. The stored session is the history,
so that a client cannot make one up; of the thread, only the user's messages that the session has not had are taken.
To know those, the session's state keeps a digest of each that it has had.
"""

from __future__ import annotations

import hashlib
import itertools
from typing import Any, Literal

import msgspec

from hookbus import AgentEvent, BeforeInvocationEvent, Document, Image, PausedEvent, Text, observer

from ... import Agent
from ..._attachments import attachment
from ...stores import list_sessions
from ._audience import Audience, latest
from ._commands import Command, Refusal, UsersAnswers, decode

_SEEN = "ag_ui.seen"
_MOST_SEEN = 200

Message = dict[str, Any]  # As it came, since it may have to be sent back, and later versions add roles and parts.


class _Extras(msgspec.Struct):
    note: str | None = None
    input: dict[str, Any] | None = None


class _Resume(msgspec.Struct, rename="camel"):
    interrupt_id: str
    status: Literal["resolved", "cancelled"]
    payload: Any = None
    metadata: _Extras | None = None


class RunInput(Command, rename="camel", forbid_unknown_fields=False):
    """The fields of `RunAgentInput` that are used. An agent's tools and state are the server's."""

    thread_id: str
    run_id: str
    messages: list[Message] = msgspec.field(default_factory=list)
    resume: list[_Resume] | None = None

    async def carry_out(self, agent: Agent, by: str, audience: Audience) -> str:
        session = await latest(agent)
        # An entry for a question that is no longer open is passed over, or its client could never be rid of it.
        waiting = audience.questions(session)
        entries = [entry for entry in self.resume or () if entry.interrupt_id in waiting]
        new = self._unseen(session.state.get(_SEEN, ()))
        prompt = [block for message in new for block in map(_block, _parts(message)) if block]
        stop_reason = "interrupt" if waiting else "end_turn"
        if (
            prompt
            and all(entry.status == "cancelled" for entry in entries)
            and (waiting or (session.phase == "running" and await _crashed(agent)))
        ):
            await agent.cancel("The user went on without answering." if waiting else "The run had crashed.", by=by)
            return await self.carry_out(agent, by, audience)  # Another relay may have taken the messages meanwhile.
        if entries:
            stop_reason = await _answers(entries).carry_out(agent, by, audience)
            if agent.interrupts:  # The messages will come again, with the answer to this new question.
                return stop_reason
        if not prompt:
            return stop_reason

        def note(event: AgentEvent) -> None:
            event.state[_SEEN] = [*event.state.get(_SEEN, ()), *map(_digest, new)][-_MOST_SEEN:]

        # It is saved with the prompt. One that a guard refuses is noted too, or it would be refused for ever.
        noting = observer(note, on=BeforeInvocationEvent | PausedEvent, name="relay.ag_ui")
        return (await agent.invoke(prompt, by=by, hooks=[noting])).stop_reason

    def _unseen(self, seen: list[str]) -> list[Message]:
        """Those after the last one that was seen. In a thread that is all new to us, those after its last reply."""
        said = [message for message in reversed(self.messages) if message.get("role") in ("user", "assistant", "tool")]
        users = [message for message in said if message.get("role") == "user"]
        new = list(itertools.takewhile(lambda message: _digest(message) not in seen, users))
        if len(new) == len(users):
            new = list(itertools.takewhile(lambda message: message.get("role") == "user", said))
        return new[::-1]


def read(body: bytes, max_text_bytes: int) -> RunInput:
    request = decode(body, RunInput, "AG-UI's RunAgentInput")
    ids = [entry.interrupt_id for entry in request.resume or ()]
    if len(set(ids)) < len(ids):
        raise Refusal(400, "malformed", "Two resume entries answer the same question.")
    too_long = [each for each in request.messages if each.get("role") == "user" and len(_text(each)) > max_text_bytes]
    if too_long and too_long[-1] is request.messages[-1]:
        raise Refusal(413, "too_large", f"A message's text may have at most {max_text_bytes} bytes.")
    # The client keeps a message that was refused, and it must not cost the thread its later runs.
    request.messages = [each for each in request.messages if each not in too_long]
    return request


async def _crashed(agent: Agent) -> bool:
    """A run that another process is still working on has its lease."""
    store, id = agent._journal.store, agent.session_id
    return store is not None and any(
        [info.id == id and not info.leased async for info in list_sessions(store, "running", prefix=id)]
    )


def _parts(message: Message) -> list[Any]:
    content = message.get("content") or ""
    return content if isinstance(content, list) else [{"type": "text", "text": content}]


def _text(message: Message) -> bytes:
    return "".join(str(part.get("text", "")) for part in _parts(message) if isinstance(part, dict)).encode()


def _digest(message: Message) -> str:
    """A message that was edited is a new one, though some clients keep its id."""
    return hashlib.sha256(f"{message.get('id')!r}".encode() + _text(message)).hexdigest()[:16]


def _block(part: Any) -> Text | Image | Document | None:
    """The protocol forbids failing a run for a part that cannot be used. The model is told of it instead."""
    match part:
        case {"type": "text", "text": str(text)}:
            return Text(text) if text.strip() else None
        case {"source": {"type": "data", "value": str(value), "mimeType": str(media_type)}}:
            return attachment(value, media_type)
    return Text("[Left out: an attachment that is not inline data.]")


def _answers(entries: list[_Resume]) -> UsersAnswers:
    """A cancelled entry is the answer `false`."""
    extras = {entry.interrupt_id: entry.metadata for entry in entries if entry.metadata}
    return UsersAnswers(
        answers={entry.interrupt_id: entry.payload if entry.status == "resolved" else False for entry in entries},
        inputs={id: extra.input for id, extra in extras.items() if extra.input is not None},
        notes={id: extra.note for id, extra in extras.items() if extra.note is not None},
    )
