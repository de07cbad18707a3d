"""What the people do: prompt, answer, steer, cancel, fork and restart."""

import asyncio
import random
from functools import partial

import anyio

from actors import Answer, InvocationCancelled
from actors.stores import MemoryStore, fork, pending_interrupts, read_session
from hookbus import Message, TextDeltaEvent, now
from hookbus.lowlevel import on_trio

from ..loops import living_tasks
from .ledger import SECRET, Ledger
from .parts import EXTRA, WORKERS, Outage, Parts, Plan
from .process import Process


class Story:
    def __init__(self, seed):
        self.random = random.Random(seed)
        self.plan, self.ledger, self.store = Plan(self.random), Ledger(), MemoryStore()
        self.ledger.guards, self.ledger.limit = [name for name, _ in self.plan.judges], self.plan.limit
        self.ledger.passed = set() if self.plan.reviews else None
        self.crash_rate = self.random.choice([0, 0.02, 0.06])
        self.session, self.round = "s", 0

    def chance(self, probability):
        return self.random.random() < probability

    async def phase(self):
        """None until something is stored."""
        return next((each.phase for each in await self.store.sessions() if each.id == self.session), None)

    async def tell(self):
        before = living_tasks()
        with anyio.fail_after(10_000):
            for _ in range(self.random.randint(1, 3)):
                await self.live(self.work, self.crash_rate)
                if self.chance(0.1):
                    await self.branch()
            if await self.phase() != "idle" or self.chance(0.2):
                await self.live(self.clear_up, 0)
        self.ledger.require(await self.phase() in (None, "idle"), "cancel left the session open")
        self.ledger.require(living_tasks() == before, "a task was left")
        self.ledger.check_closings()

    async def live(self, work, crash_rate):
        process = Process(self.store, self.ledger, self.random, crash_rate)
        parts = Parts(self.plan, process, self.ledger, self.random)
        async with anyio.create_task_group() as tasks:
            if self.chance(crash_rate * 5):
                tasks.start_soon(self.kill, process)
            with process.scope:
                try:
                    async with await parts.agent(self.session) as agent:
                        await work(agent, parts)
                except Exception:
                    if not process.dead:
                        raise
            tasks.cancel_scope.cancel()
        if not process.dead:
            self.ledger.require(not +self.ledger.wrapped, "an @around was left open")
        if self.chance(0.3) and await self.phase():
            await self.check_store(None if process.dead else agent)

    async def kill(self, process):
        await anyio.sleep(self.random.uniform(0, 10))
        process.die()

    async def check_store(self, agent):
        saved = await read_session(self.store, self.session)
        if agent:
            same = (saved.messages, saved.interrupts) == (agent.messages, agent.interrupts)
            self.ledger.require(same, "the journal and the agent disagree")
        inbox = [question async for session, question in pending_interrupts(self.store) if session == self.session]
        self.ledger.require(tuple(inbox) == saved.interrupts, "the inbox and the journal disagree")
        self.ledger.require(bool(inbox) == (saved.phase == "paused"), "a pause has no question")

    async def branch(self):
        if await self.phase():
            await fork(self.store, self.session, self.session + "+")
            self.session += "+"
            self.ledger.halted.saved.update(range(self.round + 1))
            self.ledger.holder = None
            self.ledger.seen["fork"] += 1

    async def clear_up(self, agent, parts):
        parts.cuts_allowed = True
        await agent.cancel()
        parts.read([*agent.messages, Message.user("Next.")])

    async def work(self, agent, parts):
        has_extra = False
        for _ in range(2):
            if self.chance(0.15):
                await (agent.remove_tools("extra") if has_extra else agent.add_tools(EXTRA))
                has_extra = not has_extra
            await self.sitting(agent, parts)
            await anyio.sleep(self.random.choice([0, 0, 0, 20]))

    async def sitting(self, agent, parts):
        """Go on with the session, and perhaps cut that short by the stop button, a new prompt or a deadline."""
        phase = await self.phase() or "idle"
        self.ledger.sitting += 1
        parts.cuts_allowed = False
        deadlines = [self.in_scope] if on_trio() else [self.in_scope, self.in_task, self.in_timeout]
        deadline = self.random.choice(deadlines) if self.chance(0.15) else None
        order = self.random.choice([self.cancel, self.steer]) if self.chance(0.2) else None
        if phase != "idle" and order and self.chance(0.4):
            await order(agent, parts, 0)
            return
        async with anyio.create_task_group() as tasks:
            if order:
                tasks.start_soon(order, agent, parts, self.moment())
            streams = not order and self.chance(0.2)  # An order could come before a stream has begun, and miss it.
            work = self.prompt(agent, parts, streams) if phase == "idle" else self.resume(agent, parts)
            parts.cuts_allowed = bool(deadline)
            await (deadline(work) if deadline else work)

    def moment(self):
        return self.random.choice([0, 0, 0.5, 1, 1, 2, 3, 4, 6])

    async def in_scope(self, work):
        with anyio.move_on_after(self.moment()):
            await work

    async def in_timeout(self, work):
        try:
            async with asyncio.timeout(self.moment()):
                await work
        except TimeoutError:
            self.ledger.seen["asyncio.timeout"] += 1
        except asyncio.CancelledError:  # The process has died as well, and its scope catches only its own error.
            await anyio.lowlevel.checkpoint()
            raise

    async def in_task(self, work):
        """Cancel it at some step of the loop, once or several times."""
        task = asyncio.create_task(work)
        try:
            await asyncio.wait([task], timeout=self.moment())
            for _ in range(self.random.randint(1, 3)):
                for _ in range(self.random.randint(1, 12)):
                    await asyncio.sleep(0)
                self.ledger.seen["Task.cancel"] += task.cancel()
        finally:
            task.cancel()
            with anyio.CancelScope(shield=True):
                await asyncio.wait([task])
        if not task.cancelled():
            task.result()

    async def prompt(self, agent, parts, streams=False, **options):
        self.round += 1
        options |= {"invocation_state": {"round": self.round}, "by": str(self.round), "context": parts}
        way = partial(self.stream, agent) if streams else agent.invoke
        await self.receive(way(f"Go, {SECRET}.", **options), parts)

    async def stream(self, agent, prompt, **options):
        async with agent.stream(prompt, **options) as events:
            async for event in events:
                if isinstance(event, TextDeltaEvent) and not options["context"].process.dead:
                    self.ledger.shown(event.text)
        return events.result

    async def receive(self, running, parts):
        try:
            result = await running
        except InvocationCancelled as cancelled:
            result = cancelled.result
        except Outage:
            return
        if not parts.process.dead:
            for text in (result.text, *[step.text for step in result.steps]):
                self.ledger.shown(text)

    async def cancel(self, agent, parts, after):
        await anyio.sleep(after)
        self.halt(parts, "cancel")
        parts.cuts_allowed = True
        await agent.cancel(f"Stop, {SECRET}.", keep_text=self.chance(0.5), by="ann")

    async def steer(self, agent, parts, after):
        await anyio.sleep(after)
        self.halt(parts, "steer")
        await self.prompt(agent, parts, steer=True)

    def halt(self, parts, how):
        def take_effect():
            if not parts.process.dead:
                self.ledger.halted.said.update(rounds)
                self.ledger.seen[how] += 1

        rounds = range(self.round + 1)
        if on_trio():
            take_effect()
        else:  # The order is carried out by a task of its own, in the loop's next step.
            call_soon = asyncio.get_running_loop().call_soon
            call_soon(call_soon, take_effect)

    async def resume(self, agent, parts):
        questions, answers, has_edit = agent.interrupts, {}, False
        for question in questions:
            if question.id in self.ledger.answered:
                continue
            if question.expires_at is not None and question.expires_at <= now():
                self.ledger.expired.add(question.call_id)
                self.ledger.seen["expired"] += 1
            elif self.chance(0.85):
                answers[question.id] = answer = self.answer(question, may_edit=not has_edit)
                has_edit |= answer.input is not None
        await self.receive(agent.resume(answers, by="ann", context=parts), parts)

    def answer(self, question, *, may_edit):
        note = f"Mind the {SECRET}." if question.call_id and self.chance(0.2) else None
        if question.name == "go_on":
            return Answer(True, note=note)
        if self.chance(0.25):
            self.ledger.seen["no"] += 1
            return Answer(False, note=note)
        if question.name == "fit":
            return Answer(True)
        edit = None
        if question.name == "ok" and may_edit and question.tool_name in WORKERS and self.chance(0.15):
            edit = {"amount": self.random.randint(1000, 9999)}
            self.ledger.seen["edit"] += 1
        amount = (edit or question.input).get("amount")
        self.ledger.tickets[question.call_id].approvals[question.subscriber, amount] += 1
        return Answer(True, input=edit, note=note)
