import sys

import pytest

from actors import Agent, Claude, InvocationCancelled, ModelError
from actors._prices import cost
from actors.policies import Approval, Budget, Price, Retry, Summarize
from actors.stores import SQLiteStore
from actors.testing import ScriptedModel, call, dispatch_sync, turn
from hookbus import AfterModelCallEvent, BeforeToolCallEvent, Usage, guard
from tests.fake_api import FakeAPI, Reply

from .support import answering, run

DIME = Usage(input_tokens=100_000)
PRICES = {"scripted": Price(input=1, output=5)}
MIXED = Usage(1000, 100, cache_read_tokens=10_000, cache_write_tokens=3000, cache_write_1h_tokens=1000)


def endless(*batch):
    return ScriptedModel(lambda request: turn(calls=batch or [call("work")], usage=DIME))


def brief():
    return ScriptedModel(lambda request: turn("Fine.", usage=DIME))


async def stopped(*arguments):
    with pytest.raises(InvocationCancelled) as caught:
        await run(*arguments)
    return caught.value


def test_list_prices_tell_cached_input_apart():
    assert cost("claude-sonnet-4-5", MIXED) == pytest.approx((3000 + 1500 + 3000 + 2000 * 3.75 + 6000) / 1e6)
    assert cost("us.anthropic.claude-sonnet-4-5-20250929-v1:0", MIXED) >= cost("claude-sonnet-4-5", MIXED)
    with pytest.raises(LookupError, match="'claude-nonesuch'"):
        cost("claude-nonesuch", Usage())


@pytest.mark.parametrize(
    ("prices", "micro_dollars"),
    [
        (None, 21_000),
        ({"claude-sonnet-4-5": Price(input=2, output=10)}, 2000 + 1000 + 20_000 + 5000 + 4000),
        ({"claude-sonnet-4-5": Price(input=2, output=10, cache_read=0, cache_write=1, cache_write_1h=3)}, 8000),
    ],
)
def test_the_users_prices_come_first(prices, micro_dollars):
    budget = Budget(usd=1, prices=prices)
    outcome = dispatch_sync(AfterModelCallEvent(model="claude-sonnet-4-5", usage=MIXED), budget)
    assert budget.spent(outcome.event.invocation_state) == pytest.approx(micro_dollars / 1e6)


@pytest.mark.parametrize(
    "budgets",
    [
        [Budget(usd=1, prices=PRICES)],
        [Budget(tokens=1_000_000)],
        [Budget(usd=2, prices=PRICES), Budget(usd=1, prices=PRICES), Budget(tokens=5_000_000)],
        [Budget(usd=2, prices=PRICES, per="session"), Budget(usd=1, prices=PRICES, per="session")],
    ],
)
async def test_ten_dimes_spend_a_dollar(work, budgets):
    error = await stopped(model := endless(), [work], budgets)
    assert (error.reason.code, len(model.requests)) == ("budget_exceeded", 10)


async def test_an_unknown_model_is_never_called(work):
    error = await stopped(model := endless(), [work], [Budget(usd=1)])
    assert (error.reason.code, model.requests) == ("unknown_price", [])
    assert "prices={'scripted': Price(" in error.reason.message


async def test_an_unknown_fallback_is_never_called():
    fallback = ScriptedModel(["free?"], id="unpriced")
    hooks = [Budget(usd=1, prices=PRICES), Retry(fallback=fallback)]
    error = await stopped([turn(error=ModelError("down"))], [], hooks)
    assert (error.reason.code, fallback.requests) == ("unknown_price", [])


def test_a_missing_extra_is_named_at_once(monkeypatch):
    monkeypatch.setitem(sys.modules, "genai_prices", None)
    with pytest.raises(ModuleNotFoundError, match="'prices' extra"):
        Budget(usd=1)
    assert Budget(usd=1, prices=PRICES).spent({}) == 0


async def test_a_session_remembers_its_spending_when_the_budget_is_raised(tmp_path):
    async def replies(usd):
        budget, model = Budget(usd=usd, per="session", prices=PRICES), brief()
        async with Agent(model, hooks=[budget], store=SQLiteStore(tmp_path / "db"), session="s") as agent:
            with pytest.raises(InvocationCancelled, match="budget_exceeded"):
                for _ in range(10):
                    await agent.invoke("go")
            return len(model.requests), budget.spent(agent.state)

    assert [await replies(0.2), await replies(0.2), await replies(0.3)] == [(2, 0.2), (0, 0.2), (1, 0.3)]


async def test_an_invocation_keeps_its_spending_across_restarts(tmp_path, work, ran):
    def build():
        hooks = [Budget(usd=0.3, prices=PRICES), Approval()]
        return Agent(endless(), tools=[work], hooks=hooks, store=SQLiteStore(tmp_path / "db"), session="s")

    async with build() as agent:
        result = await agent.invoke("go")
    with pytest.raises(InvocationCancelled, match="budget_exceeded"):
        for _ in range(10):
            async with build() as agent:
                result = await agent.resume(answering(result))
    assert len(ran) == 3


