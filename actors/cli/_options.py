"""The options that several commands have, and the loading of what they name: an object in a Python file, or a store."""

from __future__ import annotations

import difflib
import importlib.util
import inspect
import sys
import traceback
from pathlib import Path
from typing import Any

import click

from ..journal import Store
from ..stores import open_store
from ._terminal import CommandError


def load(target: str) -> Any:
    """Run FILE.py and return its NAME, given `FILE.py:NAME`."""
    file, _, name = target.rpartition(":")
    if not file.endswith(".py") or not name.isidentifier():
        raise CommandError(f"{target!r} is not FILE.py:NAME. Name a file and something in it, as in policy.py:hooks.")
    path = Path(file).resolve()
    if not path.is_file():
        raise CommandError(f"There is no file {file}.")
    names = _import(path, file)
    if name not in names:
        guess = "".join(f" Did you mean {near}?" for near in difflib.get_close_matches(name, names, n=1))
        raise CommandError(f"{file} defines no {name!r}.{guess}")
    return names[name]


def load_factory(target: str) -> Any:
    factory = load(target)
    try:
        inspect.signature(factory).bind(store=None, session="")
    except (TypeError, ValueError):
        raise CommandError(f"{target} must be a function of `store` and `session` that returns an Agent.") from None
    return factory


def load_store(target: str) -> Store:
    """A SQLite file, a `postgresql://` URL, or a store as `FILE.py:NAME`."""
    if ".py:" not in target or "://" in target:
        return open_store(target)
    store: Store = load(target)
    if not hasattr(store, "lease"):
        raise CommandError(f"--store takes a store, as in SQLiteStore('runs.db'), and {target} is none.")
    return store


def _import(path: Path, file: str) -> dict[str, Any]:
    # Annotations are resolved through sys.modules. The user's file must not displace a module of the same name there.
    name = path.stem
    while (known := sys.modules.get(name)) is not None:
        if getattr(known, "__file__", None) == str(path):
            return vars(known)
        name += "_"
    spec = importlib.util.spec_from_file_location(name, path)
    assert spec
    sys.modules[name] = module = importlib.util.module_from_spec(spec)
    sys.path.append(str(path.parent))  # It may import its neighbours.
    try:
        # The loader would leave a `__pycache__` beside it, and a command that only reads must write nothing.
        exec(compile(path.read_bytes(), path, "exec", dont_inherit=True), vars(module))
    except (Exception, SystemExit) as error:
        del sys.modules[name]
        lines = [frame.lineno for frame in traceback.extract_tb(error.__traceback__) if frame.filename == str(path)]
        where = f"{file}, line {lines[-1]}" if lines else file
        raise CommandError(f"{where}: {type(error).__name__}: {error}") from error
    return vars(module)


hooks_option = click.option(
    "--hooks", metavar="FILE.py:NAME", multiple=True, type=load, help="A subscriber or a list. May be repeated."
)
context_option = click.option(
    "--context", metavar="FILE.py:NAME", type=load, help="What subscribers get as event.context."
)
save_option = click.option(
    "--store", metavar="STORE", help="Save the session in this SQLite file or postgresql:// URL."
)
prefix_option = click.option(
    "--prefix", metavar="TEXT", default="", help="Only the sessions whose ids start with this."
)
json_option = click.option(
    "--json", "as_json", is_flag=True, help="Print one JSON record a line, with nothing shortened."
)
