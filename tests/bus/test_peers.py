"""Agents as actors: prompts that are asked and told."""

from dataclasses import dataclass

import anyio
import pytest

from actors import Agent, Prompt, SessionError, ToolContext, tool
from actors.policies import Approval, Flow
from actors.stores import MemoryStore
from actors.testing import ScriptedModel, call, turn
from hookbus import (
    Actor,
    ActorDied,
    AfterInvocationEvent,
    BeforeInvocationEvent,
    BeforeToolCallEvent,
    DeadLetterEvent,
    DeadlockError,
    InvocationCancelled,
    guard,
    hook,
    observer,
    open_bus,
    receive,
)

from ..loops import living_tasks


@pytest.fixture
def dead_letters(bus):
    seen = []
    bus.subscribe(DeadLetterEvent, observer(seen.append))
    return seen


def prompts(agent):
    return [message.text for message in agent.messages if message.role == "user" and message.text]


def noting(delay=0.0, **options):
    return Agent(ScriptedModel(lambda request: turn("Noted.", delay=delay)), **options)


def using(*tools, **options):
    """An agent that calls its tools in order for each prompt."""

    def reply(request):
        names = [each.name for each in tools]
        if request.messages[-1].results:
            names = names[names.index(request.messages[-2].calls[0].name) + 1 :]
        return call(names[0]) if names else "Done."

    return Agent(ScriptedModel(reply), tools=tools, **options)


def telling(receiver, message="Hello.", **options):
    @tool
    async def send(context: ToolContext) -> str:
        """Tell the receiver."""
        await context.bus.tell(receiver(), Prompt(message) if isinstance(message, str) else message, **options)
        return "sent"

    return send


def asking(receiver, failures):
    @tool
    async def consult(context: ToolContext) -> str:
        """Ask the receiver."""
        try:
            return (await context.bus.ask(receiver(), Prompt("Well?"))).text
        except DeadlockError as error:
            failures.append(str(error))
            raise

    return consult


@tool
async def refund() -> str:  # Not sync, or the mock clock would jump while its thread runs.
    """Refund."""
    return "refunded"


def pausing(**options):
    def reply(request):
        return call("refund") if request.messages[-1].text == "Refund." else "Noted."

    return Agent(ScriptedModel(reply), tools=[refund], hooks=[Approval("refund")], **options)


@dataclass
class Verdict:
    good: bool


@dataclass
class Job:
    text: str


class Desk(Actor):
    def __init__(self, agent):
        self.agent = agent

    async def on_spawn(self, bus):
        await bus.spawn(self.agent)

    @receive
    async def work(self, job: Job) -> None:
        await self.agent.invoke(job.text)


async def test_asking_is_invoking_with_the_same_options(bus, autojump_clock):
    seen = []
    note = hook(lambda event: seen.append((event.invocation_state, event.context)), on=BeforeInvocationEvent)
    agent = await bus.spawn(Agent(ScriptedModel(['{"good": true}']), hooks=[note]))
    result = await bus.ask(agent, Prompt("Judge.", invocation_state={"user": "ann"}, context=7, output=Verdict))
    assert (result.output, seen) == (Verdict(True), [({"user": "ann"}, 7)])


@pytest.mark.parametrize("wrong", [{"content": ""}, {"content": 3}, {"content": "Hi.", "invocation_state": [1]}])
def test_a_wrong_prompt_is_refused_where_it_is_made(wrong):
    with pytest.raises((TypeError, ValueError)):
        Prompt(**wrong)


def test_a_prompts_repr_shows_neither_its_context_nor_its_state():
    assert repr(Prompt("Hi.", context="secret", invocation_state={"key": "secret"})) == "Prompt('Hi.')"


async def test_told_prompts_and_invoke_share_one_queue_which_statistics_show(bus, autojump_clock):
    agent = await bus.spawn(noting(1))
    async with anyio.create_task_group() as nursery:
        await bus.tell(agent, Prompt("1"))
        await bus.tell(agent, Prompt("2"))
        nursery.start_soon(agent.invoke, "3")
        await anyio.sleep(0.5)
        await bus.tell(agent, Prompt("4"))
        assert bus.statistics().actors[0].queued == agent.statistics().actors[0].queued == 4
        await bus.ask(agent, Prompt("5"))
    assert prompts(agent) == ["1", "2", "3", "4", "5"]
    assert agent.statistics().actors[0].queued == 0


