"""What an agent was built with, and what it is asked to do."""

from __future__ import annotations

import os
from typing import Any, TypeVar

import msgspec

from hookbus import (
    Actor,
    AgentEvent,
    Bus,
    Document,
    Image,
    InvocationCancelled,
    Message,
    ReasonEvent,
    Result,
    Text,
    ToolUse,
    now,
)

from .._journal.writer import Journal
from .._tools.output import OutputType
from .._tools.toolbox import Toolbox
from .._typing import Content, System
from ..journal import Sender
from ..model import Model

E = TypeVar("E", bound=AgentEvent)


class Setup(msgspec.Struct):
    agent: Actor
    name: str
    bus: Bus  # The agent's own, on which its tools run.
    model: Model
    system: System
    toolbox: Toolbox
    messages: tuple[Message, ...]
    of_a_session: tuple[str, ...]  # The options that it was given, and that only a session of its own can honour.
    max_turns: int
    max_retries: int
    max_follow_ups: int
    max_depth: int
    max_hops: int
    max_parallel: int
    is_running: bool = False
    being_told: set[str] = set()  # The ids of stored prompts whose `tell` has yet to queue them.
    guests: list[Bus] | None = None  # From its start to its stop. They keep its handoffs' agents running.

    def within(self, parent: Setup) -> Setup:
        """This setup as a delegate's, which cannot loosen its parent's limits."""
        return msgspec.structs.replace(
            self,
            max_turns=min(self.max_turns, parent.max_turns),
            max_retries=min(self.max_retries, parent.max_retries),
            max_follow_ups=min(self.max_follow_ups, parent.max_follow_ups),
            max_depth=min(self.max_depth, parent.max_depth),
            max_parallel=min(self.max_parallel, parent.max_parallel),
        )

    def require_no_session(self, *, handoff: bool = False) -> None:
        own = (*self.of_a_session, "messages=") if handoff and self.messages else self.of_a_session
        if own:
            raise TypeError(
                f"{self.name!r} has its own {' and '.join(own)}, but as a tool, or inside a tool or a "
                "hook, it works in its caller's session and state. Give them to the outermost agent. To let it "
                "work in a session of its own, spawn it and use bus.tell(agent, Prompt(...))."
            )


class Task(msgspec.Struct, frozen=True):
    """A prompt or a direct call. A resume has neither."""

    content: Message | ToolUse | None = None
    output: OutputType | None = None
    by: str | None = None
    origin: AgentEvent | None = None  # An event of the run that told it.
    sender: Sender | None = None
    told: str | None = None  # The id of its copy in the store.
    shares_history: bool = False  # As a delegate, it starts from its caller's history.


def session_event(kind: type[E], setup: Setup, journal: Journal, **fields: Any) -> E:
    """An event that belongs to no invocation."""
    if journal.session._unseen is None:
        fields["history"] = journal.session.messages
    return kind(
        agent=setup.name,
        session_id=journal.session_id,
        state=journal.state,
        seq=next(journal.counter),
        time=now(),
        _store=journal.store,
        _counter=journal.counter,
        **fields,
    )


def raise_if_refused(event: AgentEvent) -> None:
    """There is no run to end, so whoever starts the agent gets the exception."""
    if reason := event.stopped or event.cancel:
        result: Result = Result(stop_reason="cancelled", reason=reason, decisions=event.decisions)
        raise InvocationCancelled(reason, result) from event.cancel_cause


async def screen(bus: Bus, setup: Setup, journal: Journal, code: str, text: str) -> str:
    """`Run.screen`, for a text that is stored outside any run."""
    if not text.strip() or not bus.subscribers(ReasonEvent):
        return text
    return (await bus.publish(session_event(ReasonEvent, setup, journal, code=code, text=text))).text


def new_id() -> str:
    return os.urandom(12).hex()


def as_message(prompt: Content) -> Message:
    parts = [prompt] if isinstance(prompt, str) else prompt
    if not isinstance(parts, list | tuple) or not all(isinstance(p, str | Text | Image | Document) for p in parts):
        raise TypeError("A prompt is a text, or a list of texts, Images and Documents.")
    message = Message.user(*parts)
    if not message.content:
        raise ValueError("The prompt is empty. Give the model something to do.")
    return message
