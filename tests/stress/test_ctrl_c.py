"""A real SIGINT at seeded lines of a run with a batch, a delegate and a pause. HOOKBUS_CTRL_C=2000 tries more."""

import linecache
import multiprocessing
import os
import random
import re
import signal
import sys
from collections import Counter
from pathlib import Path

import anyio
import pytest

from actors import Agent, InvocationCancelled, SessionBusy, tool
from actors.stores import MemoryStore, SQLiteStore, read_session
from actors.testing import ScriptedModel, call
from hookbus import BeforeToolCallEvent, Message, hook
from hookbus.lowlevel import in_loop
from tests import loops
from tests.api_rules import check_history
from tests.stores.shop import EFFECTS, Ledger, journal, shop
from tests.support import run

MOMENTS = int(os.environ.get("HOOKBUS_CTRL_C", 24))
OURS = tuple(str(Path(__file__).parents[2] / package) for package in ("hookbus", "actors"))


def connect(folder):
    return SQLiteStore(folder / "sessions.db", fsync=False, lease_time=0.2)


async def serve(folder):
    async with shop(connect(folder), Ledger(folder / "ledger")) as agent:
        result = await agent.invoke("Go.")
        await agent.resume({question.id: True for question in result.interrupts})


def interrupted(on, moment, folder, only, report):
    """Send back how many of our lines ran, where the signal was raised, and what came out of the loop."""
    lines, place, outcome = 0, None, None

    def trace(frame, event, argument):
        nonlocal lines, place
        if not frame.f_code.co_filename.startswith(OURS):
            return None
        if only and not re.match(only, linecache.getline(frame.f_code.co_filename, frame.f_lineno or 0)):
            return trace
        if event == "line" and in_loop() and (lines := lines + 1) == moment:
            place = f"{frame.f_code.co_filename}:{frame.f_lineno}"
            signal.raise_signal(signal.SIGINT)
        return trace

    signal.signal(signal.SIGINT, signal.default_int_handler)
    sys.settrace(trace)
    try:
        loops.run(on, serve, folder)
    except* KeyboardInterrupt:
        outcome = "KeyboardInterrupt"
    except* BaseException as others:
        outcome = repr(others)
    report.send((lines, place, outcome))


def attempt(on, moment, folder, only=None):
    folder.mkdir()
    processes = multiprocessing.get_context("forkserver")
    processes.set_forkserver_preload([__name__])
    reader, report = processes.Pipe(duplex=False)
    child = processes.Process(target=interrupted, args=(on, moment, folder, only, report))
    child.start()
    try:
        assert reader.poll(30), f"Ctrl-C at line {moment} left the process hanging"
        return reader.recv()
    finally:
        child.kill()
        child.join()


async def recover(folder):
    store = connect(folder)
    async with shop(store, Ledger(folder / "ledger")) as agent:
        while await journal(store) and (await read_session(store, "s")).phase != "idle":
            try:
                await agent.resume({question.id: True for question in agent.interrupts})
            except SessionBusy:
                await anyio.sleep(0.05)
            except InvocationCancelled:
                pass
        if agent.messages:
            check_history([*agent.messages, Message.user("Again.")])


@pytest.mark.parametrize("on", loops.LOOPS)
def test_the_process_ends_with_keyboard_interrupt_and_the_session_recovers(on, tmp_path):
    total, _, outcome = attempt(on, 0, tmp_path / "whole")
    assert outcome is None
    for moment in random.Random(1).sample(range(1, total * 99 // 100), MOMENTS):
        _, place, outcome = attempt(on, moment, folder := tmp_path / str(moment))
        assert outcome == "KeyboardInterrupt", place
        loops.run(on, recover, folder)
        assert Counter(Ledger(folder / "ledger").lines) <= Counter(EFFECTS), place


def test_no_lock_stays_held_on_trio(tmp_path):
    """A `with` line runs again as its block ends, and an interrupt there would skip the release."""
    taking = r" +with (self\.)?_\w+:$"
    total, _, _ = attempt("trio", 0, tmp_path / "whole", taking)
    for moment in random.Random(1).sample(range(1, total), min(MOMENTS // 2, total - 1)):
        _, place, outcome = attempt("trio", moment, tmp_path / str(moment), taking)
        assert outcome == "KeyboardInterrupt", place


@pytest.mark.parametrize("place", ["hook", "tool", "model", "store"])
def test_on_trio_users_code_is_interrupted_at_once_and_the_runtime_only_where_it_awaits(place):
    survived = []

    def press(here):
        if here == place and not survived:
            signal.raise_signal(signal.SIGINT)
            survived.append(here)

    class Store(MemoryStore):
        def lease(self, *arguments):
            press("store")
            return super().lease(*arguments)

    @tool
    async def work() -> None:
        press("tool")

    model = ScriptedModel([lambda request: press("model") or call("work"), "done"])
    agent = Agent(model, tools=[work], hooks=hook(lambda event: press("hook"), on=BeforeToolCallEvent), store=Store())
    previous = signal.signal(signal.SIGINT, signal.default_int_handler)
    try:
        with pytest.raises(KeyboardInterrupt):
            loops.run("trio", run, agent)
    finally:
        signal.signal(signal.SIGINT, previous)
    assert survived == (["store"] if place == "store" else [])
