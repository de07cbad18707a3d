"""`hookbus serve`: the console and the relay, on loopback."""

from __future__ import annotations

import argparse
import asyncio
import inspect
import logging
import os
import re
import secrets
import signal
import socket
import sys
import tempfile
from contextlib import ExitStack
from pathlib import Path
from typing import Any

import anyio

from .._extras import needs
from ._loading import load, named_store
from ._terminal import CommandError, Commands, note, write

_LARGEST_MESSAGE = 4 << 20


def register(commands: Commands) -> None:
    summary = "a web page to answer questions and watch runs, with the relay and AG-UI"
    parser = commands.add_parser("serve", help=f"serve {summary}", description=f"Serve {summary}, on 127.0.0.1.")
    agent = parser.add_mutually_exclusive_group(required=True)
    agent.add_argument(
        "factory", metavar="FILE.py:FACTORY", nargs="?", help="a function of store and session, giving an Agent"
    )
    agent.add_argument("--demo", action="store_true", help="serve a scripted support desk, with no file and no key")
    parser.add_argument("--store", help="a SQLite file, a postgresql:// URL, or a store as FILE.py:NAME")
    parser.add_argument("--port", metavar="N", type=int, default=8765, help="0 takes a free one; default: %(default)s")
    parser.add_argument("--token", metavar="T", help="the secret that lets people in; default: a fresh one")
    parser.set_defaults(run=_serve)


async def _serve(args: argparse.Namespace) -> int:
    _check_options(args)
    with needs("serve"):
        import hypercorn.asyncio

        from .._console import demo
        from .._console.app import Console
    factory = demo.make_agent if args.demo else _load_factory(args.factory)
    logging.basicConfig(format="%(asctime)s %(levelname)s %(message)s")
    token = args.token or secrets.token_urlsafe(24)
    with ExitStack() as stack:
        listener = stack.enter_context(_listen(args.port))
        address = f"http://127.0.0.1:{listener.getsockname()[1]}/"
        store = named_store(args.store or str(Path(stack.enter_context(tempfile.TemporaryDirectory())) / "demo.db"))
        await store.sessions()  # A store that cannot be read is better found now than on the page.
        if args.demo:
            await demo.open_tickets(store)
        console: Any = Console(factory, store, token, notice=demo.NOTICE if args.demo else "")
        config = hypercorn.Config.from_mapping(
            bind=f"fd://{listener.detach()}",
            errorlog=logging.getLogger("hypercorn.error"),
            graceful_timeout=0.2,  # Pages keep their sockets open, and would be waited for.
            websocket_max_message_size=_LARGEST_MESSAGE,
        )
        if not args.token:
            address += f"#token={token}"  # A browser sends no fragment to the server, so no log can hold it.
        signals = stack.enter_context(anyio.open_signal_receiver(signal.SIGTERM, signal.SIGINT))

        async def stop_wanted() -> None:
            await anext(signals)
            signal.signal(signal.SIGINT, signal.SIG_DFL)  # A second Ctrl-C does not wait for the runs to close.

        asyncio.get_running_loop().set_exception_handler(_log_unless_cancelled)
        write(sys.stdout, f"The console is at {address}\n")
        await hypercorn.asyncio.serve(console, config, shutdown_trigger=stop_wanted)
    note("Stopped.")
    return 0


def _log_unless_cancelled(loop: asyncio.AbstractEventLoop, context: dict[str, Any]) -> None:
    """Python 3.11 reports each connection that is still open at the end as an error."""
    if not isinstance(context.get("exception"), asyncio.CancelledError):
        loop.default_exception_handler(context)


def _check_options(args: argparse.Namespace) -> None:
    if not args.demo and not args.store:
        raise CommandError("The console shows what a store holds. Name one, as in --store runs.db.")
    if not 0 <= args.port <= 65535:
        raise CommandError("--port takes a number from 0 to 65535.")
    if args.token is not None and not re.fullmatch(r"[!-~]+", args.token):
        raise CommandError("--token takes ASCII text with no spaces or line ends. Leave it out to get a fresh one.")


def _load_factory(target: str) -> Any:
    factory = load(target)
    try:
        inspect.signature(factory).bind(store=None, session="")
    except (TypeError, ValueError):
        raise CommandError(f"{target} must be a function of `store` and `session` that returns an Agent.") from None
    return factory


def _listen(port: int) -> socket.socket:
    try:
        return socket.create_server(("127.0.0.1", port))
    except OSError as error:
        raise CommandError(
            f"Port {port} cannot be used: {os.strerror(error.errno or 0)}. Choose another with --port."
        ) from None
