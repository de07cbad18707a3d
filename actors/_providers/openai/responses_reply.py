"""A reply of the Responses API, streamed or whole. The deltas are only passed on: the last event holds all of it.

A message in the phase `commentary` is held back until the reply is whole. Before calls it is text, as any model's words
there are. Otherwise it is reasoning, so that it never becomes a part of the answer.
"""

# A reader is a Struct, which copies an empty default for each instance.
# ruff: noqa: RUF012

from __future__ import annotations

from hookbus import Block, Opaque, Text, Thinking, Usage

from ..blocks import OPENAI, Json, as_written, read_call
from ..reader import ErrorInStream
from .responses_request import COMMENTARY
from .shared import OpenAIReader, read_usage

_LAST_EVENTS = ("response.completed", "response.incomplete", "response.failed")
_STOP_REASONS = {"max_output_tokens": "max_tokens", "content_filter": "refusal"}


class ResponsesReader(OpenAIReader):
    """Passes the deltas on, and builds the reply from the last event."""

    _is_commenting: bool = False
    _has_thought: bool = False
    _done_items: list[Json] = []
    _calls: dict[object, tuple[str, str]] = {}  # The id and the name, by the place in the output.
    _with_input: set[str] = set()  # The calls whose input has been passed on.

    def _take(self, event: Json) -> None:
        match event.get("type"):
            case "response.output_text.delta" if self._is_commenting:
                pass
            case "response.output_text.delta" | "response.refusal.delta":
                self._text.append(event["delta"])
                self._say(event["delta"])
            case "response.reasoning_summary_text.delta" | "response.reasoning_text.delta":
                self._has_thought = True
                self._think(event["delta"])
            case "response.reasoning_summary_part.added" if self._has_thought:
                self._think("\n\n")
            case "response.function_call_arguments.delta" if event.get("output_index") in self._calls:
                call_id, name = self._calls[event.get("output_index")]
                self._with_input.add(call_id)
                self._write_input(call_id, name, event["delta"])
            case "response.output_item.added":
                self._begin(event["item"], event.get("output_index"))
            case "response.output_item.done":
                self._done_items.append(event["item"])
            case kind if kind in _LAST_EVENTS:
                self._finish(event["response"])
            case None if "output" in event:
                self._finish(event)
            case kind if kind == "error" or event.get("error"):
                raise ErrorInStream(event)

    def _begin(self, item: Json, place: object) -> None:
        kind = item["type"]
        self._is_commenting = item.get("phase") == COMMENTARY
        if kind == "function_call":
            if place not in self._calls:
                self._calls[place] = self._new_id(item.get("call_id") or ""), self._own_name(item["name"])
        elif kind.endswith("_call") or kind.startswith(("mcp_", "program")):
            self._begin_server_tool()

    def _finish(self, response: Json) -> None:
        self._answering = response.get("model")
        items = response.get("output") or self._done_items
        searches = Usage(web_searches=sum(item["type"] == "web_search_call" for item in items))
        tokens = read_usage(response.get("usage") or {}, "input_tokens", "output_tokens")
        self._report(tokens + searches, response.get("service_tier"))
        status = response.get("status") or "completed"
        if status not in ("completed", "incomplete"):
            raise ErrorInStream(response.get("error") or {"message": f"The reply's status is {status!r}."})
        stop_reason = _stop_reason(response, items)
        has_answer = any(item["type"] == "message" and item.get("phase") != COMMENTARY for item in items)
        blocks = []
        for place, item in enumerate(items):
            is_unfinished = item.get("status") in ("incomplete", "in_progress")
            cut_off = status == "incomplete" and (is_unfinished or item is items[-1])
            block = self._block(item, place, cut_off)
            if type(block) is Text and self._is_commenting and (stop_reason != "tool_use" or has_answer):
                self._think(block.text)
                block = Thinking({"type": COMMENTARY, "thinking": block.text, "extra": block.extra}, self.origin)
            blocks.append(block)
        self._say_the_rest("".join(block.text for block in blocks if type(block) is Text))
        self._conclude(blocks, stop_reason)

    def _block(self, item: Json, place: int, cut_off: bool) -> Block:
        self._begin(item, place)
        fields = {key: item[key] for key in ("id", "phase", "namespace", "caller") if item.get(key)}
        match item["type"]:
            case "message":
                text = "".join(part.get("text") or part.get("refusal") or "" for part in item["content"])
                return Text(text, self._keep(fields))
            case "function_call":
                call_id, name = self._calls[place][0], self._own_name(item["name"])
                written = as_written(item.get("arguments"))
                if call_id not in self._with_input:
                    self._write_input(call_id, name, written)
                return read_call(call_id, name, written, self._keep(fields), cut_off=cut_off)
            case "reasoning":
                if not self._has_thought:
                    self._think("\n\n".join(part["text"] for part in item.get("summary") or item.get("content") or ()))
                return Thinking(item, self.origin)
        return Opaque({"type": OPENAI, "origin": self.origin, "item": item})

    def _say_the_rest(self, whole: str) -> None:
        """Pass on any text that came with no delta, so that a guard on the deltas has seen all of it."""
        said = "".join(self._text)
        if whole.startswith(said):
            self._say(whole[len(said) :])
        elif not "".join(Text(said).text.split()).endswith("".join(whole.split())):
            raise ValueError("The deltas do not add up to the reply.")


def _stop_reason(response: Json, items: list[Json]) -> str:
    if response.get("status") == "incomplete":
        reason = (response.get("incomplete_details") or {}).get("reason") or "max_output_tokens"
        return _STOP_REASONS.get(reason, reason)
    parts = [part for item in items if item["type"] == "message" for part in item["content"]]
    if any(part["type"] == "refusal" for part in parts):
        return "refusal"
    if any(item["type"] == "function_call" for item in items):
        return "tool_use"
    # A model that has only commented has not answered yet.
    phases = {item.get("phase") for item in items if item["type"] == "message"}
    return "pause_turn" if phases == {COMMENTARY} else "end_turn"
