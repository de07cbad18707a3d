"""`hookbus serve` as a process of its own."""

import asyncio
import json
import os
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from pathlib import Path

from websockets.sync.client import connect

from actors.stores import open_store, read_entries
from tests.console import shop

ROOT = Path(__file__).parents[2]
PATIENCE = 30
TOKEN = "a/token+with=signs"


class Server:
    def __init__(self, *args):
        self.args = args
        self.start("0")

    def start(self, port=None):
        command = [sys.executable, "-m", "actors.cli", "serve", *self.args, "--port", port or self.url.split(":")[2]]
        environment = {**os.environ, "PYTHONPATH": str(ROOT)}
        self.process = subprocess.Popen(command, stdout=-1, stderr=-1, text=True, env=environment)
        self.printed = self.process.stdout.readline()
        assert self.printed, self.process.communicate()[1]
        self.address = self.printed.split()[-1]
        self.url, _, self.token = self.address.partition("/#token=")
        self.url = self.url.rstrip("/")

    def kill(self):
        self.process.kill()
        self.process.communicate()

    def stop(self):
        """Return the exit code, and all that was written after the address."""
        self.process.terminate()
        written = "".join(self.process.communicate(timeout=PATIENCE))
        return self.process.returncode, written

    @contextmanager
    def socket(self, token, **options):
        with connect(f"{self.url.replace('http', 'ws')}/console", proxy=None, **options) as socket:
            socket.send(json.dumps({"token": token}))
            yield socket


def ask(socket, **request):
    """Send a request as the page does, and return the first reply to it."""
    socket.send(json.dumps({**request, "ref": 1}))
    while not (message := json.loads(socket.recv(PATIENCE))).get("ref"):
        pass
    return message


def apart(function, *args):
    """Call it in a thread, since Playwright keeps an event loop running in this one."""
    with ThreadPoolExecutor(1) as pool:
        return pool.submit(function, *args).result()


def finish(coroutine):
    return apart(asyncio.run, coroutine)


def elsewhere(target, session, *prompts, make_agent=shop.make_agent):
    """Run prompts outside the server, as another process on its store would."""

    async def run():
        async with make_agent(open_store(str(target)), session) as agent:
            texts = [prompt if isinstance(prompt, str) else json.dumps(prompt) for prompt in prompts]
            return [await agent.invoke(text, by="sam") for text in texts][-1]

    return finish(run())


def journal(target, session, kind):
    async def read():
        return [entry async for entry in read_entries(open_store(str(target)), session) if isinstance(entry, kind)]

    return finish(read())
