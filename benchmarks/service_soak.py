"""Keep many streaming chats going in one process, and report its memory, its requests a second and their latency.

Each client sends the benchmarks' chat request again and again, with the deltas 2 ms apart, and begins a new session
after every five. Each framework has a process of its own, one after the other. It needs the `bench` extra.
"""

from __future__ import annotations

import argparse
import asyncio
import multiprocessing
import sys
from concurrent.futures import ProcessPoolExecutor
from time import perf_counter

import psutil

from . import service_chats as chats
from .harness import US
from .service import PAUSE, SESSIONS, Load
from .service_api import running_api

_SERVICES: dict[str, chats.Service] = {
    US: chats.ours_with_fsync,
    "strands": chats.strands,
    "pydantic-ai": chats.pydantic_ai,
}
_READINGS = 10


async def _soak(name: str, url: str, clients: int, seconds: float) -> None:
    load, began = Load(), perf_counter()
    async with asyncio.TaskGroup() as group:
        group.create_task(load.run(_SERVICES[name], url, clients, seconds))
        for reading in range(1, _READINGS + 1):
            await asyncio.sleep(began + seconds * reading / _READINGS - perf_counter())
            megabytes, requests = psutil.Process().memory_info().rss / 1e6, len(load.latencies)
            print(f"  {perf_counter() - began:6.0f} s {requests:8,} requests {megabytes:6.0f} MB", flush=True)
    median, p99 = load.percentile(50), load.percentile(99)
    print(f"{name}: {load.rate:.1f} requests a second, median {median:.2f} s, p99 {p99:.2f} s\n", flush=True)


def _run(name: str, url: str, clients: int, seconds: float) -> None:
    print(f"{name}, {clients} sessions at a time", flush=True)
    asyncio.run(_soak(name, url, clients, seconds))


def main() -> int:
    parser = argparse.ArgumentParser("python -m benchmarks.service_soak", description=__doc__)
    parser.add_argument("--sessions", type=int, default=SESSIONS, metavar="N", help="at a time; default: %(default)s")
    parser.add_argument("--seconds", type=float, default=300, help="for each framework; default: %(default)s")
    parser.add_argument("--only", choices=list(_SERVICES), help="leave the others out")
    options = parser.parse_args()
    if options.sessions < 2 or not options.seconds >= 1:
        parser.error("--sessions takes 2 or more, and --seconds 1 or more")
    for name in [options.only] if options.only else _SERVICES:
        with running_api(PAUSE) as url, ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as process:
            process.submit(_run, name, url, options.sessions, options.seconds).result()
    return 0


if __name__ == "__main__":
    sys.exit(main())