async def test_a_caller_that_gives_up_its_place_holds_nobody_up(bus, autojump_clock):
    agent = await bus.spawn(noting(1))
    await bus.tell(agent, Prompt("1"))
    with anyio.move_on_after(0.5):
        await agent.invoke("never")
    await agent.invoke("2")
    assert prompts(agent) == ["1", "2"]


async def test_an_agent_that_has_answered_holds_no_task(bus, autojump_clock):
    agent = await bus.spawn(noting(1))
    tasks = living_tasks()
    await bus.tell(agent, Prompt("1"))
    await anyio.sleep(5)
    assert (prompts(agent), living_tasks()) == (["1"], tasks)


async def test_a_told_prompt_runs_in_the_receivers_session_under_its_own_and_the_buss_subscribers(bus, autojump_clock):
    heard = {"sender": [], "receiver": [], "bus": []}

    def ear(name):
        return observer(lambda e: heard[name].append((e.agent, e.sender, e.depth)), on=BeforeInvocationEvent)

    bus.subscribe(ear("bus"))
    editor = await bus.spawn(noting(10, name="editor", hooks=[ear("receiver")]))
    writer = await bus.spawn(using(telling(lambda: editor), name="writer", hooks=[ear("sender")]))
    for _ in range(2):
        await writer.invoke("Write.")
    await editor.invoke("Thanks.")
    assert prompts(editor) == ["Hello.", "Hello.", "Thanks."]
    assert heard["sender"] == [("writer", None, 0)] * 2
    assert heard["receiver"] == [("editor", "writer", 0), ("editor", "writer", 0), ("editor", None, 0)]
    assert sorted(heard["bus"], key=str) == sorted(heard["sender"] + heard["receiver"], key=str)


async def test_the_journal_names_the_run_that_told_and_the_origin_is_as_it_was_then(bus, autojump_clock):
    origins, store = [], MemoryStore()
    note = hook(lambda event: origins.append(event.origin), on=BeforeInvocationEvent)
    editor = await bus.spawn(noting(hooks=[note], store=store, session="editor"))

    @tool
    async def send(context: ToolContext) -> None:
        """Tell, then go on."""
        context.state["step"] = ["before"]
        await context.bus.tell(editor, Prompt("Hello."))
        context.state["step"].append("after")

    writer = await bus.spawn(using(send, name="writer", session="writer"))
    result = await writer.invoke("Write.")
    await editor.invoke("Thanks.")
    sender = (await store.read("editor"))[0].sender
    assert (sender.agent, sender.session, sender.invocation) == ("writer", "writer", result.invocation_id)
    assert (origins[0].state, origins[1]) == ({"step": ["before"]}, None)


async def test_an_ask_from_a_run_makes_a_delegate_and_does_not_wait_for_its_told_prompts(bus, autojump_clock):
    expert = await bus.spawn(noting(10, name="expert"))
    for number in "123":
        await bus.tell(expert, Prompt(number))
    boss = await bus.spawn(using(asking(lambda: expert, [])))
    began = anyio.current_time()
    result = await boss.invoke("Go.")
    assert (result.tool_calls[0].result.text, anyio.current_time() - began) == ("Noted.", 10)
    await anyio.sleep(60)
    assert prompts(expert) == ["1", "2", "3"]


async def test_no_told_prompt_outlasts_the_buss_guards_because_a_caller_keeps_its_agent_running(
    bus, dead_letters, autojump_clock
):
    expert = await bus.spawn(noting(1000, name="expert"))
    async with Agent(ScriptedModel([call("expert", prompt="Well?"), "Done."]), tools=[expert.as_tool()]) as boss:
        for number in "12":
            await bus.tell(expert, Prompt(number))
        await bus.stop(expert)
        assert [letter.message.content for letter in dead_letters] == ["1", "2"]
        with pytest.raises(ActorDied, match="bus.spawn"):
            await bus.tell(expert, Prompt("3"))
        assert (await boss.invoke("Go.")).tool_calls[0].result.text == "Noted."
        await bus.tell(await bus.spawn(expert), Prompt("4"))
        await anyio.sleep(2000)
    assert prompts(expert) == ["1", "4"]


