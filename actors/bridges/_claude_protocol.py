"""Claude Code's hook protocol: what a command reads, and what its exit code and output mean."""

from __future__ import annotations

import re
from collections.abc import Sequence
from typing import Any, Literal

import msgspec

from hookbus import AfterModelCallEvent, AfterToolCallEvent, AgentEvent, Block, Text, ToolResult, ToolUse

from ._claude_settings import OCCASIONS, Command
from ._decisions import POINTS, Verdict, paragraphs
from ._log import log
from ._process import Exit

_MAX_TEXT = 10_000
_CANNOT_START = (126, 127)  # The shell's codes for a program that is not executable, or not there.
_STOPS = ("Stop", "SubagentStop")
# A verdict below a stray line, such as a profile's greeting, is broken JSON. As plain text it would let all pass.
_MEANT_AS_JSON = re.compile(r'(?ms)\{|(?>.*?^[ \t]*\{).*"(hookSpecificOutput|decision|continue)"\s*:')


def subject(point: str, event: Any) -> str:
    """What a matcher is compared with."""
    if point == "SessionStart" and event.history:
        return "resume"
    return OCCASIONS[point][0] if point in OCCASIONS else str(getattr(event, "tool_name", event.agent))


def describe(point: str, event: Any, *, cwd: str, transcript_path: str, continuing: bool) -> bytes:
    """The JSON for standard input."""
    fields = {"session_id": event.session_id, "transcript_path": transcript_path, "cwd": cwd}
    fields |= {"permission_mode": "default", "hook_event_name": point}
    if event.depth:
        fields |= {"agent_id": event.invocation_id, "agent_type": event.agent}
    if hasattr(event, "tool_name"):
        fields |= {"tool_name": event.tool_name, "tool_input": event.input, "tool_use_id": event.call_id}
    if isinstance(event, AfterToolCallEvent):
        fields["duration_ms"] = round(event.duration * 1000)
    match point:
        case "SessionStart":
            fields["source"] = subject(point, event)
        case "SessionEnd":
            fields["reason"] = subject(point, event)
        case "UserPromptSubmit":
            fields["prompt"] = event.prompt
        case "PostToolUse":
            fields["tool_response"] = _response(event.result.text)
        case "PostToolUseFailure":
            fields |= {"error": event.result.text, "is_interrupt": False}
        case "Notification":
            waiting = ", ".join(question.tool_name or question.name for question in event.interrupts)
            fields["message"] = f"{event.agent} needs your permission: {waiting}"
            fields["notification_type"] = subject(point, event)
        case "Stop" | "SubagentStop":
            fields |= {"stop_hook_active": continuing, "last_assistant_message": event.message.text}
            if event.depth:
                fields["agent_transcript_path"] = transcript_path
    return msgspec.json.encode(fields) + b"\n"


def _response(text: str) -> object:
    """A tool that returned an object gets it back, so that `.tool_response.stdout` works."""
    try:
        return msgspec.json.decode(text, type=dict)
    except (msgspec.DecodeError, RecursionError):
        return text


def transcript(event: AgentEvent) -> bytes:
    """The conversation as JSON Lines, without thinking, images and documents."""
    reply = [event.message] if isinstance(event, AfterModelCallEvent) and event.message else []
    lines = [
        {"type": m.role, "sessionId": event.session_id, "message": {"role": m.role, "content": _blocks(m.content)}}
        for m in (*event.history, *reply)
    ]
    return msgspec.json.Encoder().encode_lines(lines)


def _blocks(content: Sequence[Block]) -> list[dict[str, Any]]:
    blocks: list[dict[str, Any]] = []
    for b in content:
        if isinstance(b, Text):
            blocks.append({"type": "text", "text": b.text})
        elif isinstance(b, ToolUse):
            blocks.append({"type": "tool_use", "id": b.id, "name": b.name, "input": b.input})
        elif isinstance(b, ToolResult):
            blocks.append({"type": "tool_result", "tool_use_id": b.call_id, "content": b.text, "is_error": b.is_error})
    return blocks


class _Specific(msgspec.Struct, rename="camel"):
    hook_event_name: str | None = None
    permission_decision: Literal["allow", "deny", "ask", "defer"] | None = None
    permission_decision_reason: str | None = None
    additional_context: str | None = None
    updated_input: dict[str, Any] | None = None
    updated_tool_output: Any = None
    updated_mcp_tool_output: Any = msgspec.field(default=None, name="updatedMCPToolOutput")


