"""A loopback relay in front of the tests' PostgreSQL, which loses or delays what passes."""

from contextlib import suppress
from functools import partial

import trio


class Proxy:
    """Once a request contains `marker`, `fault` happens: `lose request`, `lose reply` or `hold replies`."""

    def __init__(self, port):
        self._port = port
        self.marker, self.fault = None, None
        self.struck, self.released = trio.Event(), trio.Event()

    async def start(self, nursery, url):
        """From here on `self.url` is `url`, by way of this proxy."""
        [listener] = await nursery.start(partial(trio.serve_tcp, self._serve, 0, host="127.0.0.1"))
        self.url = url.replace(f":{self._port}/", f":{listener.socket.getsockname()[1]}/")

    async def _serve(self, client):
        doomed = False

        async def requests():
            nonlocal doomed
            async for data in client:
                if self.marker and self.marker in data and not self.struck.is_set():
                    self.struck.set()
                    if self.fault == "lose request":
                        return
                    doomed = self.fault == "lose reply"
                await server.send_all(data)

        async def replies():
            async for data in server:
                if doomed:
                    if data.endswith(b"Z\0\0\0\5I"):  # ReadyForQuery, outside a transaction: it has committed.
                        return
                    continue
                if self.fault == "hold replies" and self.struck.is_set():
                    await self.released.wait()
                await client.send_all(data)

        async def until_either_ends(direction):
            with suppress(trio.BrokenResourceError):
                await direction()
            nursery.cancel_scope.cancel()

        async with await trio.open_tcp_stream("127.0.0.1", self._port) as server, trio.open_nursery() as nursery:
            nursery.start_soon(until_either_ends, requests)
            nursery.start_soon(until_either_ends, replies)
