"""The library's exceptions, and how to see through exception groups."""

from __future__ import annotations

import math
from typing import Literal, TypeAlias

from ._messages import Reason, Result

Code: TypeAlias = Literal["stopped", "dead", "max_hops"]  # Of a dead letter.


class HookbusError(Exception):
    """The base of this library's own exceptions."""


class ActorDied(HookbusError):
    """The actor has stopped, was never started, or has used up its restarts."""


class DeadlockError(HookbusError):
    """Waiting here would close a cycle of actors that wait for each other."""


class Undeliverable(HookbusError):
    """Raised by the handler of a told message, it makes that message a `DeadLetterEvent` with this `code`."""

    def __init__(self, code: Code, message: str) -> None:
        super().__init__(message)
        self.code: Code = code


class Postponed(BaseException):
    """Raised by the handler of a message that was told to a lane, it puts that message back at the head of the queue.

    Callers' turns go ahead of it. It is tried again after each of them, or else in `seconds`.
    """

    def __init__(self, seconds: float = math.inf) -> None:
        self.seconds = seconds


class InvocationCancelled(HookbusError):
    """A subscriber or `Agent.cancel` ended the run. `result` holds what it had done by then."""

    def __init__(self, reason: Reason, result: Result) -> None:
        super().__init__(reason, result)
        self.reason = reason
        self.result = result

    def __str__(self) -> str:
        return f"{self.reason.message} [{self.reason.code}]"

    def __repr__(self) -> str:
        return f"InvocationCancelled({self.reason!r})"


def unwrap_group(error: BaseException) -> BaseException:
    """Return the one exception that nurseries or task groups have wrapped, or the group if it holds several."""
    while isinstance(error, BaseExceptionGroup) and len(error.exceptions) == 1:
        error = error.exceptions[0]
    return error


def raise_all(failures: list[BaseException], message: str) -> None:
    if len(failures) == 1:
        raise failures[0]
    if failures:
        raise BaseExceptionGroup(message, failures)