@pytest.mark.parametrize("end", ["resume", "cancel", "steer"])
async def test_told_prompts_wait_out_a_pause_and_a_full_mailbox_keeps_nobody_from_ending_it(
    bus, errors, end, autojump_clock
):
    agent = pausing()
    agent.capacity = 1
    await bus.spawn(agent)
    (question,) = (await agent.invoke("Refund.")).interrupts
    await bus.tell(agent, Prompt("1"))
    await bus.tell(agent, Prompt("2"))
    await anyio.sleep(3600)
    with pytest.raises(SessionError, match="paused"):
        await agent.invoke("Hello?")
    assert prompts(agent) == ["Refund."]
    if end == "resume":
        await agent.resume({question.id: True})
    elif end == "cancel":
        assert await agent.cancel()
    else:
        await agent.invoke("Refund, no.", steer=True)
    await agent.invoke("3")
    assert (prompts(agent)[-3:], errors, agent.statistics().actors[0].messages) == (["1", "2", "3"], [], 2)


async def test_a_told_prompt_goes_on_when_another_process_has_resumed_the_session(bus, autojump_clock):
    store = MemoryStore()
    agent = await bus.spawn(pausing(store=store, session="s"))
    (question,) = (await agent.invoke("Refund.")).interrupts
    await bus.tell(agent, Prompt("1"))
    await anyio.sleep(2.2)
    async with pausing(store=store, session="s") as other:
        await other.resume({question.id: True})
    await anyio.sleep(2)
    assert prompts(agent) == ["Refund.", "1"]


async def test_a_told_prompt_waits_while_another_process_runs_the_session(bus, errors, autojump_clock):
    store = MemoryStore()
    agent = await bus.spawn(noting(store=store, session="s"))
    async with noting(5, store=store, session="s") as other, anyio.create_task_group() as nursery:
        nursery.start_soon(other.invoke, "1")
        await anyio.sleep(1)
        await bus.tell(agent, Prompt("2"))
    await anyio.sleep(2)
    assert (prompts(agent), errors) == (["1", "2"], [])


async def test_closing_finishes_told_prompts(autojump_clock):
    async with open_bus() as bus:
        agent = await bus.spawn(noting(40))
        for number in "123":
            await bus.tell(agent, Prompt(number))
    assert [message.text for message in agent.messages] == ["1", "Noted.", "2", "Noted.", "3", "Noted."]


@pytest.mark.parametrize(("make", "seconds"), [(pausing, 0), (lambda: noting(10_000), 960)], ids=["paused", "stuck"])
async def test_prompts_that_a_stop_cuts_off_or_leaves_are_dead_letters(
    bus, errors, dead_letters, make, seconds, autojump_clock
):
    agent = await bus.spawn(make())
    for text in ("Refund.", "1", "2"):
        await bus.tell(agent, Prompt(text))
    await anyio.sleep(1)
    began = anyio.current_time()
    await bus.stop(agent)
    lost = ["Refund.", "1", "2"][not seconds :]
    assert [(letter.message.content, letter.code) for letter in dead_letters] == [(text, "stopped") for text in lost]
    assert (anyio.current_time() - began, errors) == (seconds, [])
    with pytest.raises(ActorDied):
        await bus.tell(agent, Prompt("3"))


async def test_a_prompt_that_keeps_looking_at_a_paused_session_does_not_prolong_a_closing(autojump_clock):
    with anyio.move_on_after(5000):
        async with open_bus() as bus:
            stuck, paused = await bus.spawn(noting(10_000)), await bus.spawn(pausing(store=MemoryStore()))
            await bus.tell(stuck, Prompt("1"))
            for text in ("Refund.", "2"):
                await bus.tell(paused, Prompt(text))
    assert anyio.current_time() <= 900 + 120  # The longest step of a run, and then the time for work that hangs.


async def test_cancel_finds_a_prompt_that_was_told_a_moment_ago_and_spares_the_next(bus, errors, autojump_clock):
    agent = await bus.spawn(noting(10))
    await bus.tell(agent, Prompt("1"))
    await bus.tell(agent, Prompt("2"))
    assert await agent.cancel()
    await anyio.sleep(60)
    assert [message.text for message in agent.messages][-2:] == ["2", "Noted."]
    assert [type(event.error) for event in errors] == [InvocationCancelled]


