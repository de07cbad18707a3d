"""The model, the tools and the subscribers of one process. Each writes down what it does."""

from collections import Counter
from functools import partial

import anyio

from actors import Agent, InvocationCancelled, ToolContext, tool
from actors.policies import Redact, ResultLimit, ToolCallLimit, ToolSearch
from actors.testing import ScriptedModel, turn
from hookbus import (
    AfterModelCallEvent,
    AfterToolCallEvent,
    AgentEvent,
    BeforeInvocationEvent,
    BeforeModelCallEvent,
    BeforeResultEvent,
    BeforeToolCallEvent,
    ErrorEvent,
    Message,
    MessageAddedEvent,
    ReasonEvent,
    TextDeltaEvent,
    ThinkingDeltaEvent,
    ToolInputDeltaEvent,
    ToolProgressEvent,
    ToolUse,
    Usage,
    around,
    guard,
    hook,
    observer,
)
from hookbus.lowlevel import AroundFailed, on_trio

from ..api_rules import check_history
from .ledger import LIMITED, REFUSAL, SECRET

WORKERS = (*LIMITED, "extra")
PAUSABLE = (BeforeInvocationEvent, BeforeModelCallEvent, AfterToolCallEvent, BeforeResultEvent)
OTHERS = (
    AfterModelCallEvent,
    MessageAddedEvent,
    ReasonEvent,
    TextDeltaEvent,
    ThinkingDeltaEvent,
    ToolInputDeltaEvent,
    ToolProgressEvent,
)


class Outage(Exception):
    pass


EXPECTED = Outage | TimeoutError | InvocationCancelled | AroundFailed
TEAM = ("first", "billing", "tech")


async def work(amount: int, context: ToolContext) -> str:
    return await context.context.work(amount, context)


TOOLS = [
    tool(work, name="pay"),
    tool(work, name="ship", parallel=True, timeout=3),
    tool(work, name="look", parallel=True, idempotent=True),
    tool(work, name="confirm", parallel=True, reentrant=True),
]
RARE = [tool(work, name="hasty"), tool(work, name="quote", final=True)]
EXTRA = tool(work, name="extra")


class Search(ToolSearch):
    async def _search(self, query: str, context: ToolContext) -> str:
        """The mock clock would not wait for a thread."""
        return super()._search(query, context)


class Plan:
    """What stays the same in each process of a story."""

    def __init__(self, random):
        self.judges = [(f"judge{n}", random.random() < 0.4) for n in range(random.randint(0, 3))]
        self.meddlers = []
        for number in range(random.randint(0, 3)):
            kind = random.choice([*PAUSABLE, *OTHERS, *[AfterToolCallEvent, BeforeToolCallEvent] * 3])
            options = {"on": kind, "name": f"meddler{number}", "priority": random.randint(-1, 1)}
            self.meddlers.append((random.choice([hook, guard]), random.random() < 0.5, options))
        self.limit = random.choice([None, None, 1, 3])
        self.depth = random.choice([0, 1, 1, 2])
        self.shares_history = random.random() < 0.3
        self.patience = random.choice([None, None, 6])
        self.imports = random.random() < 0.2
        self.hands_off = random.random() < 0.3
        self.reviews = random.random() < 0.3
        self.searches = random.random() < 0.15
        self.max_parallel = random.choice([1, 2, 8])


