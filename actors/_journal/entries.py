"""The entries of a journal.

These structs are the stored format: a field is added with a default, and never renamed, removed or redefined.
Each holds only what has passed its hooks.
"""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any, Literal, TypeAlias

import msgspec

from hookbus import Decision, Interrupt, Message, Reason, Status, ToolResult, ToolSpec, Usage

Phase: TypeAlias = Literal["idle", "running", "paused"]
"""Whether a session has no open invocation, one under way or crashed, or one that waits for answers."""


class _Record(msgspec.Struct, frozen=True, tag=True, omit_defaults=True, repr_omit_defaults=True):
    pass


class _Entry(_Record, frozen=True):
    invocation: str
    time: float


class Equipment(_Record, frozen=True):
    """What an agent's requests start from, before any hook."""

    model: str
    system: str | None = None
    tools: tuple[ToolSpec, ...] = ()
    output_schema: Mapping[str, Any] | None = None


class Sender(_Record, frozen=True):
    """The run that told a prompt to its peer. `hops` counts the prompts in the chain that ends with this one."""

    agent: str
    session: str
    invocation: str
    hops: int = 1


class Told(_Record, frozen=True):
    """A prompt that waits beside the journal for its turn, and for an `agent` that has these `subscribers`."""

    id: str
    time: float
    agent: str
    subscribers: tuple[str, ...]
    message: Message
    invocation_state: Mapping[str, Any]
    sender: Sender | None = None


class Started(_Entry, frozen=True):
    """A delegate has a `parent`, the `call_id` that it serves, and a `key` by which that call finds it again.

    `direct` is the id and the tool of a `call_tool`. `subscribers` are those that a resume must bring back.
    `equipment` is None if it is what the last agent of this name had in this session. `by` is the prompt's author.
    `context` says that the run was given one, so that a resume must be too. `told` is the id of the `Told` prompt
    that it takes out of the store.
    """

    agent: str
    tools: tuple[str, ...] = ()
    subscribers: tuple[str, ...] = ()
    parent: str | None = None
    call_id: str | None = None
    key: str | None = None
    direct: tuple[str, str] | None = None
    equipment: Equipment | None = None
    by: str | None = None
    sender: Sender | None = None
    context: bool = False
    told: str | None = None


class Copied(_Entry, frozen=True):
    """A history from `source`, a session or a file, that this session's subscribers have yet to see.

    It belongs to no invocation. `messages` is None if the entries before it hold that history. `route` names the
    agents through which the conversation was handed on, and ends with the one that has it.
    """

    source: str
    messages: tuple[Message, ...] | None = None
    route: tuple[str, ...] = ()


class Imported(_Entry, frozen=True):
    """`BeforeImportEvent` has settled on the history of a delegate, or of the session if `invocation` is empty.

    `messages` is None where the hooks left a copied history alone.
    """

    messages: tuple[Message, ...] | None = None
    decisions: tuple[Decision, ...] = ()


class Prompted(_Entry, frozen=True):
    """A prompt, or a hook's follow-up, has entered the history."""

    message: Message
    follow_up: bool = False


class Replaced(_Entry, frozen=True):
    """The whole history from here on. It was `mended` if no hook changed it, but the provider had refused a part."""

    messages: tuple[Message, ...]
    mended: bool = False


class Requested(_Entry, frozen=True):
    """`BeforeModelCallEvent` has settled, or was cancelled. `hidden` is as in `Replied`.

    `equipment` is there if the agent's tools have changed since its last request. A request that was refused before
    any model had seen its prompt `takes_prompt_back` out of the history.
    """

    model: str
    hidden: tuple[str, ...] = ()
    equipment: Equipment | None = None
    takes_prompt_back: bool = False


class Replied(_Entry, frozen=True):
    """One attempt at a model call. `message` is None if it failed, was withheld or is to be retried.

    `hidden` names the tools that hooks took out of the request, and those that the message calls but it never had.
    `offered` are the tools that hooks put into the request, and that the message calls. `served_by` is the model that
    answered in its place.
    """

    model: str
    stop_reason: str
    usage: Usage
    duration: float
    message: Message | None = None
    retry: bool = False
    code: str | None = None
    hidden: tuple[str, ...] = ()
    follow_up: tuple[str, ...] = ()
    retryable: bool = False
    served_by: str | None = None
    offered: tuple[ToolSpec, ...] = ()


class Consulted(_Entry, frozen=True):
    """A model call by an agent that a subscriber invoked. Its text is not kept: it may quote what was then removed."""

    agent: str
    model: str
    usage: Usage
    duration: float


class CallJudged(_Entry, frozen=True):
    """`BeforeToolCallEvent` has settled. With the verdict `run`, this is the intent that is on disk before the tool.

    `proposed` is the model's input, validated, where that differs from `input`. `reason` goes with a refusal.
    """

    call_id: str
    verdict: Literal["run", "supplied", "cancelled"]
    input: Mapping[str, Any]
    proposed: Mapping[str, Any] | None = None
    reason: Reason | None = None


