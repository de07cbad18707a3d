"""A reply of Chat Completions, streamed or whole, in the forms that OpenAI and its imitators give it."""

# A reader is a Struct, which copies an empty default for each instance.
# ruff: noqa: RUF012

from __future__ import annotations

import msgspec

from hookbus import Block, Text, Thinking

from ..blocks import Json, as_written, read_call, read_input
from ..reader import ErrorInStream, require_text
from .chat_request import REASONING
from .shared import OpenAIReader, read_usage

_FILTERED = ("content_filter", "safety", "prohibited_content", "recitation", "sensitive", "guardrail_intervened")
_STOP_REASONS = {"length": "max_tokens", "model_length": "max_tokens", **dict.fromkeys(_FILTERED, "refusal")}
# Servers disagree about which of these ends a reply that has calls, so the calls themselves decide.
_NATURAL_ENDS = ("", "stop", "eos", "eos_token", "end_turn", "stop_sequence", "tool_calls", "tool_use", "function_call")
_FAILED_ENDS = (
    "error",
    "abort",
    "insufficient_system_resource",
    "network_error",
    "function_call_filter",
    "malformed_function_call",
)


class _Call(msgspec.Struct):
    """A call that is still arriving. `given_id` is the server's, which may be missing or repeated."""

    given_id: str
    id: str
    name: str = ""
    pieces: list[str] = []
    extra: Json = {}

    def has_whole_input(self) -> bool:
        may_be_whole = bool(self.pieces) and self.pieces[-1].rstrip().endswith("}")
        return may_be_whole and read_input("".join(self.pieces))[1] is None

    def is_repeated_by(self, given_id: str, name: str, written: str) -> bool:
        """Some servers end a call by sending all of it again."""
        return bool(given_id and name) and self.has_whole_input() and written == "".join(self.pieces)


