"""The output guard: `BeforeResultEvent`, once before an invocation hands over its result."""

from __future__ import annotations

from contextlib import suppress
from functools import partial
from typing import Any

import anyio

from hookbus import BeforeResultEvent, TextDeltaEvent

from .. import journal as j
from .._tools.output import OutputType
from .output import read_output
from .run import GUARDS_ONLY, Run
from .setup import Task


async def conclude(run: Run, task: Task, *, may_pause: bool) -> None:
    """Have the answer judged. Raises `Suspend` if a guard asks.

    A run that has a cause to end cannot send its model back, and may be unable to pause. Then the answer is withheld.
    """
    frame, cause = run.frame, run.cause
    if run.has_concluded or frame.answer is not None or frame.started.direct:
        return
    if not frame.is_reviewed and not run.bus.subscribers(BeforeResultEvent):
        if frame.final_call and not cause:
            await _show(run, frame.text)
        return
    is_unseen = run.holds_text_back or frame.final_call
    text, hold = frame.text, None
    if frame.hold and isinstance(frame.hold.event, j.HeldAnswer):
        text, hold = frame.hold.event.text, frame.hold
    if not may_pause and (hold or (frame.is_reviewed and not run.reviewers)):
        text, hold = "", None  # Ending a run is no way round its review, even from a process that lacks the guard.
    stop_reason = cause.stop_reason if cause else frame.stop_reason
    read = partial(_parse, run, None if cause else task.output)
    event = run.event(BeforeResultEvent, text=text, output=read(text), stop_reason=stop_reason, _read_output=read)
    await run.publish_reply(event, hold)

    if event.interrupts and may_pause and not event.follow_up:
        raise run.hold(event, j.HeldAnswer(event.text, stop_reason))
    if event.cancel:
        run.halt_at(event)
    follow_up = () if run.cause else event.follow_up
    answer = "" if event.cancel or event.interrupts or event.follow_up else event.text
    if run.reviewers or frame.is_reviewed or follow_up or answer != frame.text:
        run.record(j.Concluded(frame.id, event.time, answer, follow_up))
    run.has_concluded = not follow_up
    if is_unseen and answer and not (run.cause and run.cause.raises):
        await _show(run, answer)


def _parse(run: Run, output: OutputType | None, text: str) -> Any:
    """The answer may span several replies. Unless it was rewritten, the output is in the last."""
    with suppress(ValueError):
        return read_output(run, output, run.frame.reply if text == run.frame.text else text) if output else None
    return None


async def _show(run: Run, answer: str) -> None:
    """The deltas that readers were not given. No hook gets them, since the answer must stay as it was judged."""
    with suppress(anyio.get_cancelled_exc_class()):  # The run's closing must go on, and a cancellation comes again.
        for text in (answer, ""):
            await run.publish(run.event(TextDeltaEvent, text=text, final=not text), GUARDS_ONLY)