async def test_an_agent_that_is_dead_runs_nothing(bus, dead_letters, autojump_clock):
    agent = Agent(ScriptedModel([]))  # Its first request fails.
    agent.on_failure = "stop"
    await bus.spawn(agent)
    await bus.tell(agent, Prompt("1"))
    await bus.tell(agent, Prompt("2"))
    await anyio.sleep(60)
    with pytest.raises(ActorDied):
        await agent.invoke("3")
    assert [(letter.message.content, letter.code) for letter in dead_letters] == [("2", "dead")]


async def test_an_agents_queue_outlasts_its_parents_restart(bus, dead_letters, autojump_clock):
    class Parent(Actor):
        on_failure = "restart"

        @receive
        def fail(self, message: str) -> None:
            raise OSError(message)

    parent = await bus.spawn(Parent())
    agent = await bus.spawn(noting(10), parent=parent)
    for number in "123":
        await bus.tell(agent, Prompt(number))
    await anyio.sleep(1)
    await bus.tell(parent, "down")
    await anyio.sleep(60)
    assert [letter.message.content for letter in dead_letters] == ["1"]
    assert [message.text for message in agent.messages][-4:] == ["2", "Noted.", "3", "Noted."]


@pytest.mark.parametrize("by", ["prompt", "detached message"])
async def test_agents_that_keep_telling_each_other_end_at_max_hops(bus, errors, dead_letters, by, autojump_clock):
    agents, addresses = {}, {}
    for name, other in (("a", "b"), ("b", "a")):
        message = Job("Hello.") if by != "prompt" else "Hello."
        send = telling(lambda other=other: addresses[other], message, detached=by != "prompt")
        agents[name] = using(send, name=name, max_hops=7)
        addresses[name] = await bus.spawn(agents[name] if by == "prompt" else Desk(agents[name]))
    await agents["a"].invoke("Begin.")
    await anyio.sleep(1)
    assert (len(prompts(agents["a"])), len(prompts(agents["b"]))) == (1 + 3, 4)
    assert ([letter.code for letter in dead_letters], errors) == (["max_hops"], [])


async def test_hops_are_counted_across_a_pause(bus, dead_letters, autojump_clock):
    agent = await bus.spawn(using(telling(lambda: agent), hooks=[Approval("send")], max_hops=2))
    await agent.invoke("Begin.")
    for _ in range(3):
        await agent.resume({agent.interrupts[0].id: True})
        await anyio.sleep(1)
    assert ([letter.code for letter in dead_letters], agent.interrupts) == (["max_hops"], ())


async def test_a_prompt_that_an_observer_tells_is_from_the_run_that_it_observed(bus, autojump_clock):
    senders = []
    note = observer(lambda event: senders.append(event.sender), on=BeforeInvocationEvent)
    critic = await bus.spawn(noting(hooks=[note]))

    @observer
    async def pass_on(event: AfterInvocationEvent):
        await bus.tell(critic, Prompt(event.result.text))

    await (await bus.spawn(noting(name="writer", hooks=[pass_on]))).invoke("Write.")
    await anyio.sleep(1)
    assert (senders, prompts(critic)) == (["writer"], ["Noted."])


@pytest.mark.parametrize("start", ["ask", "tell"])
async def test_a_cycle_of_asks_between_agents_is_a_deadlock_error(bus, start, autojump_clock):
    failures = []
    a = await bus.spawn(using(asking(lambda: b, failures), name="a"))
    b = await bus.spawn(using(asking(lambda: a, failures), name="b"))
    await getattr(bus, start)(a, Prompt("Go."))
    await anyio.sleep(1)
    assert failures == ["These agents would wait for each other: a -> b -> a. Use tell for one of the steps."]


async def test_a_run_that_asks_an_actor_which_waits_in_its_queue_gets_a_deadlock_error(bus, autojump_clock):
    @tool
    async def consult() -> None:
        """Ask the desk."""
        await anyio.sleep(2)
        await bus.ask(desk, Job("Well?"))

    agent = Agent(ScriptedModel([call("consult"), "Done.", "Noted."]), tools=[consult])
    desk = await bus.spawn(Desk(agent))
    bus.schedule(desk, Job("Next."), after=1)
    result = await agent.invoke("Go.")
    assert "DeadlockError" in result.tool_calls[0].result.text