class Progressed(_Entry, frozen=True):
    """A tool's word on how far it has come. Only the first hundred of an attempt are kept."""

    call_id: str
    text: str


class CallSuspended(_Entry, frozen=True):
    """The tool was left because it or its delegate asked a question. It is entered again on resume."""

    call_id: str


class CallEnded(_Entry, frozen=True):
    """One attempt has ended. `note` is added to the result that the model reads.

    A `final` result is the invocation's answer. `handoff` names the agent that answers from here on, and `via` those
    that have handed the conversation on between the first agent and that one.
    """

    call_id: str
    status: Status
    result: ToolResult
    duration: float = 0.0
    retry: bool = False
    code: str | None = None
    note: str | None = None
    final: bool = False
    handoff: str | None = None
    via: tuple[str, ...] = ()


class HeldPrompt(_Record, frozen=True):
    """A prompt that has yet to enter the history."""

    message: Message


class HeldRequest(_Record, frozen=True):
    """`messages` is None if it is the history, and `tools` if they are those of the invocation's `Equipment`."""

    model: str
    system: str | None = None
    messages: tuple[Message, ...] | None = None
    tools: tuple[ToolSpec, ...] | None = None


class HeldCall(_Record, frozen=True):
    """A call that has yet to run. `schema` is for checking an edit, and `result` is one that a hook supplied."""

    input: Mapping[str, Any]
    schema: Mapping[str, Any]
    result: ToolResult | None = None


class HeldTool(_Record, frozen=True):
    """The tool itself has asked, and was left."""


class HeldResult(_Record, frozen=True):
    """A result that has yet to reach the model."""

    status: Status
    result: ToolResult
    duration: float = 0.0
    reason: Reason | None = None
    retry: bool = False
    retry_after: float = 0.0


class HeldAnswer(_Record, frozen=True):
    """An invocation's answer that has yet to reach its caller."""

    text: str
    stop_reason: str


class Held(_Entry, frozen=True):
    """An event waits for answers, with the values that its hooks left."""

    event: HeldPrompt | HeldRequest | HeldCall | HeldTool | HeldResult | HeldAnswer
    interrupts: tuple[Interrupt, ...]
    call_id: str | None = None


class Answered(_Entry, frozen=True):
    """The answer to the question with the id `interrupt`. `input` is its edit of the call."""

    interrupt: str
    value: Any
    call_id: str | None = None
    input: Mapping[str, Any] | None = None
    by: str | None = None
    note: str | None = None


class Decided(_Entry, frozen=True):
    """`consulted` marks decisions about an agent that a subscriber invoked, whose events are not kept."""

    decisions: tuple[Decision, ...]
    consulted: bool = False


class Change(msgspec.Struct, frozen=True, array_like=True):
    """One change to a state, at the keys and indexes in `path`."""

    op: Literal["set", "delete", "extend"]
    path: tuple[str | int, ...]
    value: Any = None


class StateChanged(_Entry, frozen=True):
    """Changes to `invocation_state`, or to the session's `state` if `invocation` is empty.

    `by_tool` marks those that were found as a tool returned, before the hooks of its closing.
    """

    changes: tuple[Change, ...]
    by_tool: bool = False


class Paused(_Entry, frozen=True):
    """The invocation waits for answers. `subscribers` are those that a resume must bring back.

    It is `reviewed` if a subscriber will judge its answer, so that no text may be shown before that.
    """

    seq: int
    subscribers: tuple[str, ...] = ()
    reviewed: bool = False


class Resumed(_Entry, frozen=True):
    """The invocation goes on with these `subscribers`, and without the `retired` ones. `context` is as in `Started`.

    `renamed` has the new name of each policy whose numbers have changed, by its old one.
    """

    subscribers: tuple[str, ...] = ()
    retired: tuple[str, ...] = ()
    by: str | None = None
    context: bool = False
    renamed: dict[str, str] = {}


class Stopping(_Entry, frozen=True):
    """The invocation will end so, once its open calls are closed. A crash from here on cannot lift that."""

    stop_reason: str
    reason: Reason | None = None
    by: str | None = None


class Concluded(_Entry, frozen=True):
    """`BeforeResultEvent` has settled on this text, which is empty if it was withheld, or sent the model back."""

    text: str
    follow_up: tuple[str, ...] = ()


class HandedOff(_Entry, frozen=True):
    """From here on this agent answers. `subscribers` are those that a resume must bring back."""

    agent: str
    subscribers: tuple[str, ...] = ()


class Ended(_Entry, frozen=True):
    """`reason` is there if the run was cancelled or failed. `by` is the person who cancelled or steered it."""

    seq: int
    stop_reason: str
    reason: Reason | None = None
    by: str | None = None


Entry: TypeAlias = (
    Started
    | Copied
    | Imported
    | Prompted
    | Replaced
    | Requested
    | Replied
    | Consulted
    | CallJudged
    | Progressed
    | CallSuspended
    | CallEnded
    | Held
    | Answered
    | Decided
    | StateChanged
    | Paused
    | Resumed
    | Stopping
    | Concluded
    | HandedOff
    | Ended
)
"""Any record of a journal."""
