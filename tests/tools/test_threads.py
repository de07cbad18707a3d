"""The caller follows a tool's work into any thread, and never into a forked process."""

import asyncio
import multiprocessing
import threading
from concurrent.futures import ProcessPoolExecutor, ThreadPoolExecutor
from contextlib import ExitStack
from multiprocessing.pool import ThreadPool

import pytest

from actors import BlockingAgent, tool
from actors.stores import SQLiteStore
from actors.testing import ScriptedModel, call
from hookbus import BeforeToolCallEvent, guard, maybe


class Building:
    def __init__(self):
        self.erased = 0
        self.refused_at = []
        self.model = ScriptedModel([call("erase"), "Done."])

    @tool
    def erase(self) -> None:
        self.erased += 1

    def clean(self, wing="North."):
        with BlockingAgent(self.model, tools=[self], name="cleaner") as cleaner:
            return cleaner.invoke(wing).text

    def root(self, fan_out, rule=None):
        rules = [guard(rule or self.refuse, tools=maybe("erase"))]
        return BlockingAgent(ScriptedModel([call("fan_out"), "Done."]), tools=[fan_out], hooks=rules)

    def refuse(self, event: BeforeToolCallEvent):
        self.refused_at.append(event.depth)
        event.cancel = "Nothing may be erased."


@pytest.fixture
def building():
    return Building()


@pytest.fixture
def pools():
    """Those of the application, whose workers are running before any tool is."""
    with ThreadPoolExecutor(1) as executor, ThreadPool(1) as pool:
        executor.submit(int).result()
        yield executor, pool


def joined(thread):
    thread.start()
    thread.join()


class Worker(threading.Thread):
    def __init__(self, work):
        super().__init__()
        self.work = work

    def run(self):
        self.work()


async def in_executor(work):
    await asyncio.get_running_loop().run_in_executor(None, work)


WAYS = {
    "thread": lambda work, executor, pool: joined(threading.Thread(target=work)),
    "subclass": lambda work, executor, pool: joined(Worker(work)),
    "timer": lambda work, executor, pool: joined(threading.Timer(0, work)),
    "submit": lambda work, executor, pool: executor.submit(work).result(),
    "map": lambda work, executor, pool: list(executor.map(work, ["North."])),
    "two hops": lambda work, executor, pool: executor.submit(joined, Worker(work)).result(),
    "run_in_executor": lambda work, executor, pool: asyncio.run(in_executor(work)),
    "ThreadPool.apply": lambda work, executor, pool: pool.apply(work),
    "ThreadPool.imap": lambda work, executor, pool: list(pool.imap(func=work, iterable=["North."])),
}


@pytest.mark.parametrize("way", WAYS)
def test_the_roots_guard_covers_an_agent_in_another_thread(building, pools, way):
    @tool
    def fan_out() -> None:
        WAYS[way](building.clean, *pools)

    with building.root(fan_out) as agent:
        assert agent.invoke("Tidy up.").tool_calls[0].status == "ok"
    assert (building.erased, building.refused_at) == (0, [1])


@pytest.mark.parametrize("kind", [ThreadPoolExecutor, ThreadPool])
def test_a_pool_that_a_tool_began_serves_others_as_their_own(building, kind):
    made = []

    @tool
    def fan_out() -> None:
        made.append(stack.enter_context(kind(1)))
        list(made[0].map(str, [1]))

    with ExitStack() as stack, building.root(fan_out) as agent:
        agent.invoke("Get ready.")
        list(made[0].map(building.clean, ["North."]))
    assert (building.erased, building.refused_at) == (1, [])


def test_a_question_in_a_pools_thread_pauses_the_root(building, pools):
    def ask(event: BeforeToolCallEvent):
        event.interrupt("erase")

    @tool(reentrant=True)
    def fan_out() -> str:
        return pools[0].submit(building.clean).result()

    with building.root(fan_out, ask) as agent:
        [question] = agent.invoke("Tidy up.").interrupts
        assert building.erased == 0
        assert agent.resume({question.id: True}).tool_calls[-1].result.text == "Done."
    assert building.erased == 1


def test_a_thread_that_outlives_its_call_gets_no_unguarded_agent(building, pools):
    ended, jobs = threading.Event(), []

    @tool
    def fan_out() -> None:
        jobs.append(pools[0].submit(lambda: ended.wait(20) and building.clean()))

    with building.root(fan_out) as agent:
        agent.invoke("Tidy up.")
        ended.set()
        jobs[0].exception()
    assert building.erased == 0


def clean_alone():
    building = Building()
    return building.clean(), building.erased


@pytest.mark.filterwarnings("ignore:.*fork:DeprecationWarning")
def test_an_agent_in_a_forked_process_is_its_own(tmp_path):
    @tool
    def fan_out() -> object:
        with ProcessPoolExecutor(1, mp_context=multiprocessing.get_context("fork")) as pool:
            return pool.submit(clean_alone).result(20)

    model, store = ScriptedModel([call("fan_out"), "Done."]), SQLiteStore(tmp_path / "chat.db", fsync=False)
    with BlockingAgent(model, tools=[fan_out], store=store) as agent:
        result = agent.invoke("Tidy up.")
    assert (result.text, result.tool_calls[0].result.text) == ("Done.", '["Done.",1]')
