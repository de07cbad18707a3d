"""`Flow`.

It follows a conversation's calls as they end, and labels the conversation by their tools (`_labels.py`). A call is
judged by the labels that the model had before it when it chose that call, and then by `unless` (`_sources.py`).

A conversation may also go on where the policy is not listed: before an import, in another process, with another agent.
So when an invocation begins or may have changed hands, the policy reads the history from its bookmark on. To read a
result twice does no harm, which spares it a note of each call that it has heard.
"""

from __future__ import annotations

import math
from collections.abc import Mapping, Sequence

from hookbus import (
    AfterInvocationEvent,
    AfterToolCallEvent,
    AgentEvent,
    BeforeImportEvent,
    BeforeInvocationEvent,
    BeforeModelCallEvent,
    BeforeToolCallEvent,
    Reason,
    Subscriber,
    ToolResult,
    ToolSpec,
    ToolUse,
    guard,
    hook,
    observer,
)

from .._json_schema import fixed_words
from . import _options as check
from ._labels import PRIVATE, UNTRUSTED, Invocation, Labels
from ._policy import LATE, Policy, Subscribers, digest, has_succeeded, owners
from ._sources import Sources, Unless

# Each option has an effect only beside one of these sets of others.
_NEEDS = {
    "acts": [{UNTRUSTED}],
    "sends": [{UNTRUSTED, PRIVATE}],
    UNTRUSTED: [{"acts"}, {"sends"}],
    PRIVATE: [{"sends"}],
    "unless": [{"acts"}],
}


