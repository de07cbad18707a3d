"""The states of a run: one invocation, the root's or a delegate's. `RUNS[state][event]` is the next state.

Every state is in the journal, so a crash changes none. A pause is no state of its own: it is a run in a state that
waits for an answer, or with a call that does. Once a run is `stopping`, only `ended` follows.
"""

from __future__ import annotations

from typing import Literal, TypeAlias, get_args

RunState: TypeAlias = Literal[
    "new",  # Its prompt has yet to pass the subscribers.
    "prompt_held",  # A guard has asked about the prompt.
    "ready",  # The model is to be called, or is being called.
    "request_held",  # A guard has asked about the request.
    "calling",  # The model's calls are open.
    "finished",  # It has an answer, unless a hook has a follow-up.
    "answer_held",  # A guard has asked about the answer.
    "stopping",  # Its ending is written, and what is open is being closed.
    "ended",
]

RunEvent: TypeAlias = Literal[
    "prompt",  # A prompt or a follow-up has entered the history.
    "hold",  # A guard has asked about what is next.
    "calls",  # The model has replied with calls.
    "go_on",  # A reply or a batch of calls has left the model more to do.
    "answer",  # A reply or a batch of calls has given the answer, or the subscribers have settled on it.
    "stop",
    "end",
]

_Row: TypeAlias = dict[RunEvent, RunState]

_ENDINGS: _Row = {"stop": "stopping", "end": "ended"}
_REPLIES: _Row = {"prompt": "ready", "calls": "calling", "go_on": "ready", "answer": "finished"}

# fmt: off
RUNS: dict[RunState, _Row] = {
    "new":          {**_ENDINGS, "hold": "prompt_held", "prompt": "ready"},
    "prompt_held":  {**_ENDINGS, "hold": "prompt_held", "prompt": "ready"},
    "ready":        {**_ENDINGS, "hold": "request_held", **_REPLIES},
    "request_held": {**_ENDINGS, "hold": "request_held", **_REPLIES},
    "calling":      {**_ENDINGS, "go_on": "ready", "answer": "finished"},
    "finished":     {**_ENDINGS, "hold": "answer_held", "answer": "finished", "prompt": "ready"},
    "answer_held":  {**_ENDINGS, "hold": "answer_held", "answer": "finished"},
    # What was under way when the run began to stop still arrives, such as a reply.
    "stopping":     {**dict.fromkeys(get_args(RunEvent), "stopping"), "end": "ended"},
    "ended":        {"stop": "ended"},
}
# fmt: on