async def test_a_delegate_spends_the_same_budget_once(work):
    budget = Budget(usd=0.5, prices=PRICES)
    helper = Agent(inner := endless(), tools=[work], hooks=[budget], name="helper")
    error = await stopped(endless(call("helper", prompt="go")), [helper.as_tool()], [budget])
    assert (error.reason.code, len(inner.requests)) == ("budget_exceeded", 4)


async def test_a_judge_spends_it_and_its_silence_is_no_consent(work, ran):
    @guard
    async def judge(event: BeforeToolCallEvent):
        await Agent(brief()).invoke("Is this fine?")

    error = await stopped(endless(), [work], [judge, Budget(usd=0.5, prices=PRICES)])
    assert (error.reason.code, error.result.usage.input_tokens, len(ran)) == ("budget_exceeded", 500_000, 2)


@pytest.mark.parametrize("dimes", [4, 5, 6, 7])
async def test_summaries_spend_it(work, dimes, caplog):
    budget, summarizer = Budget(usd=dimes / 10, prices=PRICES), brief()
    error = await stopped(model := endless(), [work], [Summarize(4, model=summarizer), budget])
    assert (error.reason.code, len(model.requests) + len(summarizer.requests)) == ("budget_exceeded", dimes)
    assert summarizer.requests
    assert not caplog.records


async def test_attempts_that_break_half_way_spend_it():
    def at_once(event: AfterModelCallEvent):
        event.retry_after = 0

    with FakeAPI(lambda body: Reply("A long reply.", fault="error", usage={"input_tokens": 600})) as api:
        model = Claude(base_url=api.url, api_key="dummy")
        async with Agent(model, hooks=[Budget(tokens=1000), at_once]) as agent:
            with pytest.raises(InvocationCancelled, match="budget_exceeded"):
                await agent.invoke("go")
    assert len(api.requests) == 2


@pytest.mark.parametrize(
    ("served_by", "prices", "dollars"),
    [
        ("claude-haiku-4-5", None, 0.1),
        ("a gateway's own name", None, 0.3),
        ("claude-sonnet-4-5-20250929", {"claude-sonnet-4-5": Price(input=2, output=2)}, 0.2),
        ("spare", {"claude-sonnet-4-5": Price(input=2, output=2), "spare": Price(input=7, output=7)}, 0.7),
    ],
)
def test_a_reply_costs_what_the_model_that_served_it_does(served_by, prices, dollars):
    budget = Budget(usd=1, prices=prices)
    outcome = dispatch_sync(AfterModelCallEvent(model="claude-sonnet-4-5", served_by=served_by, usage=DIME), budget)
    assert budget.spent(outcome.event.invocation_state) == pytest.approx(dollars)


async def test_a_reply_with_no_usage_counts_by_an_estimate():
    result = await run(["a" * 400], [], [budget := Budget(tokens=1000)], "b" * 40)
    assert budget.spent(result.invocation_state) == 110


DEAR = {"scripted": Price(input=10, output=5)}


@pytest.mark.parametrize("options", [{"per": "session"}, {"key": lambda event: "ann"}])
@pytest.mark.parametrize("on_delegate", [False, True])
async def test_budgets_that_share_an_account_must_agree_on_a_models_price(options, on_delegate):
    cheap, dear = Budget(usd=100, prices=PRICES, **options), Budget(usd=5, prices=DEAR, **options)
    helper = Agent(inner := brief(), hooks=[dear] if on_delegate else [], name="helper")
    error = await stopped(endless(call("helper", prompt="go")), [helper.as_tool()], [cheap, dear][: 2 - on_delegate])
    assert (error.reason.code, inner.requests) == ("ambiguous_price", [])


async def test_a_name_gives_a_session_budget_its_own_account():
    cheap, dear = Budget(usd=100, per="session", prices=PRICES), Budget(usd=5, per="session", prices=DEAR, name="dear")
    async with Agent(brief(), hooks=[cheap, dear]) as agent:
        await agent.invoke("go")
    assert (cheap.spent(agent.state), dear.spent(agent.state)) == (0.1, 1)


@pytest.mark.parametrize(("name", "requests"), [(None, 0), ("helper", 2)])
async def test_a_delegates_session_budget_reads_the_sessions_account_unless_it_has_a_name(name, requests):
    helper = Agent(inner := brief(), hooks=[Budget(tokens=150_000, per="session", name=name)], name="helper")
    model = ScriptedModel(lambda request: turn(calls=[call("helper", prompt="go")], usage=Usage(200_000)))
    await stopped(model, [helper.as_tool()], [Budget(tokens=10**7, per="session")])
    assert len(inner.requests) == requests
