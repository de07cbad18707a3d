"""Nothing is stored that cannot be read back, and what earlier versions stored so opens."""

import datetime
import json
import threading
import zlib

import pydantic
import pytest

from actors import Agent, StateError, StoreError, ToolContext, tool
from actors.journal import Progressed, Prompted, StateChanged
from actors.stores import MemoryStore, SQLiteStore, read_session, summarize_sessions
from actors.testing import ScriptedModel, call, turn
from hookbus import Image, Message, Usage
from tests.stores.shop import connect, journal, sql


async def test_an_entry_that_could_not_be_read_is_refused_with_all_of_its_commit(target):
    for store in (MemoryStore(), connect(target)):
        async with store.lease("s", print) as lease:
            with pytest.raises(StoreError, match=r"could not be read back.*\$\.text"):
                await lease.append(
                    0, [Prompted("i", 1.0, Message.user("Hi.")), Progressed("i", 1.0, "c", None)], "idle"
                )
        assert await journal(store) == []


@pytest.mark.parametrize(
    ("right", "wrong"),
    [
        ('"media_type":"image/png"', '"media_type":null'),
        ('"media_type":"image/png"', '"media_type":["image/png",null]'),
        ('"input_tokens":12', '"input_tokens":null'),
        ('"input_tokens":12', '"input_tokens":12.5'),
        ('"input_tokens":12', '"input_tokens":"12"'),
        ('"stop_reason":"end_turn"', '"stop_reason":null'),
        ('"model":"scripted"', '"model":4'),
    ],
)
async def test_a_session_that_was_stored_with_a_value_of_the_wrong_type_opens_and_goes_on(path, right, wrong):
    model = ScriptedModel([turn("A cat.", usage=Usage(12)), "Bye."], id="scripted")
    async with Agent(model, store=SQLiteStore(path), session="s") as agent:
        await agent.invoke([Image(b"\x89PNG", "image/png"), "Look."])
    rows = sql(
        path, f"SELECT number, replace(entry, '{right}', '{wrong}') FROM hookbus_entries WHERE instr(entry, '{right}')"
    )
    for number, entry in rows:
        values = f"entry = '{entry}', checksum = {zlib.crc32(entry.encode())}"
        sql(path, f"UPDATE hookbus_entries SET {values} WHERE number = {number}")
    sql(path, "UPDATE hookbus_sessions SET summary = NULL")
    assert rows and [summary.problem async for summary in summarize_sessions(SQLiteStore(path))] == [None]
    async with Agent(model, store=(store := SQLiteStore(path)), session="s") as agent:
        await agent.invoke("Thanks.")
    texts = [message.text for message in (await read_session(store, "s")).messages]
    assert texts[1:] == ["A cat.", "Thanks.", "Bye."] and "Look." in texts[0]


class Order(pydantic.BaseModel):
    id: int
    due: datetime.date


async def test_a_pydantic_model_in_a_state_is_its_json_before_and_after_a_restart():
    order, plain = Order(id=7, due=datetime.date(2030, 1, 2)), {"id": 7, "due": "2030-01-02"}

    @tool
    def note(context: ToolContext) -> None:
        context.state["orders"].append({"open": order})
        context.invocation_state["last"] = order

    store, state = MemoryStore(), {"first": order, "orders": []}
    async with Agent(ScriptedModel([call("note"), "Done."]), tools=[note], state=state, store=store) as agent:
        result = await agent.invoke("Go.", invocation_state={"given": order})
    assert agent.state == (await read_session(store, agent.session_id)).state
    assert agent.state == {"first": plain, "orders": [{"open": plain}]}
    assert result.invocation_state == {"given": plain, "last": plain}


async def test_what_is_not_json_beside_a_model_is_still_refused():
    async with Agent(ScriptedModel(["Done."]), store=MemoryStore()) as agent:
        agent.state["both"] = [Order(id=7, due=datetime.date.min), float("nan"), {1, 2}]
        with pytest.raises(StateError, match="both"):
            await agent.invoke("Go.")


async def test_a_state_that_is_read_in_any_way_is_the_agents_own_and_its_changes_are_saved():
    ways = [
        lambda state: state["cart"],
        lambda state: state.get("cart"),
        lambda state: state.setdefault("cart", []),
        lambda state: next(iter(state.values())),
        lambda state: dict(state.items())["cart"],
        lambda state: {**state}["cart"],
        lambda state: state.copy()["cart"],
        lambda state: (state | {})["cart"],
        lambda state: ({} | state)["cart"],
    ]
    store, defaults = MemoryStore(), {"cart": []}
    for number, way in enumerate(ways):
        async with Agent(ScriptedModel(["Done."]), state=defaults, store=store, session="s") as agent:
            way(agent.state).append(number)
            assert json.loads(json.dumps(agent.state)) == {"cart": [*range(number + 1)]}
            await agent.invoke("Go.")
    assert (await read_session(store, "s")).state == {"cart": [*range(len(ways))]}
    assert defaults == {"cart": []}
    assert sum(type(entry) is StateChanged for entry in await journal(store)) == len(ways)


async def test_a_write_is_not_undone_by_another_threads_first_read_of_that_key():
    agent = Agent(ScriptedModel([]), state={"records": [{"id": number} for number in range(100_000)]})
    reader = threading.Thread(target=agent.state.get, args=["records"])
    reader.start()  # It returns when the reader first gives way, which is in the middle of its copy.
    agent.state["records"] = "new"
    reader.join()
    assert agent.state == {"records": "new"}
