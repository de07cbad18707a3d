"""The commands that people give through the console, from when they arrive until they have ended.

The relay carries a session's commands out one at a time. This module adds what people need who share a session:

- A prompt is in the queue until its run begins. If it never does, it stays with the reason until it is taken back.
- A command names the questions that its sender was looking at. It is refused at once if an earlier command has settled
  one of them or is about to, so of an answer and a Stop that cross only one takes effect.
- A refusal is worded for a person, and not for a programmer.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import anyio
import msgspec

from .. import AnswerError, SessionBusy, SessionError
from .._trace.tracer import Tracer
from .._trace.words import safe
from ..bridges.relay._commands import Cancel, Command, Prompt, Refusal
from ..bridges.relay._session import Order
from ..bridges.relay._sessions import Sessions
from ..journal import Store
from .activity import Activity

_USER = "console"  # Whose limit of open sessions the console's count against.


class Submission(msgspec.Struct, eq=False):
    session: str
    order: Order
    questions: Sequence[str]

    @property
    def is_open(self) -> bool:
        return not self.order.closed.is_set()

    @property
    def is_dropped(self) -> bool:
        """Whether it is a prompt that will never run. One that a guard has paused is unseen, but in the journal."""
        has_run = self.order.begun or self.order.closing.get("stop_reason") not in (None, "cancelled")
        return isinstance(self.order.command, Prompt) and not self.is_open and not has_run

    def problem(self) -> str | None:
        """Why the command failed, if it did."""
        error, is_prompt = self.order.error, isinstance(self.order.command, Prompt)
        if is_prompt and not self.is_dropped:  # The conversation shows how its run ended.
            return None
        if isinstance(error, AnswerError) and error.problem:
            what, where = error.problem
            return f"{where.lstrip('$.') or 'The answer'} does not fit: {what}. The question is still waiting."
        if isinstance(error, AnswerError | SessionBusy):
            return "Someone else has just acted on this session, or another program is still working on it."
        if isinstance(error, SessionError) and is_prompt:
            return "The run before it is paused or has crashed. Finish or stop that run first."
        if isinstance(error, SessionError):  # Its first sentence gives the cause, and the rest a programmer's fix.
            return f"{str(error).partition('. ')[0]}. Go on in the program that began the run, or stop it."
        if is_prompt and self.order.stopped_by:
            return f"{self.order.stopped_by.by} stopped the run before its turn came."
        return self.order.closing.get("message", "The run was stopped before its turn came." if is_prompt else None)


class CommandQueue:
    def __init__(self, store: Store, sessions: Sessions) -> None:
        self.store, self.activity, self._sessions = store, Activity(), sessions
        self._submitted: list[Submission] = []
        self._turn = anyio.Lock()  # No command may slip in between another's check and its submission.

    def queue(self, session: str) -> list[dict[str, Any]]:
        return [
            {
                "id": command.id,
                "by": submission.order.by,
                "text": command.text,
                "shown": safe(command.text),
                "state": "begun" if submission.order.begun else "steering" if command.steer else "waiting",
                "problem": submission.problem(),
            }
            for submission in self._prompts(session)
            if isinstance(command := submission.order.command, Prompt)
        ]

    async def submit(self, session: str, command: Command, by: str, questions: Sequence[str]) -> Submission:
        """Raises `Refusal`. A prompt that is sent twice under one id runs once."""
        await self._sessions.make_room(_USER)
        async with self._sessions.hold(session, _USER) as held, self._turn:
            for same in [each for each in self._prompts(session) if command.id and each.order.command.id == command.id]:
                if same.is_open:
                    return same
                self._submitted.remove(same)
            if questions and (rival := await self._rival(session, questions)):
                outcome = "The run was not stopped." if isinstance(command, Cancel) else "Yours was not used."
                raise Refusal(409, "too_late", f"Someone else {rival} first. {outcome}")
            self._submitted.append(Submission(session, held.submit(command, by), questions))
            self.activity.announce(session)
            return self._submitted[-1]

    async def take_back(self, session: str, prompt: str) -> None:
        """Raises `Refusal` if it is too late."""
        async with self._sessions.hold(session, _USER) as held:
            submission = next((each for each in self._prompts(session) if each.order.command.id == prompt), None)
            if submission is None or (submission.is_open and submission.order.taken.is_set()):
                raise Refusal(409, "too_late", "That prompt has reached the agent, or someone else has taken it back.")
            held.withdraw(submission.order)
            self._submitted.remove(submission)
            self.activity.announce(session)

    def _prompts(self, session: str) -> list[Submission]:
        self._submitted = [each for each in self._submitted if each.is_open or each.is_dropped]
        return [each for each in self._submitted if each.session == session and isinstance(each.order.command, Prompt)]

    async def _rival(self, session: str, questions: Sequence[str]) -> str | None:
        """What someone has done about one of these questions, here or in another process."""
        for submission in [each for each in self._submitted if each.session == session and each.is_open]:
            if isinstance(submission.order.command, Cancel):
                return "stopped the run"
            if set(submission.questions) & set(questions):
                return "answered"
        await (tracer := Tracer(self.store, session)).read()
        closed = set(questions) - tracer.waiting.keys()
        if any(step.answer is not None for step in tracer.steps() if step.interrupt in closed):
            return "answered"
        return "closed the question" if closed else None
