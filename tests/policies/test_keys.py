"""`key=`: one account for each customer, across sessions."""

import itertools
from uuid import UUID

import anyio
import pytest

from actors import Agent, InvocationCancelled, tool
from actors.journal import Store, StoreWrapper
from actors.policies import Budget, RateLimit
from actors.stores import MemoryStore, SQLiteStore
from actors.testing import ScriptedModel, call, turn
from hookbus import AfterInvocationEvent, BeforeToolCallEvent, ErrorEvent, Usage, guard, observer, set_now

from .support import calls, codes, once


def customer(event):
    return event.context


def hundred_tokens():
    return ScriptedModel(lambda request: turn("Fine.", usage=Usage(100)))


async def serve(who, hooks, store=None, model=None, tools=()):
    """One request of a service, on a session of its own. Return how it ended."""
    async with Agent(model or hundred_tokens(), tools=tools, hooks=hooks, store=store) as agent:
        try:
            result = await agent.invoke("Go.", context=who)
        except InvocationCancelled as error:
            return error.reason.code
    return next(iter(codes(result)), "served")


@pytest.fixture(params=["memory", "sqlite"])
def store(request, tmp_path):
    if request.param == "memory":
        return MemoryStore()
    return SQLiteStore(tmp_path / "db", fsync=False)


@pytest.fixture
async def work(ran):
    set_now(1_000_000)

    @tool(parallel=True)
    async def work(n: int = 0) -> None:
        ran.append(anyio.current_time())

    return work


async def test_with_no_store_the_instance_keeps_an_account_for_each_key():
    budget = Budget(tokens=200, key=customer)
    outcomes = [await serve(who, [budget]) for who in ("ann", "ann", "bob", "ann")]
    assert outcomes == ["served", "served", "served", "budget_exceeded"]
    assert [await budget.spent_by(who) for who in ("ann", "bob", "cy")] == [200, 100, 0]


async def test_a_store_keeps_the_account_for_new_instances_and_other_amounts(store):
    outcomes = [await serve("ann", [Budget(tokens=limit, key=customer)], store) for limit in (200, 200, 200, 300, 300)]
    assert outcomes == ["served", "served", "budget_exceeded", "served", "budget_exceeded"]
    assert await serve("ann", [Budget(tokens=200, key=customer, name="trial")], store) == "served"


async def test_deleting_a_customers_sessions_does_not_refill_their_budget(store):
    await serve("ann", [budget := Budget(tokens=100, key=customer)], store)
    for info in await store.sessions():
        await store.delete(info.id)
    assert await serve("ann", [budget], store) == "budget_exceeded"


async def test_a_crowd_is_charged_once_for_each_call_however_many_budgets_share_the_account(store):
    budgets = [Budget(tokens=10**6, key=customer), Budget(tokens=10**7, key=customer)]
    async with anyio.create_task_group() as group:
        for _ in range(50):
            group.start_soon(serve, "ann", budgets, store)
    assert await budgets[0].spent_by("ann", store) == 5000


async def test_delegates_and_judges_spend_their_callers_account(store):
    @guard
    async def judge(event: BeforeToolCallEvent):
        await Agent(hundred_tokens()).invoke("Is this fine?")

    budget, helper = Budget(tokens=1000, key=customer), Agent(hundred_tokens(), name="helper")
    model = ScriptedModel([turn(calls=[call("helper", prompt="Go.")], usage=Usage(1)), turn("Done.", usage=Usage(1))])
    await serve("ann", [budget, judge], store, model, [helper.as_tool()])
    assert await budget.spent_by("ann", store) == 202


async def test_what_an_observers_agent_spends_after_the_reply_is_charged(store):
    @observer
    async def give_a_title(event: AfterInvocationEvent):
        if not event.depth:
            await anyio.sleep(0.01)
            await Agent(hundred_tokens()).invoke("Give this chat a title.")

    await serve("ann", [budget := Budget(tokens=1000, key=customer), give_a_title], store)
    assert await budget.spent_by("ann", store) == 200


@pytest.mark.parametrize("key", [7, UUID(int=7), "nul \0 \ud800" * 1000], ids=type)
async def test_a_key_may_be_any_id_and_is_not_stored(key, tmp_path):
    store, budget = SQLiteStore(tmp_path / "db", fsync=False), Budget(tokens=100, key=customer)
    assert [await serve(who, [budget], store) for who in (key, str(key))] == ["served", "budget_exceeded"]
    await serve("ann@example.com", [budget], store)
    store.close()
    assert b"ann@example.com" not in (tmp_path / "db").read_bytes()


