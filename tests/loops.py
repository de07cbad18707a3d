"""Both event loops for the tests, with trio's mock clock on either."""

import asyncio
import inspect
import math
import selectors
from contextlib import AsyncExitStack, asynccontextmanager, contextmanager

import pytest
import trio
import trio.testing
from pytest_trio.plugin import TrioFixture

LOOPS = ("asyncio", "trio")


def run(loop, main, *arguments, clock=None):
    """Run `main` on "asyncio", "uvloop" or "trio". A `clock` is a `trio.testing.MockClock`."""
    if loop == "trio":
        return trio.run(main, *arguments, clock=clock)
    factory = pytest.importorskip("uvloop").new_event_loop if loop == "uvloop" else None
    with asyncio.Runner(loop_factory=(lambda: MockLoop(clock)) if clock else factory) as runner:
        unhandled = []
        runner.get_loop().set_exception_handler(lambda _, context: unhandled.append(context))
        value = runner.run(main(*arguments))
    assert unhandled == []
    return value


async def settle():
    """Wait until every other task waits, with no time passing."""
    if trio.lowlevel.in_trio_run():
        return await trio.testing.wait_all_tasks_blocked()
    await asyncio.sleep(0)
    while asyncio.get_running_loop()._ready:
        await asyncio.sleep(0)
    return None


def living_tasks():
    if trio.lowlevel.in_trio_run():
        return trio.lowlevel.current_statistics().tasks_living
    return len(asyncio.all_tasks())


class MockLoop(asyncio.SelectorEventLoop):
    def __init__(self, clock):
        super().__init__(JumpingSelector(clock))
        self.time = clock.current_time
        self._clock_resolution = 1e-6  # Far from zero, a smaller step is lost in rounding.


class JumpingSelector(selectors.DefaultSelector):
    def __init__(self, clock):
        super().__init__()
        self.clock = clock

    def select(self, timeout=None):
        threshold = self.clock.autojump_threshold
        if not timeout:
            return super().select(timeout)
        if threshold == math.inf:
            return super().select(min(timeout, 0.01))
        ready = super().select(threshold)
        if not ready:
            self.clock.jump(timeout)
        return ready


# The plugin. pytest-trio runs the tests on trio, and this runs the same ones on asyncio.


def pytest_addoption(parser):
    parser.addoption("--loop", choices=LOOPS, help="Run async tests on this event loop alone.")


def pytest_configure(config):
    config.addinivalue_line("markers", "loops(*names): run an async test on these event loops, and not on both.")


@pytest.fixture(autouse=True)
def loop(request):
    """The name of the loop that an async test runs on."""
    return getattr(request, "param", None)


def pytest_generate_tests(metafunc):
    if not inspect.iscoroutinefunction(metafunc.function):
        return
    names = ("trio",) if "trio" in vars(metafunc.module) else LOOPS
    if mark := metafunc.definition.get_closest_marker("loops"):
        names = mark.args
    chosen = metafunc.config.getoption("loop")
    metafunc.parametrize("loop", [name for name in names if chosen in (None, name)], indirect=True)


@pytest.hookimpl(tryfirst=True)
def pytest_pyfunc_call(pyfuncitem):
    values = pyfuncitem.funcargs
    test = getattr(pyfuncitem.instance or pyfuncitem.module, pyfuncitem.originalname)
    if values.get("loop") in (None, "trio") or not inspect.iscoroutinefunction(test):
        return None

    async def main():
        async with AsyncExitStack() as stack:
            entered = {}
            given = {name: await enter(value, stack, entered) for name, value in values.items()}
            await test(**{name: given[name] for name in pyfuncitem._fixtureinfo.argnames})

    clock = next((value for value in values.values() if isinstance(value, trio.testing.MockClock)), None)
    run(values["loop"], main, clock=clock)
    return True


async def enter(fixture, stack, entered):
    """The value of a fixture. pytest-trio has put off those that are async, or that use one."""
    if not isinstance(fixture, TrioFixture):
        return fixture
    if fixture not in entered:
        function = fixture._func
        given = {name: await enter(value, stack, entered) for name, value in fixture._pytest_kwargs.items()}
        if inspect.isasyncgenfunction(function):
            entered[fixture] = await stack.enter_async_context(asynccontextmanager(function)(**given))
        elif inspect.isgeneratorfunction(function):
            entered[fixture] = stack.enter_context(contextmanager(function)(**given))
        elif inspect.iscoroutinefunction(function):
            entered[fixture] = await function(**given)
        else:
            entered[fixture] = function(**given)
    return entered[fixture]
