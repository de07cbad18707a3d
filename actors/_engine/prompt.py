"""`Prompt`: the message that an agent takes."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

from msgspec.structs import force_setattr

from hookbus import Request, Result

from .._journal import state as states
from .._tools.output import OutputType
from .._typing import Content
from .setup import as_message


class _Options(Request[Result], frozen=True, kw_only=True):
    invocation_state: Mapping[str, Any] | None = None
    context: Any = None
    output: Any = None


class Prompt(_Options, frozen=True):
    """A prompt as a message for an `Agent`. It takes what `Agent.invoke` takes under the same names.

    `await bus.ask(agent, prompt)` is `invoke`. `await bus.tell(agent, prompt)` queues an invocation of the agent's
    own, in its session and under its subscribers, wherever it is told from.
    """

    content: Content

    def __post_init__(self) -> None:
        # A mistake is raised to the teller, and what the teller changes later does not reach the agent.
        as_message(self.content)
        if isinstance(self.content, list):
            force_setattr(self, "content", tuple(self.content))
        if self.invocation_state is not None:
            force_setattr(self, "invocation_state", states.copied(self.invocation_state, "invocation_state"))
        if self.output is not None:
            OutputType(self.output)

    def __repr__(self) -> str:
        return f"Prompt({self.content!r})"  # The others may hold secrets, and a repr ends up in logs.

    def __rich_repr__(self) -> Any:
        return None  # Makes rich use the repr above.
