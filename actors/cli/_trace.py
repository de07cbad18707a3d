"""`hookbus trace`: one session as a tree, as records, or as a page."""

from __future__ import annotations

import os
from collections.abc import Iterator, Sequence
from pathlib import Path

import click

from .._trace import words
from .._trace.page import trace_page
from .._trace.steps import TraceStep
from .._trace.tracer import Tracer
from .._trace.words import one_line
from ..stores import open_store
from ._dialogue import describe
from ._options import json_option
from ._terminal import CommandError, note, print_json

_LATEST_PROGRESS = 3


@click.command
@click.argument("store")
@click.argument("session")
@json_option
@click.option("--html", metavar="FILE", type=Path, help="Write one self-contained page with a timeline.")
async def trace(store: str, session: str, as_json: bool, html: Path | None) -> None:
    """Show a session's calls and questions, and who decided what."""
    if html and as_json:
        raise CommandError("Give --json or --html, but not both.")
    tracer = Tracer(open_store(store, read_only=True), session)
    await tracer.read()
    if not tracer.session.entries:
        raise CommandError(f"The store has no session {session!r}.")
    steps = tracer.steps(crashed=await tracer.has_crashed())
    if html:
        _save(html, trace_page(session, steps))
    elif as_json:
        for step in steps:
            print_json(step)
    else:
        print(*map(one_line, _tree(steps)), sep="\n")


def _save(path: Path, page: str) -> None:
    """The page holds what the store does, so a new file is as private as a store."""
    try:
        if path.is_file():
            with path.open("rb") as old:
                if old.read(16) == b"SQLite format 3\0":
                    raise CommandError(f"{path} is a database. Give --html a name like run.html.")
        with open(path, "w", encoding="utf-8", opener=lambda name, flags: os.open(name, flags, 0o600)) as file:
            file.write(page)
    except OSError as error:
        raise CommandError(f"{path} cannot be written: {error.strerror}.") from None
    note(f"Wrote {path}.")


def _tree(steps: Sequence[TraceStep]) -> Iterator[str]:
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
        yield indent + branch + "  ".join(filter(None, [*_title(step), *_outcome(step)]))
        for remark in _remarks(step):
            yield f"{indents[step.id]}{'│' if step.id in last else ' '} {remark}"


def _remarks(step: TraceStep) -> Iterator[str]:
    """The lines under a step: `*` for a decision, and `-` for what else happened."""
    if step.kind != "question":
        yield from (f"* {mark}" for mark in words.marks(step))
    if step.kind == "tool" and step.proposed not in (None, step.input):
        yield f"* proposed as {describe(step.name, step.proposed or {})}"
    if step.causes:
        yield f"- because of {', '.join(words.cause(step, call_id) for call_id in step.causes)}"
    if advice := words.advice(step):
        yield f"- {advice}"
    if changes := words.tool_changes(step):
        yield f"- tools changed: {changes}"
    if len(step.progress) > _LATEST_PROGRESS:
        yield f"- {words.counted(len(step.progress) - _LATEST_PROGRESS, 'earlier report')} of progress"
    for text in step.progress[-_LATEST_PROGRESS:]:
        yield f"- progress {_quoted(text)}"
    if step.note and step.kind == "question":
        yield f"- note {_quoted(step.note)}"


def _title(step: TraceStep) -> list[str | None]:
    """The parts of a line that say what its step is. Those that do not apply are None."""
    if step.kind == "invocation":
        title = f"agent {step.name}  {words.moment(step.start)}" if step.parent is None else f"delegate {step.name}"
        return [title, step.agent and f"answered by {step.agent}"]
    if step.kind == "handoff":
        return [f"handoff to {step.name}"]
    if step.kind == "model":
        return [f"model {step.name}", step.served_by and f"served by {step.served_by}"]
    if step.kind == "tool":
        return [f"tool {describe(step.name, step.input or {})}"]
    return [f"question {step.name}" if step.kind == "question" else step.name, words.origin(step)]


def _outcome(step: TraceStep) -> list[str | None]:
    took = words.seconds(step.duration) if step.duration else None
    if step.kind in ("import", "handoff"):
        return ["not yet seen by the subscribers" if step.status == "unseen" else None]
    if step.kind == "prompt":
        return [None if step.status == "ok" else step.status, _quoted(step.text)]
    if step.status == "waiting":
        expiry = None if step.expires_at is None else f"expires {words.moment(step.expires_at)}"
        return [f"waiting since {words.moment(step.start)}", took, expiry, _quoted(step.reason)]
    if step.kind == "question":
        answer = None if step.answer is None else f"answer {one_line(repr(step.answer), 60)}"
        return [f"{step.status} by {step.by}" if step.by else step.status, answer, took]
    return [
        f"attempt {step.attempt}" if step.attempt > 1 else None,
        f"{step.status} [{step.code}]" if step.code else step.status,
        words.state(step) if step.kind == "tool" and step.status in ("cancelled", "crashed") else None,
        step.subscriber and f"as {step.subscriber}",
        took,
        f"{step.usage.total_tokens:,} tokens  cost {words.dollars(step.cost or 0)}" if step.usage else None,
        _quoted(step.text),
    ]


def _quoted(value: object) -> str | None:
    return one_line(repr(value), 70) if value else None
