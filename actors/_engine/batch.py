"""The calls of one reply: in the model's order, and neighbours marked `parallel` together."""

from __future__ import annotations

import itertools

import anyio

from hookbus import ToolUse, unwrap_group
from hookbus.lowlevel import (
    Flag,
    defer_ctrl_c,
)

from .calls import run_call
from .run import Run, Suspend


async def run_batch(run: Run) -> None:
    if len(run.frame.calls) == 1:
        [call_id] = run.frame.calls
        await run_call(run, call_id)
        return

    def is_parallel(use: ToolUse) -> bool:
        return use.name in run.tools and run.tools[use.name].parallel

    waiting = [call.use for call in run.frame.calls.values() if call.state != "ended"]
    for parallel, neighbours in itertools.groupby(waiting, is_parallel):
        ids = [use.id for use in neighbours]
        if parallel and len(ids) > 1:
            await _run_together(run, ids)
        else:
            for call_id in ids:
                await run_call(run, call_id)


async def _run_together(run: Run, ids: list[str]) -> None:
    """Each call starts once the one before it has been judged, so that a limit counts them in the model's order."""
    failures: list[Exception] = []
    paused: list[str] = []

    @defer_ctrl_c
    async def one(call_id: str, judged: Flag) -> None:
        try:  # Neither a pause nor a failure may cut a neighbour short.
            await run_call(run, call_id, judged)
        except Suspend:
            paused.append(call_id)
        except Exception as failure:
            failures.append(failure)
        finally:
            judged.set()

    try:
        async with anyio.create_task_group() as nursery:
            for call_id in ids:
                nursery.start_soon(one, call_id, judged := Flag())
                await judged.wait()
    except BaseExceptionGroup as group:
        raise unwrap_group(group) from None
    if failures:
        raise failures[0]
    if paused:
        raise Suspend
