"""`hookbus trace`: one session as a tree, as records, or as a page."""

from __future__ import annotations

import argparse
from collections.abc import Iterator, Sequence
from pathlib import Path

from .._trace import words
from .._trace.page import trace_page
from .._trace.steps import Step
from .._trace.tracer import read_steps
from .._trace.words import one_line
from ..stores import open_store, read_session
from ._dialogue import describe
from ._terminal import STORE_HELP, CommandError, Commands, note, print_json

_LATEST_PROGRESS = 3

Parts = list[str | None]  # Of a step's line. Those that do not apply are None.


def register(commands: Commands) -> None:
    summary = "why a session went as it did: its calls, its questions, and who decided what"
    parser = commands.add_parser("trace", help=f"show {summary}", description=f"Show {summary}.")
    parser.add_argument("store", metavar="STORE", help=STORE_HELP)
    parser.add_argument("session", metavar="SESSION", help="an id, as `hookbus sessions` lists it")
    form = parser.add_mutually_exclusive_group()
    form.add_argument("--json", action="store_true", help="print one JSON record a line, with nothing shortened")
    form.add_argument("--html", metavar="FILE", type=Path, help="write one self-contained page with a timeline")
    parser.set_defaults(run=_trace)


async def _trace(args: argparse.Namespace) -> int:
    store = open_store(args.store, read_only=True)
    await read_session(store, args.session)  # Refuses a session that is missing or damaged.
    if args.html:
        steps = [step async for invocation in read_steps(store, args.session) for step in invocation]
        _save(args.html, trace_page(args.session, steps))
        return 0
    async for steps in read_steps(store, args.session):
        if args.json:
            for step in steps:
                print_json(step)
        else:
            print(*map(one_line, _tree(steps)), sep="\n")
    return 0


def _save(path: Path, page: str) -> None:
    try:
        if path.is_file():
            with path.open("rb") as old:
                if old.read(16) == b"SQLite format 3\0":
                    raise CommandError(
                        f"{path} is a database, and was left as it is. Give --html a name like run.html."
                    )
        path.write_text(page, encoding="utf-8")
    except OSError as error:
        raise CommandError(f"{path} cannot be written: {error.strerror}.") from None
    note(f"Wrote {path}.")


def _tree(steps: Sequence[Step]) -> Iterator[str]:
    last = {step.parent: step.id for step in steps}
    indents: dict[int | None, str] = {}
    for step in steps:
        if step.parent is None:
            branch, below = "", ""
        elif last[step.parent] == step.id:
            branch, below = "└─ ", "   "
        else:
            branch, below = "├─ ", "│  "
        indent = indents.get(step.parent, "")
        indents[step.id] = indent + below
        yield indent + branch + "  ".join(filter(None, _LINES[step.kind](step)))
        for remark in _remarks(step):
            yield f"{indents[step.id]}{'│' if step.id in last else ' '} {remark}"


def _remarks(step: Step) -> Iterator[str]:
    """The lines under a step: `*` for a decision, and `-` for what else happened."""
    if step.kind != "question":
        yield from (f"* {mark}" for mark in words.marks(step))
    if step.kind == "tool" and step.proposed not in (None, step.input):
        yield f"* proposed as {describe(step.name, step.proposed or {})}"
    if causes := words.causes(step):
        yield f"- because of {causes}"
    if changes := words.tool_changes(step):
        yield f"- tools changed: {changes}"
    if len(step.progress) > _LATEST_PROGRESS:
        yield f"- {words.counted(len(step.progress) - _LATEST_PROGRESS, 'earlier report')} of progress"
    for text in step.progress[-_LATEST_PROGRESS:]:
        yield f"- progress {_quoted(text)}"
    if step.note and step.kind == "question":
        yield f"- note {_quoted(step.note)}"


def _invocation(step: Step) -> Parts:
    rest = [_status(step), _time(step), *_spent(step), _quoted(step.text)]
    if step.parent is None:
        return [f"agent {step.name}", words.moment(step.start), *rest]
    return [f"delegate {step.name}", *rest]


def _import(step: Step) -> Parts:
    parts: Parts = [step.name, words.origin(step)]
    if step.status == "unseen":
        parts.append("not yet seen by the subscribers")
    return parts


def _prompt(step: Step) -> Parts:
    status = None if step.status == "ok" else step.status
    return [step.name, words.author(step), status, _quoted(step.text)]


def _model(step: Step) -> Parts:
    served_by = step.served_by and f"served by {step.served_by}"
    consulted = step.subscriber and f"as {step.subscriber}"
    outcome = [_attempt(step), _status(step), consulted, _time(step), *_spent(step)]
    return [f"model {step.name}", served_by, *outcome, _quoted(step.text)]


def _tool(step: Step) -> Parts:
    call = describe(step.name, step.input or {})
    return [f"tool {call}", _attempt(step), _status(step), _time(step), _quoted(step.text)]


def _question(step: Step) -> Parts:
    parts: Parts = [f"question {step.name}", words.asker(step)]
    if step.status == "waiting":
        expiry = None if step.expires_at is None else f"expires {words.moment(step.expires_at)}"
        return [*parts, f"waiting since {words.moment(step.start)}", _time(step), expiry, _quoted(step.reason)]
    outcome = str(words.marks(step)[0]) if step.by else step.status
    answer = None if step.answer is None else f"answer {one_line(repr(step.answer), 60)}"
    return [*parts, outcome, answer, _time(step)]


_LINES = {
    "invocation": _invocation,
    "import": _import,
    "prompt": _prompt,
    "model": _model,
    "tool": _tool,
    "question": _question,
}


def _status(step: Step) -> str:
    return f"{step.status} [{step.code}]" if step.code else step.status


def _attempt(step: Step) -> str | None:
    return f"attempt {step.attempt}" if step.attempt > 1 else None


def _time(step: Step) -> str | None:
    return words.seconds(step.duration) if step.duration else None


def _spent(step: Step) -> Parts:
    if step.usage is None or step.cost is None:
        return []
    return [f"{step.usage.total_tokens:,} tokens", f"cost {words.dollars(step.cost)}"]


def _quoted(value: object) -> str | None:
    return one_line(repr(value), 70) if value else None