@pytest.mark.parametrize("policy", [Budget(tokens=100, key=customer), RateLimit(1, 1, counts="models", key=customer)])
async def test_a_request_with_no_key_is_refused(policy):
    errors, model = [], hundred_tokens()
    assert await serve(None, [policy, observer(errors.append, on=ErrorEvent)], model=model) == "hook_error"
    assert model.requests == [] and "not NoneType. Name the customer" in str(errors[0].error)


async def test_a_budget_holds_in_a_wrapper_and_refuses_in_a_store_that_keeps_no_accounts():
    class OwnStore(Store):
        inner = MemoryStore()
        read, lease, signal, sessions, delete = inner.read, inner.lease, inner.signal, inner.sessions, inner.delete

    wrapper, errors = StoreWrapper(MemoryStore()), []
    outcomes = [await serve("ann", [Budget(tokens=100, key=customer)], wrapper) for _ in range(2)]
    assert outcomes == ["served", "budget_exceeded"]
    hooks = [Budget(tokens=100, key=customer), observer(errors.append, on=ErrorEvent)]
    assert await serve("ann", hooks, OwnStore()) == "hook_error"
    assert "OwnStore keeps no accounts" in str(errors[0].error)


async def test_each_key_has_a_window_which_a_changed_limit_keeps(store, work, ran):
    async def request(who, limit):
        return await serve(who, [RateLimit(limit, 3600, wait=False, key=customer)], store, once(call("work")), [work])

    outcomes = [await request(*pair) for pair in [("ann", 1), ("ann", 1), ("bob", 1), ("ann", 2), ("ann", 2)]]
    assert (outcomes, len(ran)) == (["served", "rate_limit", "served", "served", "rate_limit"], 3)


async def test_a_customers_calls_wait_their_turn_under_two_limits(autojump_clock, work, ran):
    store = MemoryStore()
    async with anyio.create_task_group() as group:
        for _ in range(7):
            limits = [RateLimit(1, 5, key=customer), RateLimit(3, 60, key=customer)]
            group.start_soon(serve, "ann", limits, store, once(call("work")), [work])
    assert len(ran) == 7
    assert all(b - a >= 5 for a, b in itertools.pairwise(ran))
    assert all(b - a >= 60 for a, b in zip(ran, ran[3:], strict=False))


async def test_a_call_that_is_refused_or_abandoned_gives_its_place_back(autojump_clock, work, ran):
    store, limit = MemoryStore(), RateLimit(1, 10, key=customer)
    last = guard(lambda event: setattr(event, "cancel", True), on=BeforeToolCallEvent, priority=float("-inf"))
    await serve("ann", [limit, last], store, once(call("work")), [work])
    with anyio.move_on_after(5):
        await serve("ann", [limit], store, once(*calls(2)), [work])
    await serve("ann", [limit], store, once(call("work")), [work])
    assert ran == [0, 10]


@pytest.mark.parametrize(
    ("mistake", "cause"),
    [
        (lambda: Budget(tokens=1, key="ann"), "key takes a function"),
        (lambda: Budget(tokens=1, key=customer, per="session"), "does not go with per="),
        (lambda: RateLimit(1, 1, key=customer, shared=True), "does not go with shared"),
        (lambda: Budget(tokens=1, key=customer).spent({}), "spent_by"),
        (lambda: anyio.run(Budget(tokens=1).spent_by, "ann"), "has no key="),
    ],
)
def test_a_mistake_is_explained(mistake, cause):
    with pytest.raises(TypeError, match=cause):
        mistake()


def user(event):
    return event.context["user"]


def team(event):
    return event.context["team"]


RIVALS = [
    lambda key, **name: Budget(tokens=100, key=key, **name),
    lambda key, **name: RateLimit(1, 60, counts="models", wait=False, key=key, **name),
]


@pytest.mark.parametrize("build", RIVALS)
async def test_two_key_functions_do_not_share_accounts(build):
    store = MemoryStore()
    with pytest.raises(ValueError, match="Give each a name"):
        await serve({"user": 1, "team": 7}, [build(user), build(team)], store)
    hooks = [build(user, name="user"), build(team, name="team")]
    outcomes = [await serve(who, hooks, store) for who in ({"user": 1, "team": 7}, {"user": 7, "team": 2})]
    assert outcomes == ["served", "served"]


@pytest.mark.parametrize(
    "build", [lambda key: Budget(tokens=1000, key=key), lambda key: RateLimit(9, 1, counts="models", key=key)]
)
@pytest.mark.parametrize(("key", "outcome"), [(team, "hook_error"), (lambda event: user(event), "served")])
async def test_nor_does_a_delegates_own_policy(build, key, outcome):
    clerk = Agent(hundred_tokens(), hooks=[build(key)], name="clerk").as_tool()
    model = once(call("clerk", prompt="Go."))
    assert await serve({"user": 1, "team": 7}, [build(user)], MemoryStore(), model, [clerk]) == outcome
