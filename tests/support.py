"""Parts that the agent's tests share: tools that keep a ledger, a log of events, and chains of delegates."""

import asyncio
import functools
import threading
from contextlib import asynccontextmanager
from types import SimpleNamespace

import anyio
import pytest
import trio

from actors import Agent, InvocationCancelled, tool
from actors.stores import MemoryStore, SQLiteStore, read_entries
from actors.testing import ScriptedModel, call
from hookbus import AfterToolCallEvent, AgentEvent, BeforeToolCallEvent, guard, hook, observer
from hookbus.lowlevel import Flag, on_trio, threadsafe_caller

from .api_rules import check_history

any_depth = pytest.mark.parametrize("depth", [0, 1, 2], ids=["root", "delegate", "grandchild"])


class Signal:
    """An event that any thread may set, on either loop."""

    def __init__(self):
        self._is_set, self._wakers = False, []

    def is_set(self):
        return self._is_set

    def set(self):
        self._is_set = True
        for wake in self._wakers:
            wake()

    async def wait(self):
        flag, call_soon = Flag(), threadsafe_caller()
        self._wakers.append(lambda: call_soon(flag.set))
        if not self._is_set:
            await flag.wait()


def way_back():
    """Return a function by which a thread awaits something on this loop, under the thread's context variables."""
    if on_trio():
        return functools.partial(trio.from_thread.run, trio_token=trio.lowlevel.current_trio_token())
    loop = asyncio.get_running_loop()
    return lambda function, *arguments: asyncio.run_coroutine_threadsafe(function(*arguments), loop).result()


class Shop:
    """Tools, and a ledger of what really ran."""

    def __init__(self):
        self.ran = []
        self.busy = Signal()
        self.release = threading.Event()

    @tool
    async def refund(self, amount: int, currency: str = "EUR") -> str:
        self.ran.append(amount)
        return f"refunded {amount} {currency}"

    @tool(parallel=True)
    async def look(self, item: str, seconds: float = 0) -> str:
        await anyio.sleep(seconds)
        self.ran.append(item)
        return f"found {item}"

    @tool
    async def fail(self) -> str:
        self.ran.append("fail")
        raise LookupError("SECRET is missing")

    @tool
    async def hang(self) -> str:
        self.ran.append("hang")
        self.busy.set()
        await anyio.sleep_forever()

    @tool
    def block(self) -> str:
        self.ran.append("block")
        self.busy.set()
        self.release.wait()
        return "released"


class Log:
    """An observer of every event, for `hooks=[...]`."""

    def __init__(self):
        self.events = []

    def __iter__(self):
        yield observer(self._note, on=AgentEvent, name="log")

    def _note(self, event):
        self.events.append(event)

    def of(self, kind):
        return [event for event in self.events if isinstance(event, kind)]

    def statuses(self, tool_name=None):
        return [event.status for event in self.of(AfterToolCallEvent) if tool_name in (None, event.tool_name)]


class FailingStore(MemoryStore):
    """It raises `error` in place of each append for which `fails(entries)` holds."""

    def __init__(self, fails, error):
        super().__init__()
        self.fails, self.error = fails, error

    @asynccontextmanager
    async def lease(self, session, on_signal):
        async def append(expected, entries, phase):
            if self.fails(entries):
                raise self.error.with_traceback(None)
            await lease.append(expected, entries, phase)

        async with super().lease(session, on_signal) as lease:
            yield SimpleNamespace(append=append)


@pytest.fixture
def shop():
    shop = Shop()
    yield shop
    shop.release.set()


@pytest.fixture
def log():
    return Log()


@pytest.fixture(params=["memory", "sqlite"])
def store(request, tmp_path):
    if request.param == "memory":
        yield MemoryStore()
    else:
        yield (store := SQLiteStore(tmp_path / "sessions.db", fsync=False))
        store.close()


def playing(*steps):
    """A model that finds its place in the script from the request, and so survives a restart. Then it says "done"."""

    def step(request):
        check_history(request.messages, paused=True)
        played = sum(message.role == "assistant" for message in request.messages)
        return steps[played] if played < len(steps) else "done"

    return ScriptedModel(step)


def chain(depth, *steps, tools=(), **options):
    """A root, built with `options`, whose delegate at `depth` has the tools and plays the steps."""
    model = playing(*steps)
    for level in range(depth, 0, -1):
        delegate = Agent(model, tools=tools, name=f"level{level}")
        model, tools = playing(call(delegate.name, prompt="Go on.")), [delegate.as_tool()]
    return Agent(model, tools=tools, **options)


def setting(kind, slot, value, *, mark=None, **options):
    """A subscriber that assigns one slot. It is a hook unless `mark` says otherwise."""
    return (mark or hook)(lambda event: setattr(event, slot, value), on=kind, **{"name": f"set_{slot}", **options})


def approval(name="approve", tools="refund", **question):
    """A guard that lets a call run on the answer True."""

    def approve(event: BeforeToolCallEvent):
        if not event.interrupt("approval", **question):
            event.cancel = "The user refused."

    return guard(approve, name=name, tools=tools)


def answering(waiting, value=True):
    """The same answer to each question of a result or an agent."""
    assert waiting.interrupts
    return {question.id: value for question in waiting.interrupts}


async def run(agent, prompt="Go.", **options):
    async with agent:
        return await agent.invoke(prompt, **options)


async def resumed(agent, value=True, **options):
    """Start the agent, and answer all that its session waits for."""
    async with agent:
        return await agent.resume(answering(agent, value), **options)


async def cancelled(running):
    """Await a run that must end with `InvocationCancelled`, and return that."""
    with pytest.raises(InvocationCancelled) as caught:
        await running
    return caught.value


async def interrupted(agent, ready, stop=None):
    """Invoke a running agent and, once `ready` is set, await `stop` (its own `cancel` unless given)."""

    async def press():
        await ready.wait()
        await (stop or agent.cancel)()

    async with anyio.create_task_group() as tasks:
        tasks.start_soon(press)
        return await cancelled(agent.invoke("Go."))


async def crash_copy(store, session="s", to="crashed"):
    """Leave under the name `to` what the store would hold if the process died now."""
    entries = [entry async for entry in read_entries(store, session)]
    async with store.lease(to, lambda reason: None) as lease:
        await lease.append(0, entries, "running")
