"""Where `Flow` keeps its labels, and how they pass between a conversation, its calls and their delegates.

Labels belong to a conversation and not to a policy, so every `Flow` reads and writes the same notes:

- in `state`: `labels`, those of the session's conversation.
- in `invocation_state`, by invocation: `chosen`, the labels that the model had before it when it last replied, and
  `calls`, the labels that its open calls bring. A delegate also has its own conversation's `labels`, and its place.
- beside a conversation's labels, each `Flow`'s bookmark.
"""

from __future__ import annotations

import json
from collections.abc import Mapping, Sequence
from typing import Any, TypeAlias

from hookbus import AgentEvent, Message, ToolResult, ToolUse

from ._policy import digest, notes

UNTRUSTED = "untrusted"
PRIVATE = "private"
NOTES = "Flow"

# Each label, with the tool and the id of the first call that brought it.
Labels: TypeAlias = Mapping[str, list[str]]

_NONE: Mapping[str, Any] = {}


class Bookmark:
    """How far one policy has read a conversation's history.

    It knows the latest batch by its first call, which outlasts a trim. It also knows the latest prompt by its place,
    which spares it a walk back through a long chat that has had no call. `skipped` has the calls since then whose
    results are the runtime's own words, which the history does not show.
    """

    def __init__(self, note: dict[str, Any]) -> None:
        self._note = note
        self.skipped: list[str] = note.setdefault("skipped", [])

    def unread(self, history: Sequence[Message], *, move: bool = False) -> list[tuple[ToolUse, ToolResult]]:
        """The results after the bookmark, in order, each with its call. With `move`, it then lies after them."""
        (length, prompt), known = self._note.get("prompt", (0, "")), self._note.get("batch")
        batches = []
        for place in range(len(history) - 1, -1, -1):
            calls = history[place].calls
            if (calls and calls[0].id == known) or (place + 1 == length and digest(history[place].text) == prompt):
                break
            if calls and place + 1 < len(history):
                batches.append((calls, history[place + 1]))
        unread = [
            (call, result)
            for calls, answer in reversed(batches)
            for call in calls
            if call.id not in self.skipped
            for result in answer.results
            if result.call_id == call.id
        ]
        if move:
            self._note.update(("batch", calls[0].id) for calls, _ in batches[:1])
            if history and not history[-1].results:
                self._note["prompt"] = [len(history), digest(history[-1].text)]
            self.skipped.clear()
        return unread


class Invocation:
    """The labels of the invocation that an event is about, or of another in the same run."""

    def __init__(self, event: AgentEvent, other_id: str | None = None) -> None:
        self._event, self._id = event, other_id or event.invocation_id
        self._record: dict[str, Any] = notes(event.invocation_state, NOTES).setdefault(self._id, {})
        if event.parent_id and not other_id and "parent" not in self._record:
            self._inherit(Invocation(event, event.parent_id), event.parent_call_id)

    def _inherit(self, parent: Invocation, call_id: str | None) -> None:
        """A tool can put in its delegate's prompt what it was given, what it read, and what other delegates said."""
        if call_id is None:  # A subscriber can put anything there.
            labels = parent.everything()
        else:
            labels = {**parent._brought(call_id), **parent.chosen}
            parent._record.setdefault("delegates", {}).setdefault(call_id, []).append(self._id)
        self._record.update(parent=parent._id, call=call_id, labels=dict(labels), chosen=dict(labels))

    @property
    def _conversation(self) -> dict[str, Any]:
        """Where its conversation's labels and bookmarks are."""
        return self._record if "parent" in self._record else notes(self._event.state, NOTES)

    def _brought(self, call_id: str, result: str | None = None) -> Labels:
        """What the result of an open call brings, by its own tool and by its delegates."""
        labels: dict[str, list[str]] = {}
        for delegate in self._record.get("delegates", _NONE).get(call_id, ()):
            labels.update(_passed_up(Invocation(self._event, delegate)._record, result))
        return {**labels, **self._record.get("calls", _NONE).get(call_id, _NONE)}

    def everything(self) -> Labels:
        """What the invocation's code may have read: its conversation, and the results that are on their way there."""
        labels: dict[str, list[str]] = {}
        for call_id in (*self._record.get("calls", ()), *self._record.get("delegates", ())):
            labels.update(self._brought(call_id))
        return {**labels, **self._conversation.get("labels", _NONE)}

    def bookmark(self, policy: str) -> Bookmark:
        return Bookmark(self._conversation.setdefault(f"read by {policy}", {}))

    @property
    def is_current(self) -> dict[str, bool]:
        """By policy, whether it has heard every call of this invocation since it last read the history."""
        by_policy: dict[str, bool] = self._record.setdefault("current", {})
        return by_policy

    @property
    def chosen(self) -> Labels:
        labels: Labels = self._record.get("chosen", _NONE)
        return labels

    def show_to_model(self) -> None:
        """From here on, the model's calls are chosen with all that is in the conversation."""
        labels = self._conversation.get("labels", _NONE)
        if len(labels) > len(self.chosen):
            self._record["chosen"] = dict(labels)

    def add(self, labels: Labels) -> None:
        known = self._conversation.get("labels", _NONE)
        if labels.keys() <= known.keys():
            return
        self._conversation["labels"] = {**labels, **known}
        if "parent" in self._record and self._record["call"] is None:
            # The subscriber that invoked it may put its answer in this very request.
            passed = {name: source for name, source in labels.items() if name == PRIVATE or "words" not in self._record}
            parent = Invocation(self._event, self._record["parent"])
            parent.add(passed)
            parent._record["chosen"] = {**passed, **parent.chosen}

    def open_call(self, call_id: str, labels: Labels) -> None:
        if not labels.keys() <= self.chosen.keys():
            self._record.setdefault("calls", {}).setdefault(call_id, {}).update(labels)

    def close_call(self, call_id: str, result: ToolResult) -> Labels:
        """Return what its delegates pass up."""
        self._record.get("calls", {}).pop(call_id, None)
        labels = self._brought(call_id, result.text)
        self._record.get("delegates", {}).pop(call_id, None)
        return labels

    def quarantine(self, words: frozenset[str]) -> None:
        """Note that this delegate's output can hold no text but these words."""
        self._record.setdefault("words", sorted(words))

    def answer(self, reply: str) -> None:
        """Note that this delegate has ended with its output, which was read from `reply`."""
        if "words" in self._record:
            self._record["stray"] = reply if _says_more(reply, self._record["words"]) else ""


def _passed_up(delegate: Mapping[str, Any], result: str | None) -> Labels:
    labels: Labels = delegate["labels"]
    stray = delegate.get("stray")
    # The model may have written more than its output, and the tool may have returned that.
    if stray is None or (stray and result and any(form in result for form in _forms(stray))):
        return labels
    return {name: source for name, source in labels.items() if name != UNTRUSTED}


def _says_more(reply: str, words: list[str]) -> bool:
    for word in (*map(json.dumps, words), "true", "false", "null"):
        reply = reply.replace(word, "")
    return any(map(str.isalpha, reply))


def _forms(text: str) -> tuple[str, ...]:
    text = text.strip()
    return text, json.dumps(text)[1:-1], json.dumps(text, ensure_ascii=False)[1:-1]
