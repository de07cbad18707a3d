"""`hookbus worker`: advance the sessions that Temporal hands out."""

from __future__ import annotations

import logging
import sys
from collections.abc import Mapping
from contextlib import AsyncExitStack
from typing import Any

import click

from ._options import load, load_factory, load_store
from ._terminal import CommandError, note, until_stopped


@click.command
@click.argument("factory", metavar="FILE.py:FACTORY", type=load_factory)
@click.option("--store", metavar="STORE", required=True, help="A postgresql:// URL, a SQLite file, or FILE.py:NAME.")
@click.option("--temporal", metavar="HOST:PORT", required=True, help="Temporal's address.")
@click.option("--task-queue", metavar="NAME", default="hookbus")
@click.option("--connect", metavar="FILE.py:NAME", type=load, help="A dict of options for Temporal's Client.connect.")
@click.option("--max-sessions", metavar="N", default=32, help="How many run at a time.")
@click.option("--grace", metavar="SECONDS", default=25.0, help="The longest drain.")
@click.option("--retired", metavar="NAME", multiple=True, help="A hook or guard that is gone. May be repeated.")
@click.option("--debug", is_flag=True, help="Log failures in full, which may quote private text.")
async def worker(factory: Any, store: str, temporal: str, connect: object, debug: bool, **options: Any) -> None:
    """Run the sessions that Temporal schedules.

    FACTORY is a function of `store` and `session` that returns an Agent. SIGTERM or Ctrl-C hands the sessions to other
    workers, and exits.
    """
    if not isinstance(connect, Mapping | None):
        raise CommandError("--connect must be a dict, as in {'namespace': 'agents', 'tls': True}.")
    logging.basicConfig(format="%(asctime)s %(levelname)s %(message)s")
    if debug:
        logging.getLogger("hookbus").setLevel(logging.DEBUG)
    async with AsyncExitStack() as stack:
        try:
            from ..bridges.temporal import open_worker

            opening = open_worker(factory, load_store(store), temporal, connect=connect or {}, **options)
            await stack.enter_async_context(opening)
        except (ConnectionError, TypeError, ValueError) as error:
            raise CommandError(str(error)) from error
        await until_stopped(sys.stderr, f"Working on the task queue {options['task_queue']!r} at {temporal}.")
        note(f"Draining, for at most {options['grace']:g} s. A second signal stops at once.")
    note("Stopped.")
