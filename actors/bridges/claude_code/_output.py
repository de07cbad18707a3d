"""What a hook answers: the meaning of its exit code and its output in Claude Code's protocol."""

from __future__ import annotations

import logging
import re
from collections.abc import Sequence
from typing import Any, Literal

import msgspec

from ..callbacks._decisions import POINTS, Verdict, paragraphs
from ._process import Exit
from ._settings import Command

log = logging.getLogger("hookbus")

STOPS = ("Stop", "SubagentStop")

log = logging.getLogger("hookbus")

_MAX_TEXT = 10_000
_CANNOT_START = (126, 127)  # The shell's codes for a program that is not executable, or not there.
# A verdict below a stray line, such as a profile's greeting, is broken JSON. As plain text it would let all pass.
_VERDICT = re.compile(
    r"""(?ms)(?>.*?^[ \t]*\{).*\b(hookSpecificOutput\W*:|decision\W*:\W*(block|approve|deny)|continue\W*:\s*[tfTF])"""
)


class _AsyncLine(msgspec.Struct, forbid_unknown_fields=True, rename={"background": "async", "timeout": "asyncTimeout"}):
    """With any other key it may hold a verdict, and is read as one."""

    background: bool = False
    timeout: float | None = None


class _Permission(msgspec.Struct):
    behavior: Literal["allow", "deny"]
    message: str | None = None
    interrupt: bool = False


class _Specific(msgspec.Struct, rename="camel"):
    hook_event_name: str | None = None
    permission_decision: Literal["allow", "deny", "ask", "defer"] | None = None
    permission_decision_reason: str | None = None
    decision: Any = None
    additional_context: str | None = None
    updated_input: dict[str, Any] | None = None
    updated_tool_output: Any = None
    updated_mcp_tool_output: Any = msgspec.field(default=None, name="updatedMCPToolOutput")


class Output(msgspec.Struct, rename="camel"):
    proceed: bool | None = msgspec.field(default=True, name="continue")
    stop_reason: str | None = None
    system_message: str | None = None
    decision: Literal["approve", "block"] | None = None
    reason: str | None = None
    hook_specific_output: _Specific | None = None
    permission_decision: Any = None  # It means nothing at this level, which its author must be told.


def interpret(command: Command, ended: Exit) -> Verdict:
    """Raise `ValueError` if the command gave no verdict that can be trusted."""
    point, code = command.point, ended.code
    first_line, _, rest = ended.stdout.partition("\n")
    if _declares_async(first_line):
        return _aside(command, ended._replace(stdout=rest.strip()))
    try:
        output = _decode(point, ended.stdout)
    except ValueError:
        if code != 2:
            raise
        output = None
    # `python missing.py` exits with 2, and the model cannot mend that by working on.
    missing = code == 2 and point in STOPS and not ended.stdout and "No such file or directory" in ended.stderr
    if missing or (code in _CANNOT_START and output is None):
        raise ValueError(f"it could not start: {shortened(ended.stderr)!r}")
    if command.background:
        return Verdict(context=_news(command, output or Output(), ended))
    verdict = verdict_of(point, command.place, output or Output(), ended.stderr if code == 2 else None)
    if code == 0 and output is None and point in ("SessionStart", "UserPromptSubmit"):
        return Verdict(context=shortened(ended.stdout))
    if code not in (0, 2) and not (verdict.block or verdict.stop):
        if command.handler.on_failure == "block":
            raise ValueError(f"it exited with {code}: {shortened(ended.stderr)!r}")
        if output is None:
            report(command.place, f"exited with {code}, which blocks nothing (only 2 does)", ended.stderr)
    return verdict


def _declares_async(line: str) -> bool:
    try:
        return msgspec.json.decode(line, type=_AsyncLine).background
    except (msgspec.DecodeError, RecursionError):
        return False


