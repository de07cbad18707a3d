"""The connections that all models of one event loop share.

A service starts an agent for each request. A client for each would load the certificates again and shake hands again,
which costs more than all the rest of the request. Models with different keys use the same pool, so it keeps no cookie.
"""

from __future__ import annotations

import functools
import os
import ssl
from collections.abc import AsyncIterator
from contextlib import aclosing
from http.cookiejar import CookieJar, DefaultCookiePolicy
from typing import Any
from urllib.request import getproxies

import aiohttp
import anyio
import httpx2

from hookbus.lowlevel import LoopLocal, on_trio

_LONGEST_ERROR = 2**20

# By the process too: after a fork, the parent's sockets must be neither used nor closed.
_pools: LoopLocal[dict[tuple[int, object], tuple[httpx2.AsyncClient, object]]] = LoopLocal(dict)


async def shared_pool(sdk: Any) -> httpx2.AsyncClient:
    """This event loop's one HTTP client for an SDK. It closes when the loop ends."""
    pools, key = _pools.get(), (os.getpid(), sdk)
    if key not in pools:
        lifetime = _until_the_loop_ends(_new_pool(sdk))
        pools[key] = await anext(lifetime), lifetime
    return pools[key][0]


async def _until_the_loop_ends(pool: httpx2.AsyncClient) -> AsyncIterator[httpx2.AsyncClient]:
    """Both loops close their unfinished generators at the end. A task would hang a program that awaits all tasks."""
    try:
        yield limit_errors(pool)
    finally:
        with anyio.move_on_after(1, shield=True):
            await pool.aclose()


def _new_pool(sdk: Any) -> Any:
    certificates = _certificates(os.environ.get("SSL_CERT_FILE"), os.environ.get("SSL_CERT_DIR"))
    settings = {"verify": certificates, "cookies": CookieJar(DefaultCookiePolicy(allowed_domains=[]))}
    # There is no cap on connections. With one, a call would wait for another's, and that would look like a stall.
    if on_trio() or getproxies().keys() & {"http", "https", "all"}:  # aiohttp knows neither trio nor SOCKS.
        return sdk.DefaultAsyncHttpxClient(limits=httpx2.Limits(max_keepalive_connections=100), **settings)
    pool = sdk.DefaultAioHttpClient(**settings)
    # The SDK has no option for this, and the session that it would make has a cap of 100 and keeps cookies.
    pool._transport.client = aiohttp.ClientSession(
        connector=_Connector(limit=0, ssl=certificates, keepalive_timeout=5),
        cookie_jar=aiohttp.DummyCookieJar(),
    )
    return pool


class _Connector(aiohttp.TCPConnector):
    """A loop that is driven by `run_until_complete` never closes its pool. The user can do nothing about that, so
    aiohttp is kept from printing a complaint. The sockets close when they are collected.
    """

    @property
    def closed(self) -> bool:
        return super().closed or not self._loop.is_running()

    def __del__(self, _warnings: Any = None) -> None:
        pass


@functools.cache
def _certificates(*settings: str | None) -> ssl.SSLContext:
    """The settings are those that httpx2 reads. They are arguments so that a change of one is not missed."""
    return httpx2.create_ssl_context()


def limit_errors(client: httpx2.AsyncClient) -> httpx2.AsyncClient:
    """Have a client keep only the start of an error's body. The SDK would read it to its end, however long that is."""
    if _read_start_of_error not in client.event_hooks["response"]:
        client.event_hooks["response"].insert(0, _read_start_of_error)
    return client


async def _read_start_of_error(response: httpx2.Response) -> None:
    if response.is_success:
        return
    body = bytearray()
    async with aclosing(response.aiter_bytes()) as chunks:
        async for chunk in chunks:
            body += chunk
            if len(body) >= _LONGEST_ERROR:
                break
    response._content = bytes(body[:_LONGEST_ERROR])
