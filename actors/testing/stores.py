"""The tests that every store must pass. This module needs pytest."""

from __future__ import annotations

from collections.abc import Sequence

import anyio
import pytest

from hookbus import Image, Message, Reason

from .._errors import LeaseLost, SessionBusy
from ..journal import Entry, Phase, Prompted, SessionInfo, Store
from ..stores import list_sessions, read_entries

__all__ = ["StoreSuite"]

_PATIENCE = 30  # Seconds before a wait counts as a hang.
_MANY = 600  # More than a page of the stores that ship.


class StoreSuite:
    """Subclass this under a name that starts with `Test`, and give it a fixture `store` that is an empty store.

    The tests run on asyncio and on trio, through anyio's plugin. For one loop, add a fixture `anyio_backend` that
    returns its name.
    """

    pytestmark = pytest.mark.anyio

    async def test_an_unknown_session_is_empty(self, store: Store) -> None:
        for session in ("nobody", "", "nul\0", "\udcff"):
            assert not await store.read(session)
            assert await store.delete(session) is False
        assert not await store.sessions()

    async def test_entries_come_back_in_order_from_any_number(self, store: Store) -> None:
        entries = _entries(*map(str, range(_MANY)))
        async with store.lease("s", _ignore) as lease:
            await lease.append(0, entries[:2], "running")
            assert list(await store.read("s")) == entries[:2]
            await lease.append(2, entries[2:], "idle")
        assert await _journal(store) == entries
        assert list(await store.read("s", _MANY - 1)) == entries[-1:]
        assert not await store.read("s", _MANY)
        assert not await store.read("s", _MANY + 1)

    async def test_any_text_and_any_bytes_come_back_the_same(self, store: Store) -> None:
        entries = _entries("nul \0 and \\u0000", "'; DROP TABLE x; -- %s ?", "\ufeff\r\n é 日本 🙂", "x" * 2**20)
        entries.append(Prompted("i", 1_700_000_000.123456, Message.user(Image(bytes(range(256)), "image/png"))))
        await _write(store, "s", entries)
        assert await _journal(store) == entries

    async def test_ids_are_exact_and_listed_by_code_point(self, store: Store) -> None:
        ids = ["a", "A", "a ", "a%", "a_", "B", "1", "01", "../a", "it's ?", "é", "e\u0301", "🙂" * 256]
        for session in ids:
            await _write(store, session, _entries(f"for {session}"))
        assert [info.id async for info in list_sessions(store)] == sorted(ids)
        for session in ids:
            assert await _journal(store, session) == _entries(f"for {session}")

    @pytest.mark.parametrize("expected", [0, 1, 3])
    async def test_an_append_at_the_wrong_number_adds_nothing(self, store: Store, expected: int) -> None:
        await _write(store, "s", entries := _entries("one", "two"))
        async with store.lease("s", _ignore) as lease:
            with pytest.raises(LeaseLost):
                await lease.append(expected, _entries("late", "later"), "paused")
        assert await _journal(store) == entries
        assert (await store.sessions())[0].phase == "idle"

    async def test_a_lease_shuts_others_out_of_its_session_only(self, store: Store) -> None:
        async with store.lease("s", _ignore) as lease:
            with pytest.raises(SessionBusy):
                await _write(store, "s", _entries("intruder"))
            await _write(store, "other", _entries("neighbour"))
            await lease.append(0, _entries("owner"), "idle")
        assert await _journal(store) == _entries("owner")

    async def test_of_racing_owners_one_gets_the_lease(self, store: Store) -> None:
        outcomes: list[str] = []
        everyone_tried = anyio.Event()

        def note(outcome: str) -> None:
            outcomes.append(outcome)
            if len(outcomes) == 8:
                everyone_tried.set()

        async def race() -> None:
            try:
                async with store.lease("s", _ignore):
                    note("won")
                    await everyone_tried.wait()
            except SessionBusy:
                note("busy")

        with anyio.fail_after(_PATIENCE):
            async with anyio.create_task_group() as group:
                for _ in range(8):
                    group.start_soon(race)
        assert sorted(outcomes) == ["busy"] * 7 + ["won"]

    async def test_a_past_owner_cannot_write(self, store: Store) -> None:
        async with store.lease("s", _ignore) as past:
            await past.append(0, _entries("one"), "idle")
        with pytest.raises(LeaseLost):
            await past.append(1, _entries("stale"), "idle")
        async with store.lease("s", _ignore):
            with pytest.raises(LeaseLost):
                await past.append(1, _entries("stale"), "idle")
        assert await _journal(store) == _entries("one")

    async def test_an_error_passes_through_a_lease_and_frees_it(self, store: Store) -> None:
        with pytest.raises(ZeroDivisionError):
            async with store.lease("s", _ignore):
                raise ZeroDivisionError
        await _write(store, "s", _entries("next"))

    async def test_cancellation_interrupts_neither_an_append_nor_a_release(self, store: Store) -> None:
        with anyio.CancelScope() as scope:
            async with store.lease("s", _ignore) as lease:
                scope.cancel()
                await lease.append(0, _entries("one"), "idle")
        assert not scope.cancelled_caught
        assert list(await store.sessions()) == [SessionInfo("s", "idle", False, 1, 1.0)]

    async def test_a_signal_reaches_the_present_holder_and_no_later_one(self, store: Store) -> None:
        received: list[Reason] = []
        first, second = Reason("first", "Stop \0 é."), Reason("second", "Stop again.")
        await _write(store, "s", _entries("one"))
        assert await store.signal("s", first) is False
        async with store.lease("s", _ignore):
            assert await store.signal("s", first) is True
        async with store.lease("s", received.append), store.lease("other", _ignore):
            await anyio.sleep(0.4)  # A store that polls gets its chance to deliver the old one.
            assert await store.signal("other", first) is True
            assert await store.signal("s", second) is True
            with anyio.fail_after(_PATIENCE):
                while not received:
                    await anyio.sleep(0.02)
        assert received == [second]

    async def test_a_listing_shows_each_session_that_has_entries(self, store: Store) -> None:
        await _write(store, "crashed", _entries("one"), "running")
        await _write(store, "paused", _entries("one", "two"), "paused")
        async with store.lease("empty", _ignore), store.lease("running", _ignore) as lease:
            await lease.append(0, _entries("one"), "running")
            assert [info async for info in list_sessions(store)] == [
                SessionInfo("crashed", "running", leased=False, entries=1, updated=1.0),
                SessionInfo("paused", "paused", leased=False, entries=2, updated=2.0),
                SessionInfo("running", "running", leased=True, entries=1, updated=1.0),
            ]
        assert [info.id async for info in list_sessions(store, "running")] == ["crashed", "running"]
        assert (await store.sessions("crashed"))[0].id == "paused"
        assert not await store.sessions("running")

    async def test_a_deleted_session_is_gone_and_its_id_is_free(self, store: Store) -> None:
        await _write(store, "s", _entries("one", "two"))
        await _write(store, "other", _entries("kept"))
        async with store.lease("s", _ignore):
            with pytest.raises(SessionBusy):
                await store.delete("s")
        assert await store.delete("s") is True
        assert await store.delete("s") is False
        assert [info.id async for info in list_sessions(store)] == ["other"]
        await _write(store, "s", _entries("anew"))
        assert await _journal(store) == _entries("anew")
        assert await _journal(store, "other") == _entries("kept")


def _ignore(reason: Reason) -> None:
    pass


def _entries(*texts: str) -> list[Entry]:
    return [Prompted("i", float(time), Message.user(text)) for time, text in enumerate(texts, 1)]


async def _write(store: Store, session: str, entries: Sequence[Entry], phase: Phase = "idle") -> None:
    async with store.lease(session, _ignore) as lease:
        await lease.append(0, entries, phase)


async def _journal(store: Store, session: str = "s") -> list[Entry]:
    return [entry async for entry in read_entries(store, session)]
