"""Pages that need nothing else: each is put together from the files in `static/`, with its style and script inside."""

from __future__ import annotations

import base64
import hashlib
import json
from collections.abc import Sequence
from importlib import resources
from string import Template
from typing import NamedTuple

from . import rows
from .steps import TraceStep
from .words import one_line, status


class Page(NamedTuple):
    """`policy` is a Content-Security-Policy that lets the page's own style and script run, and nothing else."""

    html: str
    policy: str


def trace_page(session: str, steps: Sequence[TraceStep]) -> str:
    data = {
        "session": one_line(session),
        "status": one_line(status(steps)),
        "totals": rows.totals(steps),
        "rows": rows.rows(steps, is_whole=lambda step: True),
    }
    # With no `<` in it, nothing that a model wrote can end the element. The policy would stop a script that did.
    payload = json.dumps(data, separators=(",", ":")).replace("<", "\\u003c")
    return assemble("report.html", "actors._trace", ["report.css"], ["report.js"], data=payload).html


def assemble(template: str, package: str, styles: Sequence[str], scripts: Sequence[str], **values: str) -> Page:
    """Every page has the trace's view. Its scripts are joined in order, so each may use what those before define."""
    style = "\n".join([*map(_read, ["base.css", "trace.css"]), *(_read(name, package) for name in styles)])
    shared = map(_read, ["base.js", "timeline.js", "trace.js", "summary.js"])
    script = "\n".join(['"use strict";', *shared, *(_read(name, package) for name in scripts)])
    policy = f"default-src 'none'; style-src {_digest(style)}; script-src {_digest(script)}"
    parts = {"policy": policy, "style": style, "script": script, "trace": _read("trace.html")}
    return Page(Template(_read(template, package)).substitute(parts, **values), policy)


def _read(name: str, package: str = "actors._trace") -> str:
    return (resources.files(package) / "static" / name).read_text("utf-8")


def _digest(source: str) -> str:
    return f"'sha256-{base64.b64encode(hashlib.sha256(source.encode()).digest()).decode()}'"
