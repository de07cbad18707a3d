"""An ASGI app on a loopback port, served from a thread."""

import socket
import threading
from concurrent.futures import Future
from contextlib import contextmanager

import hypercorn.trio
import trio
import uvicorn

PATIENCE = 30


@contextmanager
def under_uvicorn(app, port=0):
    ready = threading.Event()

    class Server(uvicorn.Server):
        async def startup(self, sockets):
            await super().startup(sockets)
            ready.set()

    server = Server(uvicorn.Config(app, log_config=None, access_log=False, timeout_graceful_shutdown=1))
    with socket.create_server(("127.0.0.1", port)) as listener:
        thread = threading.Thread(target=server.run, args=[[listener]], daemon=True)
        thread.start()
        try:
            assert ready.wait(PATIENCE)
            yield f"http://127.0.0.1:{listener.getsockname()[1]}"
        finally:
            server.should_exit = True
            thread.join(PATIENCE)
            assert not thread.is_alive()


@contextmanager
def under_hypercorn(app):
    started, stop = Future(), trio.Event()
    config = hypercorn.Config.from_mapping(bind="127.0.0.1:0", graceful_timeout=1, loglevel="WARNING")

    async def serve(task_status):
        await hypercorn.trio.serve(app, config, shutdown_trigger=stop.wait, task_status=task_status)

    async def main():
        async with trio.open_nursery() as nursery:
            started.set_result((await nursery.start(serve), trio.lowlevel.current_trio_token()))

    thread = threading.Thread(target=trio.run, args=[main], daemon=True)
    thread.start()
    (url,), token = started.result(PATIENCE)
    try:
        yield url
    finally:
        token.run_sync_soon(stop.set)
        thread.join(PATIENCE)
        assert not thread.is_alive()
