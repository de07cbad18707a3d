"""What `os.fork` does to a store. The child has none of its parent's threads, and must use none of its connections."""

from __future__ import annotations

import os
import weakref
from collections.abc import Callable

_resets: weakref.WeakKeyDictionary[object, Callable[..., None]] = weakref.WeakKeyDictionary()


def reset_after_fork(owner: object, reset: Callable[..., None]) -> None:
    """Call `reset(owner)` now, and again in each forked child for as long as `owner` lives."""
    _resets[owner] = reset
    reset(owner)


def _reset_all() -> None:
    for owner, reset in list(_resets.items()):
        reset(owner)


def at_fork(**handlers: Callable[[], object]) -> None:
    if hasattr(os, "register_at_fork"):  # Windows has no fork.
        os.register_at_fork(**handlers)


at_fork(after_in_child=_reset_all)
