import anyio
import pytest

from actors import Agent, Claude, ModelError, tool
from actors.policies import Approval, Retry
from actors.stores import MemoryStore
from actors.testing import ScriptedModel, call, dispatch_sync, turn
from hookbus import AfterModelCallEvent, ToolResult
from tests.fake_api import FakeAPI, HttpError

from .support import answering, once, run, statuses


@pytest.fixture
def broken(ran):
    @tool(timeout=100, idempotent=True)
    async def broken(how: str = "raise") -> ToolResult:
        """Never works."""
        ran.append(anyio.current_time())
        if how == "hang":
            await anyio.sleep_forever()
        if how == "raise":
            raise ConnectionError
        return ToolResult.of("No such row.", is_error=True)

    return broken


def down(*, retryable=True, max_retries=0):
    model = ScriptedModel(lambda request: turn(error=ModelError("down", retryable=retryable)))
    model.max_retries = max_retries
    return model


@pytest.mark.parametrize(
    ("retries", "how", "times"),
    [
        ([Retry(5, delay=2, max_delay=5)], "raise", [0, 2, 6, 11, 16]),
        ([Retry(2)], "hang", [0, 101]),
        ([Retry()], "answer", [0]),
        ([Retry(2, when=lambda event: "row" in event.result.text)], "answer", [0, 1]),
        ([Retry(when=lambda event: isinstance(event.error, KeyError))], "raise", [0]),
        ([Retry(models=True)], "raise", [0]),
        ([Retry(2), Retry(3, tools="bro*")], "raise", [0, 1, 3]),
    ],
)
async def test_a_tool_is_tried_again_with_backoff(autojump_clock, broken, ran, retries, how, times):
    result = await run(once(call("broken", how=how)), [broken], retries)
    assert (ran, result.stop_reason, result.tool_calls[0].result.is_error) == (times, "end_turn", True)


@pytest.mark.parametrize(("options", "charges"), [({}, 1), ({"when": lambda event: True}, 1), ({"tools": "charge"}, 3)])
async def test_a_tool_that_is_not_idempotent_is_repeated_only_if_it_is_named(autojump_clock, ran, options, charges):
    @tool
    async def charge() -> None:
        """Charge the card."""
        ran.append("charged")
        raise TimeoutError("The bank's reply was lost.")

    await run(once(call("charge")), [charge], [Retry(3, **options)])
    assert len(ran) == charges


async def test_each_attempt_needs_its_approval_and_restarts_add_none(autojump_clock, broken, ran):
    store, result = MemoryStore(), None
    while result is None or result.interrupts:
        hooks = [Retry(3), Approval()]
        async with Agent(once(call("broken")), tools=[broken], hooks=hooks, store=store, session="s") as agent:
            result = await (agent.resume(answering(result)) if result else agent.invoke("go"))
    assert (len(ran), statuses(result)) == (3, ["error"])


@pytest.mark.parametrize(
    ("retries", "model", "attempts"),
    [
        ([Retry(4)], {}, 4),
        ([Retry(2)], {"max_retries": 5}, 2),
        ([Retry(4)], {"retryable": False}, 1),
        ([Retry(4, tools="*")], {}, 1),
        ([Retry(2), Retry(4)], {"max_retries": 5}, 4),
        ([Retry(4), Retry(2)], {"max_retries": 5}, 4),
    ],
)
async def test_a_model_gets_the_attempts_named_and_no_more(autojump_clock, broken, retries, model, attempts):
    with pytest.raises(ModelError, match="down"):
        await run(model := down(**model), [broken], retries)
    assert len(model.requests) == attempts


def test_the_servers_wait_is_not_shortened():
    event = AfterModelCallEvent(error=ModelError("busy"), retryable=True, retry_after=45)
    assert dispatch_sync(event, Retry()).event.retry_after == 45


async def test_the_fallback_serves_the_rest_of_the_invocation_with_attempts_of_its_own(autojump_clock, work):
    blip = turn(error=ModelError("blip", retryable=True))
    model, fallback = down(), ScriptedModel([blip, call("work"), blip, "first", blip, blip], id="spare")
    async with Agent(model, tools=[work], hooks=[Retry(2, fallback=fallback)]) as agent:
        assert (await agent.invoke("go")).text == "first"
        assert len(model.requests) == 2
        with pytest.raises(ModelError, match="blip"):
            await agent.invoke("again")
    assert (len(model.requests), len(fallback.requests)) == (4, 6)


async def test_an_error_that_will_not_pass_goes_straight_to_the_fallback():
    with FakeAPI([HttpError(404), "Hello."]) as api:
        first, second = (Claude(id, base_url=api.url, api_key="dummy") for id in ("retired", "current"))
        async with Agent(first, hooks=[Retry(fallback=second)]) as agent:
            assert (await agent.invoke("go")).text == "Hello."
    assert [request["model"] for request in api.requests] == ["retired", "current"]


@pytest.mark.parametrize("attempts", [(1, 1), (1, 3), (3, 2)])
async def test_stacked_fallbacks_take_over_in_turn_each_with_its_own_attempts(autojump_clock, attempts):
    asked = []

    def down(id):
        return ScriptedModel(lambda request: asked.append(id) or turn(error=ModelError("", retryable=True)), id=id)

    hooks = [Retry(attempts[0], fallback=down("b")), Retry(attempts[1], fallback=down("c"))]
    hooks.append(Retry(3, fallback=ScriptedModel(["Hello."], id="d")))
    assert (await run(down("a"), [], hooks)).text == "Hello."
    assert [asked.count(id) for id in "abc"] == [min(attempts), *attempts]


async def test_a_condition_that_is_not_awaited_repeats_nothing(autojump_clock, broken, ran):
    async def never(event):
        return False

    await run([call(broken.name), "done"], [broken], [Retry(3, tools="*", when=lambda event: never(event))])
    assert len(ran) == 1


@pytest.mark.parametrize("depth", [1, 2])
@pytest.mark.parametrize(("idempotent", "tools", "runs"), [(False, None, 1), (True, None, 3), (False, "helper", 3)])
async def test_a_delegate_starts_afresh_only_if_all_its_tools_may_run_twice(ran, depth, idempotent, tools, runs):
    @tool(idempotent=idempotent)
    async def refund() -> None:
        ran.append("refund")

    def fail_after(first):
        return ScriptedModel(lambda request: first if len(request.messages) == 1 else turn(error=ModelError("bad")))

    helper = Agent(fail_after(call("refund")), tools=[refund], name="inner" if depth == 2 else "helper")
    if depth == 2:
        helper = Agent(fail_after(call("inner", prompt="Refund.")), tools=[helper.as_tool()], name="helper")
    retry = Retry(3, tools=tools, delay=0, when=lambda event: getattr(event, "tool_name", None) == "helper")
    async with Agent(once(call("helper", prompt="Refund.")), tools=[helper.as_tool()], hooks=[retry]) as agent:
        await agent.invoke("go")
    assert len(ran) == runs


async def test_fallbacks_with_one_id_need_names():
    with pytest.raises(ValueError, match="Give each a name="):
        async with Agent(down(), hooks=[Retry(1, fallback=once()), Retry(1, fallback=down())]):
            pass
    hooks = [Retry(1, fallback=ScriptedModel(["Here."]), name="east"), Retry(1, fallback=down(), name="west")]
    async with Agent(down(), hooks=hooks) as agent:
        assert (await agent.invoke("go")).text == "Here."
