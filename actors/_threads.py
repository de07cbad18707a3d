"""Carry a context variable into the threads that code starts or submits to, and keep it out of a forked process.

Python gives a new thread, and a pool's job, no context variables. An agent that a tool invoked there would not know
that it is a delegate, and would run outside its root's guards. So the standard library's ways into a thread are
wrapped, as Sentry's SDK and OpenTelemetry wrap them. No other variable is touched.
"""

from __future__ import annotations

import functools
import os
import threading
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from contextvars import ContextVar
from multiprocessing.pool import ThreadPool
from typing import Any

_POOL_METHODS = ("apply_async", "map", "map_async", "starmap", "starmap_async", "imap", "imap_unordered")


def carry_into_threads(variable: ContextVar[Any]) -> None:
    """Call it once for a variable, whose default must be None."""

    def call_with(value: object, function: Callable[..., Any], /, *arguments: Any, **keywords: Any) -> Any:
        token = variable.set(value)
        try:
            return function(*arguments, **keywords)
        finally:
            variable.reset(token)

    def carried(function: Callable[..., Any]) -> Callable[..., Any]:
        return functools.partial(call_with, variable.get(), function)

    def start(thread: Any, /, *arguments: Any, **keywords: Any) -> None:
        # Our own threads serve every agent, and would keep the run that started them alive.
        if variable.get() is not None and not thread.name.startswith("hookbus"):
            thread.run = carried(thread.run)
        plain_start(thread, *arguments, **keywords)

    def submitting(method: Callable[..., Any]) -> Callable[..., Any]:
        @functools.wraps(method)
        def submit(pool: object, /, *arguments: Any, **keywords: Any) -> Any:
            if arguments:
                arguments = (carried(arguments[0]), *arguments[1:])
            elif "func" in keywords:
                keywords["func"] = carried(keywords["func"])
            # A worker that this starts will serve other callers too, so only the job gets the value.
            return call_with(None, method, pool, *arguments, **keywords)

        return submit

    plain_start = threading.Thread.start
    threading.Thread.start = functools.wraps(plain_start)(start)  # type: ignore[method-assign, assignment]
    ThreadPoolExecutor.submit = submitting(ThreadPoolExecutor.submit)  # type: ignore[method-assign]
    for name in _POOL_METHODS:
        setattr(ThreadPool, name, submitting(getattr(ThreadPool, name)))
    if hasattr(os, "register_at_fork"):  # Windows has no fork.
        os.register_at_fork(after_in_child=lambda: variable.set(None))
