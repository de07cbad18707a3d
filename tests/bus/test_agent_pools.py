"""In a pool of agents, conversations do not mix, and a paused one holds nobody up."""

import gc
import weakref
from contextlib import asynccontextmanager

import anyio
import pytest

from actors import Agent, Prompt, SessionError, ToolContext, tool
from actors.policies import Approval
from actors.stores import MemoryStore, read_session
from actors.testing import ScriptedModel, call
from hookbus import (
    Actor,
    AfterInvocationEvent,
    BeforeInvocationEvent,
    BeforeToolCallEvent,
    DeadLetterEvent,
    Pool,
    guard,
    hook,
    observer,
    open_bus,
)


@tool
async def refund() -> str:
    """Refund an order."""
    return "Refunded."


@tool
async def work(seconds: int) -> str:
    """Take a while."""
    await anyio.sleep(seconds)
    return "Worked."


def play(request):
    """Call the tool that the prompt names, or else repeat all that the user has said."""
    last = request.messages[-1]
    if last.results:
        return last.results[0].text
    if last.text.endswith("refund"):
        return call("refund")
    if last.text.startswith("work"):
        return call("work", seconds=int(last.text.split()[1]))
    return "|".join(message.text for message in request.messages if message.role == "user" and message.text)


def clerk(**options):
    return Agent(ScriptedModel(play), name="clerk", tools=[refund, work], hooks=[Approval("refund")], **options)


def customer(prompt):
    return prompt.content.partition(":")[0]


async def approve(agent):
    return await agent.resume({agent.interrupts[0].id: True})


@pytest.fixture
def answers(bus):
    texts = []
    bus.subscribe(AfterInvocationEvent, observer(lambda event: texts.append(event.result.text)))
    return texts


@pytest.mark.parametrize("send", ["ask", "tell"])
@pytest.mark.parametrize("store", [None, MemoryStore])
async def test_each_prompt_has_a_conversation_of_its_own(bus, answers, send, store):
    store = store and store()
    pool = await bus.spawn(Pool(lambda: clerk(store=store), 2))
    for ticket in "abcde":
        await getattr(bus, send)(pool, Prompt(ticket))
    await bus.stop(pool)
    assert sorted(answers) == list("abcde")


@pytest.mark.parametrize("send", ["ask", "tell"])
@pytest.mark.parametrize("store", [None, MemoryStore])
async def test_each_key_has_a_conversation_of_its_own_though_keys_share_a_member(bus, answers, send, store):
    store = store and store()
    pool = await bus.spawn(Pool(lambda: clerk(store=store), 1, key=customer))
    for ticket in ("ann: 1", "bob: 2", "ann: 3"):
        await getattr(bus, send)(pool, Prompt(ticket))
    await bus.stop(pool)
    assert answers == ["ann: 1", "bob: 2", "ann: 1|ann: 3"]


async def test_prompts_whose_key_is_none_share_nothing(bus):
    pool = await bus.spawn(Pool(clerk, 1, key=lambda prompt: None))
    assert [(await bus.ask(pool, Prompt(text))).text for text in "ab"] == ["a", "b"]


async def test_a_keys_stored_conversation_outlives_the_pool_whatever_its_size():
    store = MemoryStore()
    for size, ticket in ((2, "ann: 1"), (5, "ann: 2")):
        async with open_bus() as bus:
            result = await bus.ask(
                await bus.spawn(Pool(lambda: clerk(store=store), size, key=customer)), Prompt(ticket)
            )
    assert result.text == "ann: 1|ann: 2"
    assert len((await read_session(store, "clerk:ann")).messages) == 4


async def test_no_more_prompts_run_at_once_than_the_pool_has_members(bus, autojump_clock):
    pool = await bus.spawn(Pool(clerk, 3))
    began = anyio.current_time()
    async with anyio.create_task_group() as group:
        for _ in range(3):
            await bus.tell(pool, Prompt("work 10"))
            group.start_soon(bus.ask, pool, Prompt("work 10"))
    await bus.stop(pool)
    assert anyio.current_time() - began == pytest.approx(20)


@pytest.mark.parametrize("send", ["ask", "tell"])
async def test_a_paused_conversation_holds_no_member_and_can_be_found_and_answered(bus, send):
    pool = await bus.spawn(Pool(clerk, 1))
    await getattr(bus, send)(pool, Prompt("refund"))
    assert (await bus.ask(pool, Prompt("next"))).text == "next"
    (agent,) = pool.paused
    assert (await approve(agent)).text == "Refunded."
    assert pool.paused == []


async def test_a_paused_keys_later_prompts_wait_in_order_while_other_keys_go_on(bus, answers, autojump_clock):
    pool = await bus.spawn(Pool(clerk, 1, key=customer))
    for ticket in ("ann: refund", "ann: 2", "bob: 1", "ann: 3"):
        await bus.tell(pool, Prompt(ticket))
    await anyio.sleep(200)
    assert answers == ["bob: 1"]
    with pytest.raises(SessionError):
        await bus.ask(pool, Prompt("ann: now"))
    await approve(pool.paused[0])
    await bus.stop(pool)
    assert answers[1:] == ["Refunded.", "ann: refund|ann: 2", "ann: refund|ann: 2|ann: 3"]


