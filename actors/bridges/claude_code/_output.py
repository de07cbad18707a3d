"""What a hook answers: the meaning of its exit code and its output in Claude Code's protocol.

The protocol spreads a verdict over three levels of JSON, and which level holds which key depends on the event. Authors
get that wrong, and a deny at the wrong level must not pass for consent. So the levels are read as one.
"""

from __future__ import annotations

import logging
import re
from collections.abc import Mapping, Sequence
from subprocess import CompletedProcess
from typing import TYPE_CHECKING, Any, Literal

import msgspec

from ..callbacks._decisions import POINTS, STOPS, Verdict, paragraphs

if TYPE_CHECKING:
    from ._settings import Command

log = logging.getLogger("hookbus")

_MAX_TEXT = 10_000
_CANNOT_START = (126, 127)  # The shell's codes for a program that is not executable, or not there.
_DECLARES_ASYNC = re.compile(r'\{\s*"async"\s*:\s*true\s*(,\s*"asyncTimeout"\s*:\s*[\d.]+\s*)?\}\s*?(\n|$)')
# A verdict below a stray line, such as a profile's greeting, is broken JSON. As plain text it would let all pass.
_VERDICT = re.compile(
    r"(?ms)(?>.*?^[ \t]*\{).*"
    r"(\bhookSpecificOutput\W*:|[dD]ecision\W*:\W*(block|approve|deny|ask)|\bcontinue\W*:\s*[tfTF])"
)


class Output(msgspec.Struct, rename="camel"):
    """The keys of all three levels. `refuses` says that a deny or a block stood on any of them."""

    refuses: bool = False
    proceed: bool | None = msgspec.field(default=True, name="continue")
    stop_reason: str | None = None
    system_message: str | None = None
    hook_event_name: str | None = None
    decision: Literal["approve", "block", "deny"] | dict[str, Any] | None = None
    reason: str | None = None
    permission_decision: Literal["allow", "deny", "ask", "defer"] | None = None
    permission_decision_reason: str | None = None
    behavior: Literal["allow", "deny"] | None = None
    message: Any = None
    interrupt: bool = False
    additional_context: str | None = None
    updated_input: dict[str, Any] | None = None
    updated_tool_output: Any = None
    updated_mcp_tool_output: Any = msgspec.field(default=None, name="updatedMCPToolOutput")


def read_output(top: Mapping[str, Any]) -> Output:
    """Raise `ValueError` if a key has a value that the protocol does not know."""
    specific = msgspec.convert(top.get("hookSpecificOutput") or {}, dict[str, Any])
    levels = [top, specific, top.get("decision"), specific.get("decision")]
    pairs = [pair for level in levels if isinstance(level, Mapping) for pair in level.items()]
    refuses = any(
        value in ("deny", "block") and re.search("(?i)decision|behavior|permission", key) for key, value in pairs
    )
    return msgspec.convert({**dict(pairs), "refuses": refuses}, Output)


def interpret(command: Command, ended: CompletedProcess[str]) -> Verdict:
    """Raise `ValueError` if the command gave no verdict that can be trusted."""
    point, code, stdout = command.point, ended.returncode, ended.stdout
    declared = _DECLARES_ASYNC.match(stdout)
    try:
        output = _decode(point, stdout[declared.end() :].strip() if declared else stdout)
    except ValueError:
        if code != 2 and not declared:
            raise
        output = None
    # `python missing.py` exits with 2, and the model cannot mend that by working on.
    missing = code == 2 and point in STOPS and not stdout and "No such file or directory" in ended.stderr
    if missing or (code in _CANNOT_START and output is None):
        raise ValueError(f"it could not start: {_shortened(ended.stderr)!r}")
    advice = 'To let the action pass, exit with 0, or give the entry "onFailure": "continue"'
    crash = None if code in (0, 2) else ValueError(f"it exited with {code}: {_shortened(ended.stderr)!r}. {advice}")
    if command.background or declared:  # It decides nothing, and at a stop even a context would send the model back.
        is_heard = command.background or point not in STOPS
        news = _news(command, output or Output(), ended) if is_heard else None
        return Verdict(context=news, failure=crash if command.background else None)
    if code == 0 and output is None and point in ("SessionStart", "UserPromptSubmit"):
        return Verdict(context=_shortened(stdout))
    verdict = verdict_of(point, command.place, output or Output(), ended.stderr if code == 2 else None)
    return verdict if verdict.block or verdict.stop else msgspec.structs.replace(verdict, failure=crash)


def _news(command: Command, output: Output, ended: CompletedProcess[str]) -> str | None:
    """What a command that nobody waited for has to tell the model."""
    if command.handler.rewake and ended.returncode == 2:
        return _shortened(ended.stderr or ended.stdout)
    return paragraphs(_shortened(output.system_message), _shortened(output.additional_context))


def _decode(point: str, stdout: str) -> Output | None:
    """Return None for plain text, which may have braces in it: a linter's report, or a template."""
    is_verdict = _VERDICT.match(stdout)
    if not is_verdict and not stdout.startswith("{"):
        return None
    try:
        return read_output(msgspec.json.decode(stdout, type=dict))
    except (msgspec.DecodeError, RecursionError) as error:
        if is_verdict or point == "PreToolUse" or isinstance(error, msgspec.ValidationError):
            raise ValueError(f"it printed broken JSON ({error}). Print one object and nothing else") from None
        return None


def verdict_of(point: str, place: str, output: Output, refusal: str | None = None) -> Verdict:
    """`refusal` is the standard error of a command that exited with 2."""
    refuses = output.refuses or refusal is not None
    if output.hook_event_name not in (None, point) and not refuses:
        raise ValueError(f"its hookEventName is {output.hook_event_name!r}. Make it {point!r}")
    block, context, notice = None, _shortened(output.additional_context), _shortened(output.system_message)
    stated = _shortened(output.permission_decision_reason or output.reason or str(output.message or ""))
    if refuses:
        block = (stated if output.refuses else None) or _shortened(refusal) or "Blocked by a hook."
    stop = block if output.interrupt else None
    if output.proceed is False:
        stop = _shortened(output.stop_reason) or "Stopped by a hook."
    if point in ("PostToolUse", "PostToolUseFailure"):  # The tool has run, so a block is feedback for the model.
        block, context = None, paragraphs(block, context)
    elif point in ("SessionStart", "SubagentStart") or "block" not in POINTS[point].takes:
        block, notice = None, paragraphs(notice, block)
    if notice:
        log.warning("%s says: %r", place, notice)
    return Verdict(
        stop=stop,
        block=block,
        ask=(stated or "Allow this call?") if output.permission_decision in ("ask", "defer") else None,
        input=output.updated_input,
        result=output.updated_mcp_tool_output if output.updated_tool_output is None else output.updated_tool_output,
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
        given = [getattr(verdict, field) for verdict in verdicts if getattr(verdict, field) is not None]
        if given:
            merged[field] = paragraphs(*given) if field in ("block", "ask", "stop", "context") else given[-1]
    return Verdict(**merged)
