"""What an agent raises, apart from `InvocationCancelled` and its model's own exceptions."""

from __future__ import annotations

from hookbus import HookbusError, Result


class SessionError(HookbusError):
    """The session is not in a state for this: it is paused, crashed, has nothing to resume, or lacks a guard."""

    _is_advice = True  # Its text is the library's own, so a log may show it.


class AnswerError(SessionError, ValueError):
    """An answer fits no pending question. None of the answers that came with it was used."""

    problem: tuple[str, str] | None = None
    """If a value does not fit its schema: what is wrong with it, and where, as in `$.amount`."""


class StateError(HookbusError, ValueError):
    """A value in `state` or `invocation_state` cannot be saved. The message names its key."""


class StoreError(HookbusError):
    """The store could not be read or written. What was committed before is intact."""

    _is_advice = True


class SessionBusy(StoreError):
    """Another owner holds the session's lease."""


class LeaseLost(StoreError):
    """Another owner has taken the session over, so this one can neither write nor start a tool."""


class OutcomeUnknown(HookbusError):
    """Raise it from a tool whose call may or may not have taken effect. The call ends as `unknown`."""


class InvocationPaused(HookbusError):
    """A guard asked about a direct call, which so has no result yet. Answer `result.interrupts` with `resume`."""

    def __init__(self, result: Result) -> None:
        super().__init__(result)
        self.result = result

    def __str__(self) -> str:
        return f"The call waits for answers to: {', '.join(question.id for question in self.result.interrupts)}."
