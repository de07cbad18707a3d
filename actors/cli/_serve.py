"""`hookbus serve`: the console and the relay, on loopback."""

from __future__ import annotations

import asyncio
import logging
import os
import re
import secrets
import socket
import sys
import tempfile
from functools import partial
from typing import Any

import click

from .._extras import needs
from ._options import load_factory, load_store
from ._terminal import CommandError, note, until_stopped

_LARGEST_MESSAGE = 4 << 20


@click.command
@click.argument("factory", metavar="FILE.py:FACTORY", required=False, type=load_factory)
@click.option("--demo", is_flag=True, help="Serve a scripted support desk, with no file and no key.")
@click.option("--store", "target", metavar="STORE", help="A SQLite file, a postgresql:// URL, or FILE.py:NAME.")
@click.option("--port", metavar="N", type=click.IntRange(0, 65535), default=8765, help="0 takes a free one.")
@click.option("--token", metavar="T", help="The secret that lets people in. By default it is a fresh one.")
async def serve(factory: Any, demo: bool, target: str | None, port: int, token: str | None) -> None:
    """Serve a web page to answer questions and watch runs.

    It listens on 127.0.0.1, and serves the relay and AG-UI too. FACTORY is a function of `store` and `session` that
    returns an Agent.
    """
    if demo == bool(factory):
        raise CommandError("Give either FILE.py:FACTORY or --demo.")
    if not demo and not target:
        raise CommandError("The console shows what a store holds. Name one, as in --store runs.db.")
    if token is not None and not re.fullmatch(r"[!-~]+", token):
        raise CommandError("--token takes ASCII text with no spaces or line ends. Leave it out to get a fresh one.")
    with needs("serve"):
        import hypercorn.asyncio

        from .._console import demo as desk
        from .._console.app import Console
    logging.basicConfig(format="%(asctime)s %(levelname)s %(message)s")
    secret = token or secrets.token_urlsafe(24)
    with _listen(port) as listener, tempfile.TemporaryDirectory() as scratch:
        store = load_store(target or os.path.join(scratch, "demo.db"))
        await store.sessions()  # A store that cannot be read is better found now than on the page.
        if demo:
            await desk.open_tickets(store)
        console: Any = Console(factory or desk.make_agent, store, secret, notice=desk.NOTICE if demo else "")
        fragment = "" if token else f"#token={secret}"  # A browser sends no fragment, so no log can hold it.
        news = f"The console is at http://127.0.0.1:{listener.getsockname()[1]}/{fragment}"
        config = hypercorn.Config.from_mapping(
            bind=f"fd://{listener.detach()}",
            errorlog=logging.getLogger("hypercorn.error"),
            graceful_timeout=0.2,  # Pages keep their sockets open, and would be waited for.
            websocket_max_message_size=_LARGEST_MESSAGE,
        )
        asyncio.get_running_loop().set_exception_handler(_log_unless_cancelled)
        await hypercorn.asyncio.serve(console, config, shutdown_trigger=partial(until_stopped, sys.stdout, news))
    note("Stopped.")


def _log_unless_cancelled(loop: asyncio.AbstractEventLoop, context: dict[str, Any]) -> None:
    """Python 3.11 reports each connection that is still open at the end as an error."""
    if not isinstance(context.get("exception"), asyncio.CancelledError):
        loop.default_exception_handler(context)


def _listen(port: int) -> socket.socket:
    try:
        return socket.create_server(("127.0.0.1", port))
    except OSError as error:
        raise CommandError(
            f"Port {port} cannot be used: {os.strerror(error.errno or 0)}. Choose another with --port."
        ) from None
