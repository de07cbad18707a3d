"""What `actors` needs from the runtime, and programs do not. It is in no guide, and may change in any release."""

from ._actors.actor import subscribers_of
from ._actors.lane import Lane
from ._actors.sending import on_detach
from ._around import AroundFailed
from ._bus import GuestBus
from ._errors import Postponed, Undeliverable, unwrap_group
from ._event import list_decision
from ._events import LIFECYCLE_EVENTS
from ._handlers import Maybe, value_of
from ._history import mend
from ._loop.cancellation import (
    GRACE,
    CancelScope,
    as_failure,
    cancel_once,
    is_cancellation,
    native_scope,
    outlast,
    protected,
)
from ._loop.core import (
    Flag,
    LoopLocal,
    StillClock,
    Waiters,
    allow_ctrl_c,
    checkpoint,
    checkpoint_if_cancelled,
    current_task,
    current_time,
    defer_ctrl_c,
    in_loop,
    on_trio,
    pass_time,
    shielded_checkpoint,
    spawn,
    still_clock,
    threadsafe_caller,
)
from ._loop.threads import Job, Loop, current_loop, run_in_thread
from ._messages import INTEGERS, MAX_DEPTH, Output, by_column, clean, freeze, json_default
from ._numbers import amount, whole
from ._questions import Questions, Unanswered
from ._reports import log_failure
from ._routes import matches
from ._subscribing import is_own, subscribe_methods

__all__ = [
    "GRACE",
    "INTEGERS",
    "LIFECYCLE_EVENTS",
    "MAX_DEPTH",
    "AroundFailed",
    "CancelScope",
    "Flag",
    "GuestBus",
    "Job",
    "Lane",
    "Loop",
    "LoopLocal",
    "Maybe",
    "Output",
    "Postponed",
    "Questions",
    "StillClock",
    "Unanswered",
    "Undeliverable",
    "Waiters",
    "allow_ctrl_c",
    "amount",
    "as_failure",
    "by_column",
    "cancel_once",
    "checkpoint",
    "checkpoint_if_cancelled",
    "clean",
    "current_loop",
    "current_task",
    "current_time",
    "defer_ctrl_c",
    "freeze",
    "in_loop",
    "is_cancellation",
    "is_own",
    "json_default",
    "list_decision",
    "log_failure",
    "matches",
    "mend",
    "native_scope",
    "on_detach",
    "on_trio",
    "outlast",
    "pass_time",
    "protected",
    "run_in_thread",
    "shielded_checkpoint",
    "spawn",
    "still_clock",
    "subscribe_methods",
    "subscribers_of",
    "threadsafe_caller",
    "unwrap_group",
    "value_of",
    "whole",
]
