"""What a client may ask of a session, and how it is told no."""

from __future__ import annotations

from typing import Annotated, Any, TypeVar

import msgspec

from hookbus import Answer

from ... import Agent, AnswerError
from ._audience import Audience, latest

T = TypeVar("T")

_EXAMPLES = '{"type": "prompt", "text": "..."}, {"type": "answers", "answers": {...}} or {"type": "cancel"}'


class Refusal(Exception):
    def __init__(self, status: int, code: str, message: str, id: str | None = None) -> None:
        self.status = status
        self.body = {"event": "Refused", "id": id, "code": code, "message": message}


class Command(msgspec.Struct, kw_only=True, forbid_unknown_fields=True):
    id: Annotated[str, msgspec.Meta(max_length=128)] | None = None

    async def carry_out(self, agent: Agent, by: str, audience: Audience) -> str:
        """Return the stop reason."""
        raise NotImplementedError


class Prompt(Command, tag="prompt"):
    text: str
    steer: bool = False

    async def carry_out(self, agent: Agent, by: str, audience: Audience) -> str:
        return (await agent.invoke(self.text, by=by, steer=self.steer)).stop_reason


class Answers(Command, tag="answers"):
    answers: dict[str, Any] = {}
    inputs: dict[str, dict[str, Any]] = {}
    notes: dict[str, str] = {}

    async def carry_out(self, agent: Agent, by: str, audience: Audience) -> str:
        answers = {id: Answer(value, self.inputs.get(id), self.notes.get(id)) for id, value in self.answers.items()}
        return (await agent.resume(answers, by=by)).stop_reason


class UsersAnswers(Answers, tag="answers"):
    """Those of an end user. They may refuse any question, as they may cancel the run, but answer only their own."""

    async def carry_out(self, agent: Agent, by: str, audience: Audience) -> str:
        session = await latest(agent)
        own = [one.id for one in session.interrupts if audience.is_for_user(one.id, session, self.inputs.get(one.id))]
        for id, value in self.answers.items():
            if value is not False and id not in own:
                raise AnswerError(
                    f"No question with the id {id!r} is waiting for this user. One that is marked `review` waits for "
                    "a reviewer, and an edited input must be one that the user may answer for. To give it to the "
                    "user, pass Relay(..., may_answer=lambda user, question: ...)."
                )
        return await super().carry_out(agent, by, audience)


class Cancel(Command, tag="cancel"):
    keep_text: bool = False
    reason: str = ""

    async def carry_out(self, agent: Agent, by: str, audience: Audience) -> str:
        reason = [self.reason] if self.reason.strip() else []
        await agent.cancel(*reason, by=by, keep_text=self.keep_text)  # Also if it is paused, or in another process.
        return "cancelled"


def decode(data: bytes, kind: type[T], advice: str) -> T:
    try:
        return msgspec.json.decode(data.decode("utf-8-sig"), type=kind)
    except (ValueError, RecursionError) as error:
        cause = "it is nested too deeply" if isinstance(error, RecursionError) else error
        raise Refusal(400, "malformed", f"This cannot be read: {cause}. Send {advice}.") from None


def parse(data: bytes, answers: type[Answers] = Answers) -> Command:
    kinds: Any = Prompt | answers | Cancel
    command: Command = decode(data, kinds, _EXAMPLES)
    if isinstance(command, Prompt) and not command.text.strip():
        raise Refusal(400, "malformed", "The prompt is empty.", command.id)
    if isinstance(command, Answers) and {*command.inputs, *command.notes} - command.answers.keys():
        raise Refusal(400, "malformed", "Each key of inputs and notes needs an answer with the same key.", command.id)
    return command