@pytest.mark.parametrize("answered", ["here", "elsewhere"])
async def test_the_pool_lets_go_of_conversations_that_have_ended(bus, answered, autojump_clock):
    store, made = MemoryStore(), weakref.WeakSet()

    def counted():
        made.add(agent := clerk(store=store))
        return agent

    pool = await bus.spawn(Pool(counted, 1))
    for ticket in ("a", "refund", "b"):
        await bus.ask(pool, Prompt(ticket))
    if answered == "here":
        await approve(pool.paused[0])
    else:
        async with clerk(store=store, session=pool.paused[0].session_id) as other:
            await approve(other)
    await anyio.sleep(61)
    gc.collect()
    assert (pool.paused, len(made)) == ([], 1)


async def test_the_bus_guards_a_pooled_agent_also_after_its_pause(bus):
    is_frozen = False

    @guard
    def freeze(event: BeforeToolCallEvent):
        event.cancel = "Frozen." if is_frozen else None

    bus.subscribe(freeze)
    pool = await bus.spawn(Pool(clerk, 1))
    await bus.ask(pool, Prompt("refund"))
    is_frozen = True
    assert (await approve(pool.paused[0])).text == "Frozen."


async def test_a_run_that_asks_its_own_pool_gets_a_delegate(bus):
    @tool
    async def consult(context: ToolContext) -> str:
        """Ask a colleague."""
        return (await context.bus.ask(pool, Prompt("advice"))).text

    def consulting(request):
        return call("consult") if request.messages[-1].text == "consult" else play(request)

    pool = await bus.spawn(Pool(lambda: Agent(ScriptedModel(consulting), tools=[consult]), 1))
    assert (await bus.ask(pool, Prompt("consult"))).text == "advice"


async def test_what_all_its_agents_share_is_started_once(bus):
    starts = []

    class Server(Actor):
        @asynccontextmanager
        async def lifespan(self):
            starts.append(1)
            yield

    server = Server()
    pool = await bus.spawn(Pool(lambda: Agent(ScriptedModel(play), hooks=[server]), 2))
    for ticket in "abc":
        await bus.ask(pool, Prompt(ticket))
    assert starts == [1]


async def test_closing_waits_for_long_prompts_that_make_progress(autojump_clock):
    texts = []
    async with open_bus() as bus:
        bus.subscribe(AfterInvocationEvent, observer(lambda event: texts.append(event.result.text)))
        pool = await bus.spawn(Pool(clerk, 1))
        for _ in range(3):
            await bus.tell(pool, Prompt("work 400"))
    assert texts == ["Worked."] * 3


async def test_each_prompt_that_a_stop_cuts_off_or_leaves_is_one_dead_letter(autojump_clock):
    lost = []
    with anyio.move_on_after(1):
        async with open_bus() as bus:
            bus.subscribe(DeadLetterEvent, observer(lambda event: lost.append(event.message.content)))
            pool = await bus.spawn(Pool(clerk, 1))
            for ticket in ("work 9999", "b", "c"):
                await bus.tell(pool, Prompt(ticket))
            await anyio.sleep_forever()
    assert sorted(lost) == ["b", "c", "work 9999"]


async def test_a_prompt_that_a_run_tells_keeps_its_sender(bus):
    senders = []

    @tool
    async def forward(context: ToolContext) -> None:
        """Pass it on."""
        await context.bus.tell(pool, Prompt("a"))

    bus.subscribe(BeforeInvocationEvent, hook(lambda event: senders.append(event.sender)))
    pool = await bus.spawn(Pool(clerk, 1))
    await (await bus.spawn(Agent(ScriptedModel([call("forward"), "Sent."]), name="desk", tools=[forward]))).invoke(
        "Go."
    )
    await bus.stop(pool)
    assert senders == [None, "desk"]


async def test_what_would_mix_conversations_is_refused(bus):
    with pytest.raises(TypeError, match="take no session=.*key="):
        Pool(lambda: clerk(store=MemoryStore(), session="s"), 1)
    same = clerk()
    with pytest.raises(TypeError, match="a new agent each time"):
        await bus.ask(await bus.spawn(Pool(lambda: same, 1)), Prompt("a"))
    with pytest.raises(TypeError, match="a text or a number, not object"):
        await bus.ask(await bus.spawn(Pool(lambda: clerk(store=MemoryStore()), 1, key=lambda _: object())), Prompt("a"))


async def test_agents_that_cannot_start_make_the_spawn_raise(bus):
    with pytest.raises(ValueError, match="refunds"):
        await bus.spawn(Pool(lambda: Agent(ScriptedModel(play), tools=[refund], hooks=[Approval("refunds")]), 2))


async def test_a_timers_ticks_do_not_pile_up_behind_a_pause_and_a_repeated_prompt_is_not_lost(autojump_clock):
    async with open_bus() as bus:
        pool = await bus.spawn(Pool(clerk, 1, key=customer))
        await bus.ask(pool, Prompt("ann: refund"))
        timer = bus.schedule(pool, Prompt("ann: tick"), every=1)
        await anyio.sleep(30.5)
        timer.cancel()
        for prompt in [Prompt("ann: again")] * 2:
            await bus.tell(pool, prompt)
        (agent,) = pool.paused
        await agent.resume({agent.interrupts[0].id: True})
        await anyio.sleep(1)
        assert (await bus.ask(pool, Prompt("ann:"))).text == "ann: refund|ann: tick|ann: again|ann: again|ann:"