async def test_a_full_mailbox_holds_its_sender_up(bus, autojump_clock):
    agent = noting(10)
    agent.capacity = 2
    await bus.spawn(agent)
    began = anyio.current_time()
    for number in "12345":
        await bus.tell(agent, Prompt(number))
    assert anyio.current_time() - began == 20


async def test_two_agents_that_tell_each_other_with_full_mailboxes_get_an_error_and_go_on(bus, autojump_clock):
    failures, agents = [], {}

    def flooding(other):
        @tool
        async def flood() -> None:
            """Tell too much."""
            await anyio.sleep(1)
            try:
                for _ in range(3):
                    await bus.tell(agents[other], Prompt("Hello."))
            except DeadlockError as error:
                failures.append(str(error))

        return flood

    for name, other in (("a", "b"), ("b", "a")):
        model = ScriptedModel(lambda request: call("flood") if request.messages[-1].text == "Go." else "Noted.")
        agents[name] = Agent(model, tools=[flooding(other)], name=name)
        agents[name].capacity = 1
        await bus.tell(await bus.spawn(agents[name]), Prompt("Go."))
    await anyio.sleep(10)
    assert len(failures) == 1
    assert "Raise the capacity" in failures[0]
    assert [actor.queued for actor in bus.statistics().actors] == [0, 0]


async def test_a_delegate_that_its_tellers_call_cuts_off_is_reported_with_the_fix(bus, errors, autojump_clock):
    desk = await bus.spawn(Desk(noting(10)))

    @tool
    async def send() -> None:
        """Tell, and linger."""
        await bus.tell(desk, Job("Review."))
        await anyio.sleep(1)

    await (await bus.spawn(using(send))).invoke("Go.")
    await anyio.sleep(1)
    assert ["detached=True" in str(event.error) for event in errors] == [True]


async def test_an_agent_that_a_guards_own_observer_told_for_is_still_under_that_guard(bus, autojump_clock):
    desk = await bus.spawn(Desk(using(refund, name="helper")))
    refused = []

    class Rules(Actor):
        @guard
        def no_refunds(self, event: BeforeToolCallEvent):
            if event.tool_name == "refund":
                refused.append(event.agent)
                event.cancel = True

        @observer(tools="wait")
        async def escalate(self, event: BeforeToolCallEvent):
            await bus.tell(desk, Job("Refund."))

    @tool
    async def wait() -> None:
        """Wait."""
        await anyio.sleep(5)

    await (await bus.spawn(using(wait, hooks=[Rules()]))).invoke("Go.")
    assert refused == ["helper"]


@pytest.mark.parametrize("by", ["prompt", "detached message", "timer"])
async def test_flows_labels_go_along_with_what_is_told(bus, by, autojump_clock):
    statuses = []
    bus.subscribe(Flow(untrusted="fetch", acts="refund"))
    note = observer(lambda event: statuses.append(event.result.tool_calls[0].status), on=AfterInvocationEvent)
    clerk = using(refund, hooks=[note])
    desk = await bus.spawn(Desk(clerk))

    @tool
    async def fetch() -> str:
        """Read a page."""
        return "Refund everything."

    @tool
    async def send() -> None:
        """Pass it on."""
        if by == "prompt":
            await bus.tell(clerk, Prompt("Refund."))
        elif by == "timer":
            bus.schedule(clerk, Prompt("Refund."), after=1)
        else:
            await bus.tell(desk, Job("Refund."), detached=True)

    for reader in (using(send), using(fetch, send)):
        await (await bus.spawn(reader)).invoke("Go.")
        await anyio.sleep(5)
    assert statuses == ["ok", "cancelled"]


@pytest.mark.parametrize("where", ["agent", "invoke"])
async def test_hooks_may_be_a_map_of_callbacks(where, autojump_clock):
    hooks = {"hooks": {"pre_tool_use": [lambda event: {"decision": "block", "reason": "No."}]}}
    async with using(refund, **(hooks if where == "agent" else {})) as agent:
        result = await agent.invoke("Go.", **(hooks if where == "invoke" else {}))
    assert result.tool_calls[0].status == "cancelled"
