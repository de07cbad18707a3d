"""What a hook is told: the JSON of Claude Code's protocol, made of our events."""

from __future__ import annotations

from typing import Any

import msgspec

from hookbus import AfterToolCallEvent

from ..callbacks._decisions import Verdict
from ._aliases import WRITERS, AliasedCall, Aliases
from ._matchers import OCCASIONS, TOOL_EVENTS, Matcher


class Occasion:
    """One event at one point, as the hooks under one matcher see it.

    Attributes:
        call: The event's tool call, if it has one, as Claude Code would have made it.
        matches: Whether the matcher takes this event.
        alias: `call`, unless the matcher shows that its hooks expect the tool's own name and input.
    """

    def __init__(self, point: str, event: Any, aliases: Aliases, matcher: Matcher) -> None:
        self._point, self._event, self._cwd = point, event, aliases.project
        call = aliases.call(event) if point in TOOL_EVENTS else None
        if call and call.view.deletes and isinstance(event, AfterToolCallEvent):
            call = None  # It no longer appears as `Write`, since a formatter would find no file.
        self.call = self.alias = call
        self.matches = matcher.matches(*call.names) if call else matcher.matches(self._subject())
        if call and call.name != event.tool_name and matcher.matches(event.tool_name):
            self.alias = call if call.view.preferred and matcher.matches(call.name) else None

    def _subject(self) -> str:
        if self._point == "SessionStart" and self._event.history:
            return "resume"
        if self._point in OCCASIONS:
            return OCCASIONS[self._point][0]
        return str(self._event.tool_name if self._point in TOOL_EVENTS else self._event.agent)

    def in_own_terms(self, verdict: Verdict) -> Verdict:
        """The verdict, with its rewrite of the input turned back into the tool's own fields."""
        if self.alias is None or verdict.input is None:
            return verdict
        return msgspec.structs.replace(verdict, input=self.alias.own_input(verdict.input))

    def describe(self, transcript_path: str, mode: str, *, continuing: bool) -> dict[str, Any]:
        point, event, call = self._point, self._event, self.alias
        fields = {"session_id": event.session_id, "transcript_path": transcript_path, "cwd": str(self._cwd)}
        fields |= {"permission_mode": mode, "hook_event_name": point}
        if event.depth:
            fields |= {"agent_id": event.invocation_id, "agent_type": event.agent}
        if call:
            fields |= {"tool_name": call.name, "tool_input": call.input, "tool_use_id": event.call_id}
        elif point in TOOL_EVENTS:
            fields |= {"tool_name": event.tool_name, "tool_input": event.input, "tool_use_id": event.call_id}
        if isinstance(event, AfterToolCallEvent):
            fields["duration_ms"] = round(event.duration * 1000)
        match point:
            case "SessionStart":
                fields["source"] = self._subject()
            case "SessionEnd":
                fields["reason"] = self._subject()
            case "UserPromptSubmit":
                fields["prompt"] = event.prompt
            case "PostToolUse":
                fields["tool_response"] = _response(event, call)
            case "PostToolUseFailure":
                fields |= {"error": event.result.text, "is_interrupt": False}
            case "Notification":
                waiting = ", ".join(question.tool_name or question.name for question in event.interrupts)
                fields["message"] = f"{event.agent} needs your permission: {waiting}"
                fields["notification_type"] = self._subject()
            case "Stop" | "SubagentStop":
                answer = getattr(event, "message", event).text  # A reply's, or a final tool's.
                fields |= {"stop_hook_active": continuing, "last_assistant_message": answer}
                if event.depth:
                    fields["agent_transcript_path"] = transcript_path
        return fields


def _response(event: AfterToolCallEvent, call: AliasedCall | None) -> object:
    """Scripts read `.tool_response.stdout` and `.tool_response.filePath`, so an object goes where one can."""
    text = event.result.text
    if call and call.name != event.tool_name:
        if call.name in WRITERS:
            return {"filePath": call.input.get(WRITERS[call.name]), "success": True}
        if call.name == "Bash" and not text.startswith("{"):
            return {"stdout": text, "stderr": "", "interrupted": False}
    try:
        return msgspec.json.decode(text, type=dict)
    except (msgspec.DecodeError, RecursionError):
        return text