class Parts:
    def __init__(self, plan, process, ledger, random):
        self.plan, self.process, self.ledger, self.random = plan, process, ledger, random
        self.cuts_allowed = False
        self._told = set()
        self._running = Counter()  # Calls, by invocation.

    def chance(self, probability):
        return self.random.random() < probability

    async def agent(self, session):
        plan, delegates = self.plan, []
        for level in range(plan.depth, 0, -1):
            delegate = self.member(f"level{level}", delegates)
            delegates = [delegate.as_tool(parallel=True, timeout=plan.patience, history=plan.shares_history)]
        messages = [Message.user(f"Earlier, {SECRET}."), Message.assistant(f"{SECRET}, I see.")] if plan.imports else []
        options = {"store": self.process, "session": session, "messages": messages, "max_parallel": plan.max_parallel}
        first = self.member("first", delegates, hooks=list(self.subscribers()), max_turns=6, **options)
        if plan.hands_off:
            warden = self.subscriber(guard, self.judge("warden"), False, name="warden", on=BeforeToolCallEvent)
            team = [first, self.member("billing", delegates, hooks=[warden]), self.member("tech", system=self.instruct)]
            for one in team:
                await one.add_tools(*[other.as_tool(handoff=True) for other in team if other is not one])
        return first

    def member(self, name, delegates=(), **options):
        return Agent(ScriptedModel(partial(self.reply, name)), tools=[*TOOLS, *RARE, *delegates], name=name, **options)

    async def instruct(self, event):
        await anyio.sleep(self.random.randint(0, 1))
        if self.chance(0.1):
            raise Outage
        return f"Keep the {SECRET}."

    # The model.

    def reply(self, agent, request):
        if self.process.dead:
            return "Nobody hears this."
        round = int(request.system)
        self.ledger.require(round not in self.ledger.halted, "the model was called after a stop")
        self.ledger.require(agent not in TEAM or self.ledger.holder in (agent, None), "the wrong agent answered", agent)
        self.read(request.messages)
        delay = self.random.randint(0, 1)
        if self.chance(0.03):
            return turn(chunks=["Half"], error=Outage(), delay=delay)
        names = [spec.name for spec in request.tools]
        count = self.random.choice([0, 0, 1, 2] if request.messages[-1].results else [1, 2, 3])
        weights = [0.4 if name in ("hasty", "quote") else 1 for name in names]
        calls = [self.call(name, round, agent) for name in self.random.choices(names, weights, k=count)]
        streams = {"thinking": "Hm.", "input_chunk": 20} if self.chance(0.15) else {}
        chunks = ["Well, SEC", "RET it is."] if self.chance(0.3) else [f"Text {self.random.random()}."]
        return turn(chunks=chunks, calls=calls, delay=delay, usage=Usage(1), **streams)

    def call(self, name, round, agent):
        if name == "search_tools":
            self.ledger.seen["a search"] += 1
            query = self.random.choice(["pay", "ship", "nothing like it"])
            return ToolUse(self.ledger.issue(name, round, agent).id, name, {"query": query})
        if name not in WORKERS:
            ticket = self.ledger.issue("delegate", round, agent)
            return ToolUse(ticket.id, name, {"prompt": ticket.id})
        ticket = self.ledger.issue(name, round, agent)
        return ToolUse(ticket.id, name, {"amount": self.random.choice([1, 2, 3, "4", "five"])})

    def read(self, messages):
        try:
            check_history(messages)
        except Exception as refusal:
            self.ledger.require(False, "the API would refuse the history", refusal)
        for message in messages:
            if id(message) not in self._told:
                self._told.add(id(message))
                self.ledger.require(SECRET not in repr(message), "a secret was sent", message)
                for result in message.results:
                    self.ledger.told(result)
        if asked_for := self.ledger.tickets.get(messages[-1].text):
            asked_for.entered = True

    # The tools.

    async def work(self, amount, context):
        process, ledger, ticket = self.process, self.ledger, self.ledger.tickets[context.call_id]
        if process.dead:
            return "Nobody hears this."
        ledger.enter(ticket, amount)
        if ticket.tool == "confirm" and not self.confirm(ticket, amount, context):
            return "Done, though nobody has agreed."
        ledger.begin(ticket, process, idempotent=ticket.tool == "look")
        if self.chance(0.2):
            context.progress(f"Halfway, {SECRET}.")
        self._running[context.invocation_id] += 1
        try:
            ledger.require(self._running[context.invocation_id] <= self.plan.max_parallel, "too many calls ran at once")
            if ticket.tool == "hasty":  # It asks after its side effect, and has not said that it may be entered again.
                context.interrupt("sure")
            await anyio.sleep(self.random.choice([0, 1, 2, 5]))
        except anyio.get_cancelled_exc_class():
            hurried = process.dead or self.cuts_allowed or self.plan.patience or ticket.tool == "ship"
            ledger.require(hurried, "a call that had begun was not left to finish", ticket)
            if process.dead or self.chance(0.7):
                raise
            ledger.seen["a swallowed cancel"] += 1
            if not on_trio():  # Only asyncio lets it wait again.
                await anyio.sleep(self.random.choice([0, 1, 2]))
        finally:
            self._running[context.invocation_id] -= 1
            if not process.dead:
                ticket.running_in, ticket.ended_in = None, process
        if self.chance(0.2):
            raise Outage(SECRET)
        ticket.succeeded = True
        return f"Done with {ticket.id}, {SECRET}." * (30 if self.plan.searches else 1)

    def confirm(self, ticket, amount, context):
        try:
            agreed = context.interrupt("sure", expires_in=self.random.choice([None, 15]))
        except BaseException:
            if self.chance(0.7):
                raise
            self.ledger.seen["a swallowed pause"] += 1
            return False
        self.ledger.require(agreed, "a tool was entered again after a no", ticket)
        self.ledger.read_approval(ticket, "confirm", amount, ticket.starts)
        self.ledger.seen["a tool's question"] += 1
        return True

    # The subscribers.

    def subscribers(self):
        yield from (self.name_the_round, self.count, self.wrap, self.watch, Redact(SECRET))
        for name, slow in self.plan.judges:
            yield self.subscriber(guard, self.judge(name), slow, name=name, on=BeforeToolCallEvent)
        for mark, slow, options in self.plan.meddlers:
            yield self.subscriber(mark, self.meddle if mark is hook else self.object, slow, **options)
        if self.plan.searches:
            yield from (Search(["pay", "ship"]), ResultLimit(200))
        if self.plan.reviews:
            yield self.subscriber(guard, self.review, True, name="review", on=BeforeResultEvent)
        if self.plan.limit is not None:
            yield ToolCallLimit(self.plan.limit, tools=LIMITED)

    def subscriber(self, mark, act, slow, **options):
        def at_once(event):
            if not self.process.dead:
                act(event)

        async def slowly(event):
            await anyio.sleep(self.random.choice([0, 1, 1, 2, 2, 2, 30]))
            at_once(event)
            await anyio.sleep(self.random.choice([0, 0, 3]))

        return mark(slowly, timeout=20, **options) if slow else mark(at_once, **options)

    @hook
    def name_the_round(self, event: BeforeModelCallEvent):
        event.system = str(event.invocation_state["round"])

    @hook
    def count(self, event: BeforeToolCallEvent):
        self.ledger.hooked[event.call_id, event.attempt] += event.unedited is None

    @around
    async def wrap(self, event: BeforeToolCallEvent):
        self.ledger.wrapped[event.call_id] += not self.process.dead
        try:
            if self.chance(0.1):
                await anyio.sleep(1)
            self.maybe_fail(event)
            yield
            self.maybe_fail(event)
        finally:
            self.ledger.wrapped[event.call_id] -= not self.process.dead

    def maybe_fail(self, event):
        if not self.process.dead and self.chance(0.03):
            self.ledger.tickets[event.call_id].succeeded = False  # As when a transaction cannot commit.
            self.ledger.seen["a failed @around"] += 1
            raise Outage(SECRET)

    def review(self, event):
        if self.chance(0.15):
            self.refuse(event)
        elif self.chance(0.6) or event.interrupt("fit"):
            self.ledger.passed.add(event.text)

    @observer
    def watch(self, event: AgentEvent):
        if self.process.dead:
            return
        self.ledger.require(SECRET not in repr(event), "a secret was shown", event)
        self.ledger.observed(event)
        if isinstance(event, ErrorEvent):
            is_expected = isinstance(event.error, EXPECTED) or "reentrant=True" in str(event.error)
            self.ledger.require(is_expected, "something broke", repr(event.error))
        if isinstance(event, TextDeltaEvent) and not event.depth:
            self.ledger.shown(event.text)

    def judge(self, name):
        """A guard whose mind changes: what it asks about in one sitting, it may pass or refuse in the next."""

        def judge(event):
            ledger, ticket, amount = self.ledger, self.ledger.tickets[event.call_id], event.input.get("amount")
            if self.chance(0.08):
                self.refuse(event)
            elif self.chance(0.35):
                if not event.interrupt("ok", answer_type=bool, expires_in=self.random.choice([None, 15])):
                    self.refuse(event)
                    return
                ledger.read_approval(ticket, name, amount, event.attempt)
            ticket.verdicts[name] = (ledger.sitting, amount)

        return judge

    def refuse(self, event):
        if isinstance(event, BeforeToolCallEvent):
            event.cancel = f"{REFUSAL} {SECRET}"
            self.ledger.refused.said.add(event.call_id)
        else:
            event.cancel = f"This is withheld. {SECRET}"

    def object(self, event, *, asks=True):
        if self.chance(0.05):
            self.refuse(event)
        elif self.chance(0.05):
            raise Outage(SECRET)
        elif self.chance(0.08) and event.invocation_id:
            event.stop(f"Enough, {SECRET}.")
            self.ledger.halted.said.add(event.invocation_state["round"])
            self.ledger.seen["stop"] += 1
        elif asks and isinstance(event, PAUSABLE) and self.chance(0.25):
            event.interrupt("go_on")

    def meddle(self, event):
        match event:
            case _ if self.chance(0.4):
                self.object(event, asks=False)
            case BeforeToolCallEvent() if "amount" in event.input and not event.cancel:
                event.input = {"amount": event.input["amount"] + 100}
            case AfterToolCallEvent() if event.attempt < 3:
                event.retry, event.retry_after = True, 1
                ticket = self.ledger.tickets[event.call_id]
                ticket.may_retry |= ticket.ended_in is self.process
            case AfterModelCallEvent() if event.attempt < 2 and self.chance(0.4):
                event.retry = True
            case AfterModelCallEvent() | BeforeResultEvent() if self.chance(0.5):
                event.follow_up = f"Once more, {SECRET}."
            case BeforeResultEvent() if not event.cancel:
                event.text = "Reworded."
            case BeforeModelCallEvent() if self.chance(0.3):
                event.replace_history([*event.history[self.random.randint(0, 3) :], Message.user("Go on.")])
