"""The one thing that a journal of format 1 says in another way than today's: that a call was refused.

Its `CallJudged` has no reason, so it reads as a call that was dropped because the run was ending. And if the process
died before that call's closing, the next one judged it again, which the table of a call's states does not allow.
"""

from __future__ import annotations

from collections.abc import Mapping

from hookbus import Reason

from . import entries as j
from .fold import Frame

_REFUSED = Reason("cancelled", "The call was refused.")


def prepare_for(entry: j.Entry, frames: Mapping[str, Frame]) -> None:
    """Bring a call to where today's engine would have had it, before an entry from a store is applied."""
    if not isinstance(entry, j.CallJudged | j.Held) or entry.call_id is None:
        return
    call = frames[entry.invocation].calls[entry.call_id]
    if call.state == "dropped":
        call.state = "recheck"
    if isinstance(entry, j.CallJudged) and entry.verdict == "cancelled" and not entry.reason:
        call.reason = _REFUSED
