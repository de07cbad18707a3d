"""What a client may ask of a session, and how it is told no."""

from __future__ import annotations

from typing import Annotated, Any

import msgspec

from hookbus import Document, Image

_EXAMPLES = '{"type": "prompt", "text": "..."}, {"type": "answers", "answers": {...}} or {"type": "cancel"}'


class Refusal(Exception):
    def __init__(self, status: int, code: str, message: str, id: str | None = None) -> None:
        self.status = status
        self.body = {"event": "Refused", "id": id, "code": code, "message": message}


class _Command(msgspec.Struct, kw_only=True, forbid_unknown_fields=True):
    id: Annotated[str, msgspec.Meta(max_length=128)] | None = None


class Prompt(_Command, tag="prompt"):
    text: str
    steer: bool = False


class PromptWithFiles(Prompt):
    """Only AG-UI's messages bring files."""

    files: tuple[Image | Document, ...] = ()


class Answers(_Command, tag="answers"):
    answers: dict[str, Any] = {}
    inputs: dict[str, dict[str, Any]] = {}
    notes: dict[str, str] = {}


class Cancel(_Command, tag="cancel"):
    keep_text: bool = False


Command = Prompt | Answers | Cancel


def parse(data: bytes) -> Command:
    try:
        command: Command = msgspec.json.decode(data.decode("utf-8-sig"), type=Command)
    except RecursionError:
        raise Refusal(400, "malformed", f"This is no command: it is nested too deeply. Send {_EXAMPLES}.") from None
    except ValueError as error:
        raise Refusal(400, "malformed", f"This is no command: {error}. Send {_EXAMPLES}.") from None
    if isinstance(command, Prompt) and not command.text.strip():
        raise Refusal(400, "malformed", "The prompt is empty.", command.id)
    if isinstance(command, Answers):
        for field, extras in (("inputs", command.inputs), ("notes", command.notes)):
            if extras.keys() - command.answers.keys():
                raise Refusal(400, "malformed", f"Each key of {field} needs an answer with the same key.", command.id)
    return command
