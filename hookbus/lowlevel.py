"""What `actors` needs from the runtime, and programs do not. It is in no guide, and may change in any release."""

from ._loop.cancellation import GRACE, as_failure, cancel_once, is_cancellation, native_scope, outlast, protected
from ._loop.core import (
    Flag,
    LoopLocal,
    Waiters,
    allow_ctrl_c,
    checkpoint,
    checkpoint_if_cancelled,
    current_task,
    current_time,
    defer_ctrl_c,
    in_loop,
    on_trio,
    shielded_checkpoint,
    spawn,
    threadsafe_caller,
)
from ._loop.threads import run_in_thread

__all__ = [
    "GRACE",
    "Flag",
    "LoopLocal",
    "Waiters",
    "allow_ctrl_c",
    "as_failure",
    "cancel_once",
    "checkpoint",
    "checkpoint_if_cancelled",
    "current_task",
    "current_time",
    "defer_ctrl_c",
    "in_loop",
    "is_cancellation",
    "native_scope",
    "on_trio",
    "outlast",
    "protected",
    "run_in_thread",
    "shielded_checkpoint",
    "spawn",
    "threadsafe_caller",
]
