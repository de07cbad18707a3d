"""Methods, decorators and threads: however a function is marked, it works or is refused, and holds up no other."""

import asyncio
import functools
import threading

import anyio
import pytest

from actors import Agent, tool
from actors.testing import call

from ..support import chain, playing, run
from .support import at_once


def logged(function):
    @functools.wraps(function)
    def wrapper(*arguments, **options):
        return function(*arguments, **options)

    return wrapper


class Scales:
    unit = "g"

    def __init__(self):
        self.late = tool(self._late, name="late")

    def _late(self, n: int):
        return f"{n} {self.unit}"

    @staticmethod
    @tool
    def static_above(n: int):
        return f"{n} oz"

    @tool
    @staticmethod
    async def static_below(n: int):
        return f"{n} oz"

    @classmethod
    @tool
    def class_above(cls, n: int):
        return f"{n} {cls.unit}"

    @tool
    @classmethod
    async def class_below(cls, n: int):
        return f"{n} {cls.unit}"

    @tool(name="renamed", timeout=7)
    def weigh(self, n: int):
        """Weigh it."""
        return n

    @tool
    def dropped(self): ...


class OunceScales(Scales):
    unit = "oz"
    dropped = None

    def weigh(self, n: int):
        return f"{super().weigh(n)} oz"


async def test_each_kind_of_method_is_offered_and_bound():
    names = ["static_above", "static_below", "class_above", "class_below", "renamed", "late"]
    async with Agent(model := playing([call(name, n=2) for name in names]), tools=[OunceScales()]) as agent:
        assert [made.result.text for made in (await agent.invoke("Go.")).tool_calls] == ["2 oz"] * len(names)
    offered = {spec.name: spec.description for spec in model.requests[0].tools}
    assert (list(offered), offered["renamed"]) == (names, "Weigh it.")


def test_a_tool_under_another_decorator_is_refused():
    class Hidden(Scales):
        @logged
        @tool
        def tare(self): ...

    for item in (Hidden(), Hidden.tare):
        with pytest.raises(TypeError, match="hides the tool tare. Put @tool first"):
            Agent(playing(), tools=[item])


def search(tenant: str, words: str, *, secret: str = "") -> str:
    """Search."""
    return f"{tenant}:{words}:{secret}"


@pytest.mark.parametrize(
    "wrap", [logged, functools.cache, lambda fixed: functools.update_wrapper(fixed, search), functools.partial]
)
async def test_what_a_partial_has_fixed_is_never_the_models(wrap):
    made = tool(wrap(functools.partial(logged(search), "ours", secret="s")), name="search")
    assert (made.spec.description, list(made.spec.input_schema["properties"])) == ("Search.", ["words"])
    assert (await at_once(made, {"words": "a"})).result.text == "ours:a:s"


async def test_an_async_tool_under_a_plain_decorator_is_stopped_by_its_timeout(autojump_clock):
    autojump_clock.autojump_threshold = float("inf")

    @tool(timeout=5)
    @logged
    async def wait() -> None:
        autojump_clock.jump(5)
        await anyio.sleep_forever()

    assert (await at_once(wait, {})).status == "timeout"


async def test_more_sync_tools_than_a_pool_has_threads_run_together():
    everyone = threading.Barrier(60)

    @tool(parallel=True)
    def meet() -> None:
        everyone.wait(30)

    result = await run(chain(0, [call("meet")] * 60, tools=[meet], max_parallel=60))
    assert {made.status for made in result.tool_calls} == {"ok"}


async def test_a_cancelled_asyncio_task_inside_a_tool_fails_only_its_call():
    @tool
    def fetch() -> None:
        raise asyncio.CancelledError

    ended = await at_once(fetch, {})
    assert (ended.status, "was cancelled, though" in ended.result.text) == ("error", True)


@pytest.fixture
def named():
    return lambda name: tool(lambda: name, name=name)


async def test_a_batch_of_tools_with_one_taken_name_is_not_added(named):
    async with Agent(model := playing(), tools=[named("a")]) as agent:
        with pytest.raises(ValueError, match="Two tools are named 'a'"):
            await agent.add_tools(named("b"), named("a"))
        with pytest.raises(ValueError, match="no tool named 'b'"):
            await agent.remove_tools("a", "b")
        await agent.invoke("Go.")
    assert [spec.name for spec in model.requests[0].tools] == ["a"]


async def test_a_removed_tool_can_be_replaced_by_one_of_its_name(named):
    async with Agent(playing(), tools=[named("a")]) as agent:
        await agent.remove_tools("a")
        assert (await agent.call_tool("a")).is_error
        await agent.add_tools(tool(lambda: "new", name="a"))
        assert (await agent.call_tool("a")).text == "new"
