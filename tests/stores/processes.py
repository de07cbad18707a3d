"""Real processes, and waits for what they do."""

import os
import threading

import anyio

PATIENCE = 60


def _main(function, parent, arguments):
    try:
        outcome = anyio.run(function, parent, *arguments)
    except Exception as error:
        outcome = error
    parent.send(outcome)


class Child:
    def __init__(self, context, function, arguments):
        self._pipe, theirs = context.Pipe()
        self._process = context.Process(target=_main, args=(function, theirs, arguments))
        self._process.start()
        theirs.close()

    def send(self, message):
        self._pipe.send(message)

    async def receive(self):
        """Its next message, and last what it returned or raised. `EOFError` means that it has died."""
        with anyio.fail_after(PATIENCE):
            await anyio.wait_readable(self._pipe)
        return self._pipe.recv()

    def signal(self, number):
        os.kill(self._process.pid, number)

    def kill(self):
        self._process.kill()
        self._process.join()


async def until_free(store, session="s"):
    with anyio.fail_after(PATIENCE):
        while any(info.leased for info in await store.sessions() if info.id == session):
            await anyio.sleep(0.02)


def heartbeats():
    return [thread for thread in threading.enumerate() if thread.name == "hookbus leases"]


async def until_no_heartbeats():
    with anyio.fail_after(PATIENCE):
        while heartbeats():
            await anyio.sleep(0.01)
