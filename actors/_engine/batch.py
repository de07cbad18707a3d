"""The calls of one reply: in the model's order, and neighbours marked `parallel` together."""

from __future__ import annotations

import itertools

import anyio

from hookbus import ToolUse
from hookbus.lowlevel import Flag, defer_ctrl_c

from .calls import run_call
from .run import Run, Suspend


async def run_batch(run: Run) -> None:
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
    places = anyio.Semaphore(run.setup.max_parallel, fast_acquire=True)
    raised: list[BaseException] = []

    @defer_ctrl_c
    async def one(call_id: str, judged: Flag) -> None:
        try:
            await run_call(run, call_id, judged)
        except (Exception, Suspend) as error:  # Neither may cut a neighbour short.
            raised.append(error)
        finally:
            judged.set()
            places.release()

    async with anyio.create_task_group() as tasks:
        for call_id in ids:
            await places.acquire()
            judged = Flag()
            tasks.start_soon(one, call_id, judged)
            await judged.wait()
    if raised:
        raise min(raised, key=lambda error: isinstance(error, Suspend))  # A failure goes before a pause.
