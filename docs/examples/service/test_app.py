"""The service's own tests, as you would write them with pytest-asyncio."""

import asyncio
import json
from collections.abc import AsyncIterator
from pathlib import Path
from typing import Any

import pytest
from app import app, get_model
from asgi_lifespan import LifespanManager
from httpx import ASGITransport, AsyncClient
from orders import Order

from actors.testing import ScriptedModel, turn
from hookbus import Usage


@pytest.fixture
async def client(tmp_path: Path, monkeypatch: pytest.MonkeyPatch) -> AsyncIterator[AsyncClient]:
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(app, "dependency_overrides", {})
    async with LifespanManager(app, 60, 60), AsyncClient(transport=ASGITransport(app), base_url="http://shop") as http:
        yield http


def signed(user: str) -> dict[str, str]:
    return {"Authorization": f"Bearer {user}-token"}


async def say(client: AsyncClient, user: str, prompt: str, chat: str = "help") -> list[dict[str, Any]]:
    response = await client.post(f"/chats/{chat}", json={"prompt": prompt}, headers=signed(user))
    return [json.loads(line) for line in response.text.splitlines()]


async def is_refunded(order: str) -> bool:
    async with app.state.database() as db:
        return bool((await db.get(Order, order)).refunded)


@pytest.mark.parametrize("approve", [True, False])
async def test_a_refund_waits_for_a_manager_who_answers_once(client: AsyncClient, approve: bool) -> None:
    assert await say(client, "ann", "Refund A1.") == [{"stop_reason": "interrupt"}]
    assert await say(client, "ann", "Hurry.") == [{"error": "SessionError"}]
    (question,) = (await client.get("/inbox", headers=signed("grace"))).json()
    answers = [
        await client.post(question["url"], params={"approve": approve}, headers=signed(user))
        for user in ("ann", "grace", "grace")
    ]
    assert [answer.status_code for answer in answers] == [403, 200, 409]
    assert await is_refunded("A1") == approve


async def test_an_approval_does_not_reach_another_customers_order(client: AsyncClient) -> None:
    await say(client, "ann", "Refund B2.")
    (question,) = (await client.get("/inbox", headers=signed("grace"))).json()
    answer = await client.post(question["url"], params={"approve": True}, headers=signed("grace"))
    assert "no order B2" in answer.json()["text"]
    assert not await is_refunded("B2")


async def test_a_chats_name_cannot_change_the_managers_link(client: AsyncClient) -> None:
    response = await client.post("/chats/a%3Fb", json={"prompt": "Refund A1."}, headers=signed("ann"))
    assert response.status_code == 422


async def test_requests_share_one_mcp_server(client: AsyncClient) -> None:
    await asyncio.gather(say(client, "ann", "Where is A1?"), say(client, "bob", "Where is B2?"))
    lines = await say(client, "ann", "And now A1?")
    assert "".join(line.get("text", "") for line in lines) == "A1 is on its way (inquiry 3)."


async def test_a_budget_covers_all_of_one_users_chats(client: AsyncClient) -> None:
    model = ScriptedModel(lambda request: turn("Hello.", usage=Usage(input_tokens=100_000)))
    app.dependency_overrides[get_model] = lambda: model
    await say(client, "ann", "Hi.", chat="one")
    assert await say(client, "ann", "Hi.", chat="two") == [{"error": "budget_exceeded"}]
    assert (await say(client, "bob", "Hi."))[-1] == {"stop_reason": "end_turn"}
