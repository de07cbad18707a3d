"""The states of one attempt at a tool call, and what the model is told when it does not finish.

`CALLS[state][event]` is the next state. An event that a row lacks cannot happen in that state, and raises.

- A tool's code runs only in `running`, and only `cleared` leads there: the guards have passed it, and that is saved.
- From `refused` the only way is the closing, so nothing lifts a refusal.
- A call's `Effect` never shrinks, so the model is never told less than may have happened.

A journal does not record `judge`, `start` or `return`. That is why a verdict can come straight after `queued`, and a
closing straight after `cleared`.
"""

from __future__ import annotations

from collections.abc import Mapping
from enum import IntEnum
from typing import Literal, TypeAlias, get_args

from hookbus import Status

CallState: TypeAlias = Literal[
    "queued",  # No subscriber has seen this attempt.
    "judging",  # Its hooks and guards are running.
    "asked",  # A guard waits for an answer.
    "recheck",  # Its hooks have run, and its guards have to judge it again.
    "cleared",  # The intent to run it is in the journal.
    "running",
    "suspended",  # Its tool was left, because it or its delegate asked a question.
    "lost",  # Its tool began, and nobody knows to what end.
    "returned",  # Its tool has ended, and the result is with the subscribers.
    "in_review",  # A guard of the result waits for an answer.
    # These have only their closing left.
    "refused",  # A subscriber cancelled it.
    "skipped",  # The run ended before it was reached. It gets a result and no events.
    "dropped",  # The run ended after its opening.
    "cut_off",  # The run ended while its tool ran.
    "withheld",  # The run ended while its result was in review.
    "ended",
]

# These can befall a call in any state. Where a row does not name one, it changes nothing.
OutsideEvent: TypeAlias = Literal[
    "crash",  # Its process dies, and another reads the journal.
    "resume",  # The invocation is resumed, with answers or without.
    "stop",  # The run must end, and what has begun may finish: `event.stop()`, a limit, a failure, a steer.
    "cancel",  # The run must end now: `Agent.cancel`, or the cancellation of its caller.
]

CallEvent: TypeAlias = (
    OutsideEvent
    | Literal["judge", "ask", "clear", "refuse", "drop"]  # Before its tool.
    | Literal["start", "turn_back", "suspend", "return", "abandon", "repeat"]  # In its tool.
    | Literal["review", "close"]  # After it.
)

_Row: TypeAlias = dict[CallEvent, CallState]

_CLOSING: _Row = {"review": "in_review", "close": "ended"}
_VERDICTS: _Row = {"ask": "asked", "clear": "cleared", "refuse": "refused", "drop": "dropped", **_CLOSING}
_DROPPED: _Row = {"stop": "dropped", "cancel": "dropped"}

# fmt: off
_ROWS: dict[CallState, _Row] = {
    "queued":    {**_VERDICTS, "judge": "judging", "stop": "skipped", "cancel": "skipped"},
    "judging":   {**_VERDICTS, **_DROPPED, "crash": "queued"},
    "asked":     {**_CLOSING, **_DROPPED, "resume": "recheck"},
    "recheck":   {**_VERDICTS, **_DROPPED},
    "cleared":   {**_CLOSING, **_DROPPED, "start": "running", "suspend": "suspended", "crash": "lost"},
    "running":   {"return": "returned", "suspend": "suspended", "turn_back": "cleared", "abandon": "lost",
                  "cancel": "cut_off", "crash": "lost"},
    "suspended": {**_CLOSING, **_DROPPED, "resume": "recheck"},
    "lost":      {**_VERDICTS, **_DROPPED, "repeat": "recheck"},
    "returned":  {**_CLOSING, **_DROPPED, "crash": "lost"},
    "in_review": {**_CLOSING, "stop": "withheld", "cancel": "withheld"},
    "refused":   {**_CLOSING},
    "skipped":   {"close": "ended", "crash": "queued"},
    "dropped":   {**_CLOSING, "drop": "dropped"},
    "cut_off":   {**_CLOSING, "crash": "lost"},
    "withheld":  {"close": "ended", "crash": "in_review"},
    "ended":     {},
}
# fmt: on

CALLS = {state: dict.fromkeys(get_args(OutsideEvent), state) | row for state, row in _ROWS.items()}


class Effect(IntEnum):
    """The most that a call's tool may have done, in this attempt or an earlier one."""

    NONE = 0
    RAN = 1
    PARTIAL = 2
    UNKNOWN = 3


# What a call is known to have done once it has been in this state.
EFFECTS: Mapping[CallState, Effect] = {
    "returned": Effect.RAN,
    "suspended": Effect.PARTIAL,
    "cut_off": Effect.PARTIAL,
    "lost": Effect.UNKNOWN,
}

# What an attempt that ended so leaves to its retry.
EFFECTS_OF_STATUS: Mapping[Status, Effect] = {
    "ok": Effect.RAN,
    "error": Effect.RAN,
    "timeout": Effect.RAN,
    "unknown": Effect.UNKNOWN,
}

WORDS: Mapping[Effect, str] = {
    Effect.NONE: "The call did not run.",
    Effect.RAN: "The call had run before that, and was not tried again.",
    Effect.PARTIAL: "The call was cut off part-way.",
    Effect.UNKNOWN: "It is unknown whether this call took effect. Check before you repeat it.",
}


def account(status: Status, why: str, effect: Effect, *, says_it_all: bool = False) -> tuple[Status, str]:
    """The status and the text of a call that does not get to finish.

    A refusal or a complaint about the input `says_it_all`, as long as the tool has done nothing.
    """
    if effect is Effect.UNKNOWN:
        status = "unknown"
    if effect is Effect.NONE and says_it_all:
        return status, why
    return status, f"{why} {WORDS[effect]}"


def withheld(status: Status, why: str, effect: Effect) -> str:
    """The text in place of a result that a subscriber has withheld. It must not read as if the call was refused."""
    effect = EFFECTS_OF_STATUS.get(status, effect)
    if effect is Effect.RAN:
        return f"The call ran, but its result was withheld. {why}"
    return account(status, why, effect, says_it_all=True)[1]
