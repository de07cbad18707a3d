"""A loopback relay in front of the tests' PostgreSQL, which loses or delays what passes."""

import socket
import threading
from contextlib import suppress


class Proxy:
    """Once a request contains `marker`, `fault` happens: `lose request`, `lose reply` or `hold replies`.

    `url` is the given one, by way of this proxy.
    """

    def __init__(self, port, url):
        self.marker, self.fault = None, None
        self.struck, self.released = threading.Event(), threading.Event()
        self._port, self._sockets = port, [socket.create_server(("127.0.0.1", 0))]
        self.url = url.replace(f":{port}/", f":{self._sockets[0].getsockname()[1]}/")
        self._start(self._accept, self._sockets[0])

    def close(self):
        self.released.set()
        for each in self._sockets:
            with suppress(OSError), each:
                each.shutdown(socket.SHUT_RDWR)

    def _start(self, work, *sockets):
        def until_either_ends():
            with suppress(OSError):
                work(*sockets)
            for each in sockets:
                with suppress(OSError):
                    each.shutdown(socket.SHUT_RDWR)

        threading.Thread(target=until_either_ends, daemon=True).start()

    def _accept(self, listener):
        while True:
            self._serve(listener.accept()[0], socket.create_connection(("127.0.0.1", self._port)))

    def _serve(self, client, server):
        doomed = threading.Event()

        def requests(client, server):
            while data := client.recv(65536):
                if self.marker and self.marker in data and not self.struck.is_set():
                    self.struck.set()
                    if self.fault == "lose request":
                        return
                    if self.fault == "lose reply":
                        doomed.set()
                server.sendall(data)

        def replies(client, server):
            while data := server.recv(65536):
                if doomed.is_set():
                    if data.endswith(b"Z\0\0\0\5I"):  # ReadyForQuery, outside a transaction: it has committed.
                        return
                    continue
                if self.fault == "hold replies" and self.struck.is_set():
                    self.released.wait()
                client.sendall(data)

        for each in client, server:
            each.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        self._sockets += client, server
        self._start(requests, client, server)
        self._start(replies, client, server)
