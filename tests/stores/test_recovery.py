"""A process dies, and another goes on."""

import itertools
import os
import signal
from contextlib import asynccontextmanager, suppress

import anyio
import pytest

from actors import Agent, AnswerError, SessionBusy, SessionError, tool
from actors.journal import Answered, CallEnded, CallJudged, StoreWrapper
from actors.stores import read_session
from actors.testing import call
from tests.api_rules import check_history
from tests.stores.processes import PATIENCE, until_free
from tests.stores.shop import EFFECTS, Ledger, connect, journal, model, shop


def die():
    os.kill(os.getpid(), signal.SIGKILL)


class Doomed(StoreWrapper):
    """A store that reports each commit, and kills its process at the given point: each commit has one on each side."""

    def __init__(self, store, parent, point):
        self.inner, self._parent, self._points = store, parent, itertools.count(-point)

    @asynccontextmanager
    async def lease(self, *arguments):
        async with self.inner.lease(*arguments) as self._lease:
            yield self

    async def append(self, expected, entries, phase):
        if next(self._points) == 0:
            die()
        await self._lease.append(expected, entries, phase)
        self._parent.send([repr(entry) for entry in entries])
        if next(self._points) == 0:
            die()


async def finish(store, ledger, session):
    """Take the session to its end, from wherever it stands."""
    saved = await read_session(store, session) if await store.read(session) else None
    async with shop(store, ledger, session) as agent:
        if saved is None:
            result = await agent.invoke("Settle my order.")
        else:
            result = await agent.resume() if saved.phase == "running" else saved.result
        while result.interrupts:
            result = await agent.resume({question.id: True for question in result.interrupts})
    return result.text


async def finish_or_die(parent, target, ledger, session, point):
    return await finish(Doomed(connect(target, lease_time=0.05), parent, point), ledger, session)


async def test_a_kill_at_every_commit_point_repeats_nothing_and_loses_nothing(target, tmp_path, spawn):
    store, unknown = connect(target), set()
    for point in itertools.count():
        session, ledger, committed = f"point {point}", Ledger(tmp_path / f"ledger {point}"), []
        child = spawn(finish_or_die, target, ledger, session, point)
        try:
            while isinstance(message := await child.receive(), list):
                committed += message
        except EOFError:
            await until_free(store, session)
        else:
            break
        assert await finish_when_free(store, ledger, session) == "Done."

        entries, saved = await journal(store, session), await read_session(store, session)
        assert [repr(entry) for entry in entries[: len(committed)]] == committed
        check_history(saved.messages, paused=True)
        assert len(set(ledger.lines)) == len(ledger.lines)
        assert sum(isinstance(entry, Answered) for entry in entries) == 1
        inputs = {entry.call_id: entry.input for entry in entries if isinstance(entry, CallJudged)}
        ended = [(*inputs[e.call_id].values(), e.status) for e in entries if isinstance(e, CallEnded)]
        assert len(ended) == len(EFFECTS) + 1  # And the delegate's.
        for effect in EFFECTS:
            [status] = [status for value, status in ended if effect.endswith(f" {value}")]
            assert status == "unknown" or (status == "ok" and effect in ledger.lines)
            unknown |= {(effect, effect in ledger.lines)} if status == "unknown" else set()
        assert saved.state.get("charged", []) == [
            value for value, status in ended if f"charge {value}" in EFFECTS and status == "ok"
        ]
    assert (message, sorted(ledger.lines)) == ("Done.", EFFECTS)
    # Each call was caught between its intent and its effect, and between its effect and its result.
    assert unknown >= set(itertools.product(["charge tea", "charge fee", "refund 40", "charge cake"], [False, True]))


async def finish_when_free(store, ledger, session):
    """A lease on a session with no entries is in no listing, so only trying shows that it has lapsed."""
    with anyio.fail_after(PATIENCE):
        while True:
            with suppress(SessionBusy):
                return await finish(store, ledger, session)
            await anyio.sleep(0.02)


def courier(store, ledger, idempotent):
    @tool(idempotent=idempotent)
    def ship() -> str:
        ledger.add("ship")
        if len(ledger.lines) == 1:
            die()
        return "shipped"

    return Agent(model(call("ship"), "Done."), tools=[ship], store=store, session="s")


async def ship_and_die(parent, target, ledger, idempotent):
    async with courier(connect(target, lease_time=0.05), ledger, idempotent) as agent:
        await agent.invoke("Ship it.")


async def crashed(spawn, target, ledger, idempotent=False):
    with pytest.raises(EOFError):
        await spawn(ship_and_die, target, ledger, idempotent).receive()
    await until_free(store := connect(target))
    return courier(store, ledger, idempotent)


@pytest.mark.parametrize(("idempotent", "status", "runs"), [(False, "unknown", 1), (True, "ok", 2)])
async def test_only_an_idempotent_tool_is_started_again(target, ledger, spawn, idempotent, status, runs):
    async with await crashed(spawn, target, ledger, idempotent) as agent:
        result = await agent.resume()
    assert (result.text, result.tool_calls[0].status, len(ledger.lines)) == ("Done.", status, runs)


async def test_a_crashed_session_takes_no_prompt_and_no_answer_until_it_is_cancelled(target, ledger, spawn):
    async with await crashed(spawn, target, ledger) as agent:
        with pytest.raises(SessionError, match=r"did not finish. Call resume\(\) or cancel\(\)"):
            await agent.invoke("Again.")
        with pytest.raises(AnswerError, match="crashed"):
            await agent.resume({"approval": True})
        await agent.cancel()
        assert "unknown whether this call took effect" in agent.messages[-1].results[0].text
        assert (await agent.invoke("Again.")).text == "Done."
    assert ledger.lines == ["ship"]