def _aside(command: Command, ended: Exit) -> Verdict:
    """A command that has declared itself async decides nothing, whatever it goes on to print."""
    if command.point in STOPS and not command.background:  # There a context would send the model back.
        return Verdict()
    try:
        output = msgspec.json.decode(ended.stdout, type=Output)
    except (msgspec.DecodeError, RecursionError):
        output = Output()
    return Verdict(context=_news(command, output, ended))


def _news(command: Command, output: Output, ended: Exit) -> str | None:
    """What a command that nobody waited for has to tell the model."""
    if command.handler.rewake and ended.code == 2:
        return shortened(ended.stderr or ended.stdout)
    specific = output.hook_specific_output or _Specific()
    return paragraphs(shortened(output.system_message), shortened(specific.additional_context))


def report(place: str, what: str, detail: object) -> None:
    # What a command prints may hold what it was there to remove, so only the debug level shows it.
    log.warning("%s %s. For the cause, log 'hookbus' at DEBUG.", place, what)
    log.debug("%s: %r", place, detail)


def _decode(point: str, stdout: str) -> Output | None:
    """Return None for plain text, which may have braces in it: a linter's report, or a template."""
    is_verdict = bool(_VERDICT.match(stdout))
    if not is_verdict and not stdout.startswith("{"):
        return None
    try:
        return msgspec.json.decode(stdout, type=Output)
    except (msgspec.DecodeError, RecursionError) as error:
        if is_verdict or point == "PreToolUse" or isinstance(error, msgspec.ValidationError):
            raise ValueError(f"it printed broken JSON ({error}). Print one object and nothing else") from None
        return None


def verdict_of(point: str, place: str, output: Output, refusal: str | None = None) -> Verdict:
    """`refusal` is the standard error of a command that exited with 2."""
    specific = output.hook_specific_output or _Specific()
    if specific.hook_event_name not in (None, point) and refusal is None:
        raise ValueError(f"its hookEventName is {specific.hook_event_name!r}. Make it {point!r}")
    if output.permission_decision:
        log.warning("%s gave a permissionDecision outside hookSpecificOutput, where it decides nothing.", place)
    stop = None
    if output.proceed is False:
        stop = shortened(output.stop_reason) or "Stopped by a hook."
    if point == "PermissionRequest":
        return _answer(specific.decision, stop, refusal)
    permission = specific.permission_decision if point == "PreToolUse" else None
    block, context, notice = None, shortened(specific.additional_context), shortened(output.system_message)
    if permission == "deny" or output.decision == "block" or refusal is not None:
        stated = specific.permission_decision_reason if permission == "deny" else None
        stated = stated or (output.reason if output.decision == "block" else None)
        block = shortened(stated) or shortened(refusal) or "Blocked by a hook."
    if point in ("PostToolUse", "PostToolUseFailure"):  # The tool has run, so a block is feedback for the model.
        block, context = None, paragraphs(block, context)
    elif point in ("SessionStart", "SubagentStart") or "block" not in POINTS[point].takes:
        block, notice = None, paragraphs(notice, block)
    if notice:
        log.warning("%s says: %r", place, notice)
    question = shortened(specific.permission_decision_reason) or "Allow this call?"
    result = specific.updated_mcp_tool_output if specific.updated_tool_output is None else specific.updated_tool_output
    return Verdict(
        stop=stop,
        block=block,
        ask=question if permission in ("ask", "defer") else None,
        input=specific.updated_input,
        result=result,
        context=context,
    )


def _answer(decision: object, stop: str | None, refusal: str | None) -> Verdict:
    """A hook may refuse in the user's place. It cannot consent for them."""
    answer = msgspec.convert(decision or {"behavior": "allow"}, _Permission)
    if answer.behavior == "allow" and refusal is None:
        return Verdict(stop=stop)
    reason = shortened(answer.message) or shortened(refusal) or "Blocked by a hook."
    if answer.interrupt:
        return Verdict(stop=reason)
    return Verdict(stop=stop, block=reason)


def shortened(text: str | None) -> str | None:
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