class _Output(msgspec.Struct, rename="camel"):
    proceed: bool = msgspec.field(default=True, name="continue")
    stop_reason: str | None = None
    system_message: str | None = None
    decision: Literal["approve", "block"] | None = None
    reason: str | None = None
    hook_specific_output: _Specific | None = None


def interpret(command: Command, ended: Exit) -> Verdict:
    """Raise `ValueError` if the command gave no verdict that can be trusted."""
    point, code = command.point, ended.code
    try:
        output = _decode(point, ended.stdout)
    except ValueError:
        if code != 2:
            raise
        output = None
    # `python missing.py` exits with 2, and the model cannot mend that by working on.
    missing = code == 2 and point in _STOPS and not ended.stdout and "No such file or directory" in ended.stderr
    if missing or (code in _CANNOT_START and output is None):
        raise ValueError(f"it could not start: {_shortened(ended.stderr)!r}")
    verdict = _verdict(command, output or _Output(), ended)
    if code == 0 and output is None and point in ("SessionStart", "UserPromptSubmit"):
        return Verdict(context=_shortened(ended.stdout))
    if code not in (0, 2) and not (verdict.block or verdict.stop):
        if command.handler.on_failure == "block":
            raise ValueError(f"it exited with {code}: {_shortened(ended.stderr)!r}")
        if output is None:
            report(command, f"exited with {code}, which blocks nothing (only 2 does)", ended.stderr)
    return verdict


def report(command: Command, what: str, detail: object) -> None:
    # What a command prints may hold what it was there to remove, so only the debug level shows it.
    log.warning("%s %s. For the cause, log 'hookbus' at DEBUG.", command.place, what)
    log.debug("%s: %r", command.place, detail)


def _decode(point: str, stdout: str) -> _Output | None:
    if not _MEANT_AS_JSON.match(stdout):
        return None
    try:
        output = msgspec.json.decode(stdout, type=_Output)
    except (msgspec.DecodeError, RecursionError) as error:
        raise ValueError(f"it printed broken JSON ({error}). Print one object and nothing else") from None
    if (named := (output.hook_specific_output or _Specific()).hook_event_name) not in (None, point):
        raise ValueError(f"its hookEventName is {named!r}. Make it {point!r}")
    return output


def _verdict(command: Command, output: _Output, ended: Exit) -> Verdict:
    point, specific = command.point, output.hook_specific_output or _Specific()
    permission = specific.permission_decision if point == "PreToolUse" else None
    block, context, notice = None, _shortened(specific.additional_context), _shortened(output.system_message)
    if permission == "deny" or output.decision == "block" or ended.code == 2:
        stated = specific.permission_decision_reason if permission == "deny" else None
        stated = stated or (output.reason if output.decision == "block" else None)
        block = _shortened(stated) or (_shortened(ended.stderr) if ended.code == 2 else None) or "Blocked by a hook."
    if point in ("PostToolUse", "PostToolUseFailure"):  # The tool has run, so a block is feedback for the model.
        block, context = None, paragraphs(block, context)
    elif point in ("SessionStart", "SubagentStart") or "block" not in POINTS[point].takes:
        block, notice = None, paragraphs(notice, block)
    if notice:
        log.warning("%s says: %r", command.place, notice)
    question = _shortened(specific.permission_decision_reason) or "Allow this call?"
    result = specific.updated_mcp_tool_output if specific.updated_tool_output is None else specific.updated_tool_output
    return Verdict(
        stop=None if output.proceed else _shortened(output.stop_reason) or "Stopped by a hook.",
        block=block,
        ask=question if permission in ("ask", "defer") else None,
        input=specific.updated_input,
        result=result,
        context=context,
    )


def _shortened(text: str | None) -> str | None:
    if text and len(text) > _MAX_TEXT:
        return f"{text[:_MAX_TEXT]}\n[{len(text) - _MAX_TEXT} more characters were cut.]"
    return paragraphs(text)


def merge(verdicts: Sequence[Verdict]) -> Verdict:
    """Reasons and context add up. Of two rewrites, the one listed later wins."""
    merged: dict[str, Any] = {}
    for field in Verdict.__struct_fields__:
        if given := [value for verdict in verdicts if (value := getattr(verdict, field)) is not None]:
            merged[field] = paragraphs(*given) if field in ("block", "ask", "stop", "context") else given[-1]
    return Verdict(**merged)
