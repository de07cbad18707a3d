"""`hookbus worker`: advance the sessions that Temporal hands out."""

from __future__ import annotations

import argparse
import logging
import signal
from collections.abc import Mapping
from contextlib import AsyncExitStack

import anyio

from ._loading import load, named_store
from ._terminal import CommandError, Commands, note


def register(commands: Commands) -> None:
    parser = commands.add_parser(
        "worker",
        help="run sessions that Temporal schedules",
        description="Run sessions that Temporal schedules. SIGTERM or Ctrl-C hands them to other workers and exits.",
    )
    parser.add_argument("factory", metavar="FILE.py:FACTORY", help="a function of store and session, giving an Agent")
    parser.add_argument(
        "--store", metavar="URL", required=True, help="a postgresql:// URL, a SQLite file, or a store as FILE.py:NAME"
    )
    parser.add_argument("--temporal", metavar="ADDRESS", required=True, help="Temporal's HOST:PORT")
    parser.add_argument("--task-queue", metavar="NAME", default="hookbus", help="default: %(default)s")
    parser.add_argument(
        "--connect", metavar="FILE.py:NAME", help="a dict of options for Temporal's Client.connect: namespace, tls, ..."
    )
    parser.add_argument("--max-sessions", metavar="N", type=int, default=32, help="at a time; default: %(default)s")
    parser.add_argument(
        "--grace", metavar="SECONDS", type=float, default=25, help="the longest drain; default: %(default)s"
    )
    parser.add_argument(
        "--retired", metavar="NAME", action="append", default=[], help="a hook or guard that is gone; may be repeated"
    )
    parser.add_argument("--debug", action="store_true", help="log failures in full, which may quote private text")
    parser.set_defaults(run=_run)


async def _run(args: argparse.Namespace) -> int:
    factory, connect = load(args.factory), load(args.connect) if args.connect else {}
    if not isinstance(connect, Mapping):
        raise CommandError(f"{args.connect} must be a dict, as in {{'namespace': 'agents', 'tls': True}}.")
    logging.basicConfig(format="%(asctime)s %(levelname)s %(message)s")
    if args.debug:
        logging.getLogger("hookbus").setLevel(logging.DEBUG)
    options = {name: getattr(args, name) for name in ("task_queue", "max_sessions", "grace", "retired")}
    async with AsyncExitStack() as stack:
        try:
            from ..bridges.temporal import open_worker

            store = named_store(args.store)
            await stack.enter_async_context(open_worker(factory, store, args.temporal, connect=connect, **options))
        except (ModuleNotFoundError, ConnectionError, TypeError, ValueError) as error:
            raise CommandError(str(error)) from error
        with anyio.open_signal_receiver(signal.SIGTERM, signal.SIGINT) as signals:
            note(f"Working on the task queue {args.task_queue!r} at {args.temporal}.")
            await anext(signals)
        signal.signal(signal.SIGINT, signal.SIG_DFL)  # A KeyboardInterrupt would still wait for the SDK to shut down.
        note(f"Draining, for at most {args.grace:g} s. A second signal stops at once.")
    note("Stopped.")
    return 0
