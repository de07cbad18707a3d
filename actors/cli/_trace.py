"""`hookbus trace`: one session as a tree, as records, or as a page."""

from __future__ import annotations

import argparse
from collections.abc import Iterator, Sequence
from pathlib import Path

from ..stores import open_store, read_session
from . import _page
from . import _words as words
from ._console import describe
from ._steps import Step, read_steps
from ._terminal import STORE_HELP, CommandError, Commands, note, one_line, print_json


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
        _save(args.html, _page.render(args.session, steps))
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
        indent, final = indents.get(step.parent, ""), last[step.parent] == step.id
        branch, below = ("", "") if step.parent is None else ("└─ ", "   ") if final else ("├─ ", "│  ")
        indents[step.id] = indent + below
        yield indent + branch + "  ".join(filter(None, _parts(step)))
        marks: list[object] = [] if step.kind == "question" else [*words.marks(step)]
        if step.kind == "tool" and step.proposed not in (None, step.input):
            marks.append(f"proposed as {describe(step.name, step.proposed)}")
        for mark in marks:
            yield f"{indents[step.id]}{'│' if step.id in last else ' '} * {mark}"


def _parts(step: Step) -> list[str | None]:
    time = words.seconds(step.duration) if step.duration else None
    text = step.text and one_line(repr(step.text), 70)
    if step.kind == "prompt":
        return [step.name, None if step.status == "ok" else step.status, text]
    if step.kind == "question":
        answer = None if step.answer is None else f"answer {one_line(repr(step.answer), 60)}"
        outcome = str(words.marks(step)[0]) if step.by else step.status
        return [f"question {step.name}", f"asked by {step.subscriber}", outcome, answer, time]
    status = f"{step.status} [{step.code}]" if step.code else step.status
    attempt = f"attempt {step.attempt}" if step.attempt > 1 else None
    if step.kind == "tool":
        return [f"tool {describe(step.name, step.input or {})}", attempt, status, time, text]
    spent = f"{step.usage.total_tokens:,} tokens" if step.usage else None
    cost = None if step.cost is None else f"cost {words.dollars(step.cost)}"
    if step.kind == "model":
        return [
            f"model {step.name}",
            attempt,
            status,
            step.subscriber and f"as {step.subscriber}",
            time,
            spent,
            cost,
            text,
        ]
    began = words.moment(step.start) if step.parent is None else None
    return [f"{'agent' if began else 'delegate'} {step.name}", began, status, time, spent, cost, text]