class ChatReader(OpenAIReader):
    """Chat Completions has no event that holds the whole reply, so this builds it from the deltas."""

    _reasoning: list[str] = []
    _reasoning_field: str | None = None
    _details: list[Json] = []
    _calls: list[_Call] = []
    _by_index: dict[object, _Call] = {}
    _refused: bool = False
    _finish_reason: str | None = None
    _counted_last: bool = False  # The latest event held the usage and nothing else.
    _tier: str | None = None

    def _take(self, event: Json) -> None:
        self._answering = event.get("model") or self._answering
        usage = event.get("usage") or (event.get("x_groq") or {}).get("usage")
        self._tier = event.get("service_tier") or self._tier
        if usage:
            self._report(read_usage(usage, "prompt_tokens", "completion_tokens"), self._tier)
        if event.get("error") or event.get("object") == "error":
            raise ErrorInStream(event)
        self._counted_last = bool(usage) and not event.get("choices")
        for choice in event.get("choices") or ():
            if choice.get("error"):
                raise ErrorInStream(choice["error"])
            is_whole = "message" in choice and self._is_whole(choice)
            self._add((choice["message"] if is_whole else choice.get("delta")) or {}, is_whole)
            if reason := choice.get("finish_reason"):
                self._finish_reason = reason.lower().partition(":")[0]  # Gemini adds the cause.
            elif is_whole:
                self._finish_reason = ""

    def _is_whole(self, choice: Json) -> bool:
        """Some servers put a `delta` in a whole reply, or all that was said so far in each chunk."""
        if not choice["message"] or self._text or self._calls:
            return False
        return choice.get("delta") is None or bool(choice.get("finish_reason"))

    def _add(self, delta: Json, is_whole: bool) -> None:
        if delta.get("executed_tools"):
            self._begin_server_tool()
        self._add_reasoning(delta)
        if content := delta.get("content"):
            self._add_content(content)
        if refusal := delta.get("refusal"):
            self._refused = True
            self._add_content(refusal)
        for fragment in delta.get("tool_calls") or ():
            self._add_to_call(fragment, is_whole)
        older_form = delta.get("function_call")
        if older_form and not delta.get("tool_calls") and any(older_form.values()):
            self._add_to_call({"function": older_form}, is_whole)

    def _add_content(self, content: str | list[Json]) -> None:
        if isinstance(content, str):
            self._text.append(content)
            self._say(content)
            return
        for part in content:  # Mistral's form.
            if part["type"] == "text":
                self._add_content(require_text(part["text"]))
            elif part["type"] == "thinking":
                self._add_thought("".join(each.get("text", "") for each in part["thinking"]))

    def _add_reasoning(self, delta: Json) -> None:
        thought = ""
        for detail in delta.get("reasoning_details") or ():
            thought += detail.get("text") or detail.get("summary") or ""
            self._add_detail(detail)
        for field in ("reasoning", "reasoning_content"):
            if delta.get(field):
                # The details, if there are any too, say the same.
                self._reasoning_field, thought = field, delta[field]
        if thought:
            self._add_thought(thought)

    def _add_thought(self, thought: str) -> None:
        self._reasoning.append(thought)
        self._think(thought)

    def _add_detail(self, detail: Json) -> None:
        """OpenRouter streams a signed block of reasoning in parts, and wants it back whole."""
        last = self._details[-1] if self._details else {}
        continues = (last.get("type"), last.get("index")) == (detail.get("type"), detail.get("index"))
        if not last or not continues or "data" in detail or last.get("signature"):
            self._details.append(detail)
            return
        for key, value in detail.items():
            if key in ("text", "summary"):
                last[key] = (last.get(key) or "") + (value or "")
            elif value:
                last[key] = value

    def _add_to_call(self, fragment: Json, is_whole: bool) -> None:
        function = fragment.get("function") or {}
        given_id, name = str(fragment.get("id") or ""), require_text(function.get("name") or "")
        written, index = as_written(function.get("arguments")), fragment.get("index")
        call = None if is_whole else self._continued(index, given_id, name, written)
        if call is None:
            call = _Call(given_id, self._new_id(given_id))
            self._calls.append(call)
        elif call.is_repeated_by(given_id, name, written):
            written = ""
        self._by_index[index] = call
        if name != call.name:
            call.name += name
        if fragment.get("extra_content"):  # Gemini's signature of its reasoning, which it wants back.
            call.extra = {"extra_content": fragment["extra_content"]}
        if written:
            call.pieces.append(written)
            self._write_input(call.id, self._own_name(call.name), written)

    def _continued(self, index: object, given_id: str, name: str, written: str) -> _Call | None:
        """The call to which a fragment belongs, or None if it begins one. Neither the index nor the id is reliable."""
        call = self._by_index.get(index)
        if index is None:
            same_id = [each for each in self._calls if given_id and each.given_id == given_id]
            call = next(reversed(same_id or self._calls), None)
        if call is None or not call.name or not name:
            return call
        if given_id and given_id != call.given_id:
            return None
        if name != call.name:
            is_rest_of_name = index is not None and call.given_id and not given_id and not call.pieces
            return call if is_rest_of_name else None
        # Nothing in the fragment tells it from the call, so it begins another only if that one is complete.
        opens_input = written.lstrip().startswith("{") or (not written and index is None)
        is_another = opens_input and call.has_whole_input() and not call.is_repeated_by(given_id, name, written)
        return None if is_another else call

    def _end(self, *, told_done: bool) -> None:
        # Snowflake gives no reason. A proxy's [DONE] after a stream that broke has no final count before it.
        if self._finish_reason is None and not (told_done and self._counted_last):
            return
        if self._finish_reason in _FAILED_ENDS:
            raise ErrorInStream({"message": f"The reply ended with the reason {self._finish_reason!r}."})
        stop_reason = self._stop_reason(self._finish_reason or "")
        blocks: list[Block] = []
        if self._reasoning or self._details or any(call.extra for call in self._calls):
            thought = {"type": REASONING, "thinking": "".join(self._reasoning), "field": self._reasoning_field}
            blocks.append(Thinking(thought | {"details": self._details}, self.origin))
        blocks.append(Text("".join(self._text)))
        for call in self._calls:
            cut_off = call is self._calls[-1] and stop_reason == "max_tokens"
            name, extra = self._own_name(call.name), self._keep(call.extra)
            blocks.append(read_call(call.id, name, "".join(call.pieces), extra, cut_off=cut_off))
        self._conclude(blocks, stop_reason)

    def _stop_reason(self, finish_reason: str) -> str:
        if self._refused:
            return "refusal"
        if finish_reason not in _NATURAL_ENDS:
            return _STOP_REASONS.get(finish_reason, finish_reason)
        if finish_reason == "tool_calls" and not self._calls and not self._text:
            raise ValueError("The calls are missing.")
        return "tool_use" if self._calls else "end_turn"
