"""The suite that users run against their own stores, run against ours, and what agents make of each."""

from contextlib import suppress

import anyio
import pytest

from actors import Agent, AnswerError, InvocationCancelled, tool
from actors.journal import StoreWrapper
from actors.stores import MemoryStore, PostgresStore, SQLiteStore, pending_interrupts, read_session
from actors.testing import ScriptedModel, call
from actors.testing.stores import StoreSuite
from hookbus import BeforeToolCallEvent, Reason, guard
from tests.stores.processes import PATIENCE


class WithAgents:
    @pytest.mark.parametrize("since", [[], ["Anew.", "Yes."]], ids=["deleted", "begun again"])
    async def test_an_open_agent_forgets_a_deleted_session(self, store, since):
        async with shop(store, [], "Noted.", "Hello.") as agent:
            await agent.invoke("Forget this.")
            await store.delete("s")
            if since:
                async with shop(store, [], since[1]) as other:
                    await other.invoke(since[0])
            await agent.invoke("Hi.")
        assert [message.text for message in agent.messages] == [*since, "Hi.", "Hello."]

    async def test_closing_an_agent_does_not_bring_a_deleted_session_back(self, store):
        async with shop(store, [], "Noted.") as agent:
            await agent.invoke("Forget this.")
            agent.state["address"] = "1 Main St"
            await store.delete("s")
        assert not await store.sessions()

    async def test_an_agent_catches_up_through_pages_of_one_entry(self, store):
        class ShortPages(StoreWrapper):
            async def read(self, session, start=0):
                return (await self.inner.read(session, start))[:1]

        async with shop(ShortPages(store), [], "One.", "Three.") as agent, shop(store, [], "Two.") as other:
            for each in (agent, other, agent):
                await each.invoke("Count.")
        assert [message.text for message in agent.messages[1::2]] == ["One.", "Two.", "Three."]

    async def test_another_agent_answers_a_delegates_question_once(self, store):
        paid = []
        async with shop(store, paid, call("clerk", prompt="Refund."), call("refund", amount=40)) as agent:
            agent.state["customer"] = "Ada"
            [question] = (await agent.invoke("Refund my order.")).interrupts
        assert [found async for found in pending_interrupts(store)] == [("s", question)]
        async with shop(store, paid, "Refunded.", "Done.") as agent, shop(store, paid) as late:
            assert (agent.interrupts, agent.state, paid) == ((question,), {"customer": "Ada"}, [])
            result = await agent.resume({question.id: True}, by="Grace")
            with pytest.raises(AnswerError):
                await late.resume({question.id: True})
        assert (result.text, paid) == ("Done.", [40])
        saved = await read_session(store, "s")
        assert (saved.phase, saved.messages, saved.result) == ("idle", agent.messages, result)

    async def test_another_agent_cancels_a_running_invocation(self, store):
        started = anyio.Event()

        @tool
        async def hang():
            started.set()
            await anyio.sleep_forever()

        async def run():
            async with Agent(ScriptedModel([call("hang")]), tools=[hang], store=store, session="s") as agent:
                with suppress(InvocationCancelled):
                    await agent.invoke("Go.")

        with anyio.fail_after(PATIENCE):
            async with anyio.create_task_group() as group, shop(store, []) as other:
                group.start_soon(run)
                await started.wait()
                await other.cancel(reason := Reason("enough", "That is enough."))
        result = (await read_session(store, "s")).result
        assert result and result.reason == reason


def shop(store, paid, *turns):
    @tool
    def refund(amount: int):
        paid.append(amount)

    @guard(tools="refund")
    def approve(event: BeforeToolCallEvent):
        event.cancel = not event.interrupt("approval", answer_type=bool)

    model = ScriptedModel(turns)
    clerk = Agent(model, name="clerk", tools=[refund])
    return Agent(model, tools=[clerk.as_tool()], hooks=[approve], store=store, session="s")


class TestMemory(StoreSuite, WithAgents):
    @pytest.fixture
    def store(self):
        return MemoryStore()


class TestSQLite(StoreSuite, WithAgents):
    @pytest.fixture
    def store(self, path):
        return SQLiteStore(path)


class TestPostgres(StoreSuite, WithAgents):
    @pytest.fixture
    def store(self, postgres_url):
        return PostgresStore(postgres_url)
