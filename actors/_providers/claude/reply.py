"""The Messages API's stream of events as our reply."""

# A reader is a Struct, which copies an empty default for each instance.
# ruff: noqa: RUF012

from __future__ import annotations

import json

import msgspec

from hookbus import Block, Opaque, Text, Thinking, ToolUse, Usage

from ..blocks import Json, read_input, without_nulls
from ..reader import ErrorInStream, Reader, count, require_text
from .messages import CONTAINER, SERVER_CALLS, Prefix, encode_block

_OUT_OF_ROOM = ("max_tokens", "model_context_window_exceeded")
# What a model that declined wrote of these is void once a fallback model takes over. Its text stands.
_VOID_AFTER_A_FALLBACK = ("thinking", "redacted_thinking", "connector_text", "tool_use")


class _Draft(msgspec.Struct, eq=False):
    """A block that is still arriving."""

    kind: str
    fields: Json
    pieces: list[str] = []
    closed: bool = False

    def finish(self, prefix: Prefix, *, cut_off: bool) -> Block | None:
        fields, streamed = self.fields, "".join(self.pieces)
        if self.kind == "text":
            return Text(fields["text"] + streamed, self._others("text"))
        if self.kind == "thinking":
            # With no signature the API would not take it back, and no digest is empty.
            signed = prefix.digest() if fields.get("signature") else ""
            return Thinking({**fields, "thinking": fields["thinking"] + streamed}, signed)
        if self.kind == "redacted_thinking":
            return Thinking(fields, prefix.digest())
        if "input" not in fields and self.kind != "tool_use":
            return Opaque(fields)
        written = streamed if streamed.strip() else json.dumps(fields.get("input"))
        input, problem = read_input(written, cut_off=cut_off or not self.closed)
        if self.kind == "tool_use":
            others = self._others("id", "name", "input")
            return ToolUse(require_text(fields["id"]), fields["name"], input, others, problem)
        return None if problem else Opaque({**fields, "input": input})

    def _others(self, *known: str) -> Json | None:
        return {key: value for key, value in self.fields.items() if key != "type" and key not in known} or None


class MessagesReader(Reader, kw_only=True):
    """`prefix` is the digest of the request, to which the reply's thinking is bound."""

    prefix: Prefix
    _drafts: list[_Draft] = []
    _by_index: dict[int, _Draft] = {}
    _counts: Json = {}
    _container: Json | None = None
    _stop_reason: str = ""

    def _take(self, event: Json) -> None:
        match event.get("type"):
            case "content_block_delta":
                self._add(self._by_index[event["index"]], event["delta"])
            case "content_block_start":
                self._begin(
                    event["index"], _Draft(event["content_block"]["type"], without_nulls(event["content_block"]))
                )
            case "content_block_stop" if event.get("incomplete"):
                self._drafts.remove(self._by_index.pop(event["index"]))
            case "content_block_stop":
                self._by_index[event["index"]].closed = True
            case "message_start":
                self._answering = event["message"].get("model")
                self._container = event["message"].get("container")
                self._count(event["message"].get("usage"))
            case "message_delta":
                self._stop_reason = event["delta"].get("stop_reason") or self._stop_reason
                self._container = event["delta"].get("container") or self._container
                self._count(event.get("usage"))
            case "message_stop" if self._stop_reason:
                # After a compaction the model goes on as it does after any pause.
                self._conclude(self._blocks(), "pause_turn" if self._stop_reason == "compaction" else self._stop_reason)
            case _ if "error" in event:
                raise ErrorInStream(event)

    def _begin(self, index: int, draft: _Draft) -> None:
        if draft.kind in SERVER_CALLS:
            self._begin_server_tool()
        elif draft.kind == "text":
            self._say(draft.fields["text"])
        elif draft.kind == "thinking":
            self._think(draft.fields["thinking"])
        elif draft.kind == "fallback":
            self._answering = draft.fields["to"]["model"]
            self._void_the_declined_part()
        self._drafts.append(draft)
        self._by_index[index] = draft

    def _void_the_declined_part(self) -> None:
        answered = {draft.fields.get("tool_use_id") for draft in self._drafts}
        for draft in list(self._drafts):
            left_open = draft.kind in SERVER_CALLS and draft.fields["id"] not in answered
            if left_open or draft.kind in _VOID_AFTER_A_FALLBACK:
                self._drafts.remove(draft)

    def _add(self, draft: _Draft, delta: Json) -> None:
        match delta["type"]:
            case "text_delta":
                draft.pieces.append(delta["text"])
                self._say(delta["text"])
            case "thinking_delta":
                draft.pieces.append(delta["thinking"])
                self._think(delta["thinking"])
            case "input_json_delta":
                draft.pieces.append(delta["partial_json"])
                if draft.kind == "tool_use":
                    self._write_input(draft.fields["id"], draft.fields["name"], delta["partial_json"])
            case "citations_delta":
                draft.fields.setdefault("citations", []).append(delta["citation"])
            case _ if draft.kind not in ("text", "tool_use"):  # A signature, a compaction, or a kind yet to come.
                draft.fields.update({key: value for key, value in delta.items() if key != "type"})

    def _count(self, usage: Json | None) -> None:
        # The counts are running totals, and a later event leaves out those that have not changed.
        self._counts.update(without_nulls(usage or {}))
        # Only the iterations hold what a compaction, an advisor or a model that declined has used.
        iterations = sum(map(_usage, self._counts.get("iterations", ())), Usage())
        tokens = max(_usage(self._counts), iterations, key=lambda usage: usage.total_tokens)
        searches = count(self._counts.get("server_tool_use"), "web_search_requests")
        self._report(tokens + Usage(web_searches=searches), self._counts.get("speed"))

    def _blocks(self) -> list[Block]:
        blocks: list[Block] = []
        gap = ""
        for draft in self._drafts:
            cut_off = draft is self._drafts[-1] and self._stop_reason in _OUT_OF_ROOM
            block = written = draft.finish(self.prefix, cut_off=cut_off)
            if type(block) is Text and not block.text.strip():
                # The space between two cited passages is a block of its own, which the API does not take back.
                gap, block = gap + block.text, None
            elif type(block) is Text and gap:
                gap, block = "", Text(gap + block.text, block.extra)
            # What cannot go back as the model wrote it makes the thinking after it stale.
            is_changed = block is not written or (type(block) is ToolUse and block.problem)
            self.prefix.add("assistant", None if block is None or is_changed else encode_block(block))
            if block is not None:
                blocks.append(block)
        if self._container and self._stop_reason in ("tool_use", "pause_turn"):
            container = {"id": self._container["id"], "expires_at": self._container.get("expires_at")}
            blocks.append(Opaque({"type": CONTAINER, **container}))
        return blocks


def _usage(counts: Json) -> Usage:
    return Usage(
        count(counts, "input_tokens"),
        count(counts, "output_tokens"),
        count(counts, "cache_read_input_tokens"),
        count(counts, "cache_creation_input_tokens"),
        count(counts.get("cache_creation"), "ephemeral_1h_input_tokens"),
    )