class Flow(Policy):
    """A defence against prompt injection that does not depend on spotting one.

    A conversation takes on a label when a result of an `untrusted` or a `private` tool enters it, and keeps that label
    for good. The first four arguments take names or globs.

    Args:
        untrusted: The tools whose results a stranger may have written.
        private: The tools whose results must not reach a stranger.
        acts: Refused, with `untrusted_context`, if the model chose the call with an untrusted result before it.
        sends: Refused, with `private_context`, if it had both an untrusted and a private result before it.
        unless: By tool and parameter, where an act's values may come from: a `From`, a function of the value, `ANY`,
            or a list of them. An act runs if each of its values came from there or from the user's own prompts.
        ask: Ask a reviewer, and refuse only if they say no.
    """

    def __init__(
        self,
        *,
        untrusted: check.Globs = (),
        private: check.Globs = (),
        acts: check.Globs = (),
        sends: check.Globs = (),
        unless: Unless | None = None,
        ask: bool = False,
        name: str | None = None,
    ) -> None:
        self._unless = Sources({} if unless is None else unless)
        given = {UNTRUSTED: untrusted, PRIVATE: private, "acts": acts, "sends": sends, "unless": self._unless.entries}
        self._tools = {option: check.globs(option, value, empty=True) for option, value in given.items()}
        if not any(self._tools.values()):
            raise TypeError("Name some tools, as in Flow(untrusted='fetch_*', acts='delete_*').")
        self._ask = check.flag("ask", ask)
        # A policy that looks for other things has not followed the conversation, and must read its history.
        self._follower = digest([self._tools[UNTRUSTED], self._tools[PRIVATE], sorted(self._unless.memories)])[:8]
        super().__init__(name, **{option: value or None for option, value in self._tools.items()}, ask=ask)

    def __iter__(self) -> Subscribers:
        # First of all, before a hook trims the history or shows it to another agent.
        yield hook(self._prompt, name=self.name, priority=math.inf, _check=self._check, _writes_no_slot=True)
        if self._unless.entries:  # Last of all, since a prompt that is refused must leave no trace.
            yield guard(self._note_prompt, name=self.name, priority=-math.inf)
        yield hook(self._import, name=self.name, priority=math.inf)
        yield hook(self._request, name=self.name, priority=math.inf)
        trusted = [tool for source in self._unless.memories.values() for tool in source.tools]
        if read := (*self._tools[UNTRUSTED], *self._tools[PRIVATE], *trusted):
            yield observer(self._open, name=self.name, required=True, priority=math.inf, tools=read)
        if judged := self._tools["acts"] + self._tools["sends"] + self._tools["unless"]:
            # Late, so that nobody is asked about a call that another guard refuses.
            yield guard(self._judge, name=self.name, priority=LATE, tools=judged, _shares_questions=True)
        yield observer(self._close, name=self.name, required=True, priority=math.inf)
        yield observer(self._end, name=self.name, priority=math.inf)

    def _check(self, specs: Mapping[str, ToolSpec], subscribers: Sequence[Subscriber]) -> None:
        """Refuse, when the agent starts, what could never take effect. Flows read each other's labels."""
        self._unless.check(specs, self._tools["acts"])
        named = {option for flow in owners(subscribers, Flow) for option, tools in flow._tools.items() if tools}
        for option, choices in _NEEDS.items():
            if self._tools[option] and not any(choice <= named for choice in choices):
                missing = " and ".join(f"{other}=" for other in sorted(choices[0] - named))
                raise ValueError(f"{self.name}: {option}= has no effect without {missing}. Name those tools too.")

    def _labels_of(self, tool: str, call_id: str) -> Labels:
        return {label: [tool, call_id] for label in (UNTRUSTED, PRIVATE) if check.matches(tool, self._tools[label])}

    def _labels_in(self, results: list[tuple[ToolUse, ToolResult]]) -> Labels:
        """A history does not say which errors came from a tool, so every result counts."""
        return {k: v for call, _ in reversed(results) for k, v in self._labels_of(call.name, call.id).items()}

    def _import(self, event: BeforeImportEvent) -> None:
        invocation = Invocation(event)
        is_a_copy = event.depth and event.source  # Of its caller's history, most of whose labels it has already.
        bookmark = Invocation(event, event.parent_id if is_a_copy else None).bookmark(self._follower)
        invocation.add(self._labels_in(bookmark.unread(event.messages)))
        if is_a_copy:
            invocation.bookmark(self._follower).unread(event.messages, move=True)

    def _prompt(self, event: BeforeInvocationEvent) -> None:
        if origin := event.origin:
            sender = Invocation(origin)
            unseen = self._labels_in(sender.bookmark(self._follower).unread(origin.history))
            Invocation(event).add({**unseen, **sender.everything()})
            self._unless.learn_from(origin, event)
        elif self._unless.entries and not event.depth and event.sender is None:  # No model wrote it.
            self._notes(event.invocation_state)[event.invocation_id] = "said"

    def _note_prompt(self, event: BeforeInvocationEvent) -> None:
        """Only once: after a pause the guards run again, but what the hooks wrote can no longer be told apart."""
        if self._notes(event.invocation_state).pop(event.invocation_id, None) and not event.cancel:
            self._unless.note_prompt(event)

    def _request(self, event: BeforeModelCallEvent) -> None:
        invocation = Invocation(event)
        if not invocation.is_current.get(self._follower):
            self._catch_up(event, invocation, move=True)
            invocation.is_current[self._follower] = True
        invocation.show_to_model()
        if event.depth and event.output_schema and (words := fixed_words(event.output_schema)) is not None:
            invocation.quarantine(words)

    def _catch_up(self, event: AgentEvent, invocation: Invocation, *, move: bool) -> None:
        """Read the results that may have come while this policy was not listed."""
        results = invocation.bookmark(self._follower).unread(event.history, move=move)
        invocation.add(self._labels_in(results))
        for call, result in results:
            # OpenAI's form has no mark for a failure, and this is what frameworks write.
            if not result.is_error and not result.text.startswith("Error"):
                self._unless.note_result(event, call.name, call.input, result)

    def _open(self, event: BeforeToolCallEvent) -> None:
        Invocation(event).open_call(event.call_id, self._labels_of(event.tool_name, event.call_id))

    def _judge(self, event: BeforeToolCallEvent) -> None:
        invocation = Invocation(event)
        if self._follower not in invocation.is_current and _is_the_models(event):  # It was listed during a pause.
            self._catch_up(event, invocation, move=False)
            invocation.show_to_model()
        labels = invocation.chosen
        if event.cancel or UNTRUSTED not in labels:
            return
        objection = self._unless.objection(event) if check.matches(event.tool_name, self._tools["acts"]) else None
        if objection is not None:
            self._refuse(event, "untrusted_context", {UNTRUSTED: labels[UNTRUSTED]}, objection)
        elif PRIVATE in labels and check.matches(event.tool_name, self._tools["sends"]):
            self._refuse(event, "private_context", {UNTRUSTED: labels[UNTRUSTED], PRIVATE: labels[PRIVATE]})

    def _refuse(self, event: BeforeToolCallEvent, code: str, labels: Labels, objection: str = "") -> None:
        event.cite(*(call_id for _, call_id in labels.values()))
        held = " and ".join(f"{label} content from {tool} ({call_id})" for label, (tool, call_id) in labels.items())
        question = f"Allow this call to {event.tool_name}? The model chose it after it had read {held}.{objection}"
        if not self._ask or not event.interrupt(code, reason=question):
            message = f"{event.tool_name} is refused, because this conversation holds {held}.{objection} Tell the user."
            event.cancel = Reason(code, message)

    def _close(self, event: AfterToolCallEvent) -> None:
        invocation = Invocation(event)
        labels = invocation.close_call(event.call_id, event.result)
        if event.status in ("cancelled", "invalid") or event.cancel:
            invocation.bookmark(self._follower).skipped.append(event.call_id)
        else:
            labels = {**labels, **self._labels_of(event.tool_name, event.call_id)}
        if self._unless.memories and has_succeeded(event):
            self._unless.note_result(event, event.tool_name, event.input, event.result)
        if labels and (event.depth or _is_the_models(event)):
            invocation.add(labels)
        may_hand_off = event._tool_origin and event._tool_origin.kind == "agent"
        if may_hand_off and self._follower in invocation.is_current:
            invocation.is_current[self._follower] = False

    def _end(self, event: AfterInvocationEvent) -> None:
        """A delegate that ends with no output leaves no quarantine, since its caller gets its words or its error."""
        if event.depth and event.error is None and event.result.output is not None:
            Invocation(event).answer(event.result.text)
        # A call that the run never reached has a result, but has had no event.
        refused = [call.call_id for call in event.result.tool_calls if call.status == "cancelled"]
        Invocation(event).bookmark(self._follower).skipped.extend(refused)


def _is_the_models(event: BeforeToolCallEvent | AfterToolCallEvent) -> bool:
    """No model chooses a call that a program makes with `call_tool`, nor reads its result."""
    return bool(event.history) and any(call.id == event.call_id for call in event.history[-1].calls)
