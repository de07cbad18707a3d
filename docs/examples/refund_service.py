"""A refund desk. Each command is a process of its own, and they share nothing but a folder.

    python refund_service.py ask T1 'Refund $30 on A1' --user ana     # within her limit: paid at once
    python refund_service.py ask T2 'Refund $400 on B2' --user ana    # waits for a manager
    python refund_service.py pending                                  # shows the question's ID
    python refund_service.py approve ID --amount 250 --user grace     # or: reject ID, or: stop T2
    python refund_service.py audit T2

`--user` is taken on trust. In a real service it comes from your login.
"""

import argparse
import asyncio
import json
import re
import sqlite3
import sys
from contextlib import closing
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated, Any

import msgspec

import actors
from actors import Agent, Answer, Model, ToolContext, tool
from actors.model import ModelRequest
from actors.policies import AuditLog, Budget, Redact, ToolAccess
from actors.stores import SQLiteStore, pending_interrupts
from actors.testing import ScriptedModel, call, turn
from hookbus import AgentEvent, BeforeToolCallEvent, HookbusError, Interrupt, Reason, Result, Usage, guard


@dataclass(frozen=True)
class Policy:
    tools: tuple[str, ...]
    limit: int = 0  # A larger refund needs a manager.
    manager: bool = False


POLICIES = {
    "ivan": Policy(tools=("look_up",)),
    "ana": Policy(tools=("look_up", "cashier", "refund"), limit=50),
    "grace": Policy(tools=("look_up", "cashier", "refund"), limit=500, manager=True),
}
ORDERS: dict[str, dict[str, Any]] = {
    "A1": {"paid": 80, "card": "4242 4242 4242 4242", "email": "kim@example.com"},
    "B2": {"paid": 600, "card": "5555 5555 5555 4444", "email": "lee@example.com"},
}


class Refused(Exception):
    """Its text is for whoever asked: a person, or the model."""


@tool
def look_up(order: str) -> dict[str, Any]:
    """Say what was paid for an order, and by whom."""
    if order not in ORDERS:
        raise Refused(f"There is no order {order}.")
    return ORDERS[order]


@dataclass
class Ledger:
    """Stands in for a payment provider. An order is refunded once, so nobody gets under a limit by splitting."""

    path: Path

    @tool(idempotent=True)
    def refund(self, order: str, amount: Annotated[int, msgspec.Meta(ge=1)], context: ToolContext) -> str:
        """Refund an order, in whole dollars."""
        if amount > look_up(order)["paid"]:
            raise Refused(f"That is more than was paid for {order}.")
        with closing(sqlite3.connect(self.path)) as db, db:
            db.execute("create table if not exists refunds (order_id primary key, amount, call_id)")
            db.execute("insert or ignore into refunds values (?, ?, ?)", (order, amount, context.call_id))
            (paid_by,) = db.execute("select call_id from refunds where order_id = ?", (order,)).fetchone()
        if paid_by != context.call_id:  # The same id is this very call, started again after a crash.
            raise Refused(f"{order} has been refunded already.")
        return f"Refunded ${amount} on {order}."


def policy_of(event: AgentEvent) -> Policy:
    """The name is saved with the run and the rights are not, so a run that has waited gets today's."""
    return POLICIES[event.invocation_state["user"]]


@guard(tools="refund")
def sign_off(event: BeforeToolCallEvent) -> None:
    requested = event.unedited or event.input
    if event.input["order"] != requested["order"] or event.input["amount"] > requested["amount"]:
        event.cancel = Reason("bad_edit", "A manager may lower the amount, and change nothing else.")
    # Not `event.input`: when an edit takes the amount under the limit, the manager's answer must still be read.
    elif requested["amount"] > policy_of(event).limit:
        asker = event.invocation_state["user"]
        if not event.interrupt("sign-off", reason=asker, expires_in=7 * 86_400):
            event.cancel = Reason("rejected", "A manager rejected this refund.")


@dataclass
class Service:
    """The commands. A web application would call the same methods."""

    model: Model
    store: SQLiteStore
    folder: Path

    def desk(self, ticket: str) -> Agent:
        ledger = Ledger(self.folder / "ledger.db")
        cashier = Agent(self.model, name="cashier", system="Make the refund, in one call.", tools=[ledger])
        return Agent(
            self.model,
            name="desk",
            system="You handle refunds. Look the order up, then tell the cashier the order and the amount.",
            tools=[look_up, cashier.as_tool(description="Ask the cashier to refund an order.")],
            # The cashier inherits these. A paused run knows them by name, so name those whose settings may change.
            hooks=[
                ToolAccess(allow=lambda event: policy_of(event).tools, name="rights"),
                sign_off,
                Budget(tokens=20_000, per="session", name="budget"),
                Redact(*Redact.PERSONAL, name="redact"),
                AuditLog(self.folder / "audit.jsonl", payloads=True, name="audit"),
            ],
            store=self.store,
            session=ticket,
        )

    async def ask(self, ticket: str, text: str, user: str) -> None:
        async with self.desk(ticket) as desk:
            # The audit log holds no state, so the name is in the prompt too. No rule reads it from there.
            report(await desk.invoke(f"{user}: {text}", invocation_state={"user": user}))

    async def pending(self) -> None:
        async for ticket, question in pending_interrupts(self.store):
            print(f"{question.id} {ticket}: {question.reason} asks for {json.dumps(question.input)}")

    async def approve(self, question_id: str, amount: int | None, user: str) -> None:
        ticket, question = await self.question_for(user, question_id)
        requested = question.input or {}
        if amount is not None and amount > requested["amount"]:  # `sign_off` would end the call. A typo should not.
            raise Refused(f"You may lower ${requested['amount']}, but not raise it.")
        answer = True if amount is None else Answer(True, input={**requested, "amount": amount})
        async with self.desk(ticket) as desk:
            report(await desk.resume({question.id: answer}, by=user))

    async def reject(self, question_id: str, user: str) -> None:
        ticket, question = await self.question_for(user, question_id)
        async with self.desk(ticket) as desk:
            report(await desk.resume({question.id: False}, by=user))

    async def question_for(self, user: str, question_id: str) -> tuple[str, Interrupt]:
        """By the question's id, not the ticket's, so that a manager answers only what she has read."""
        if not POLICIES[user].manager:
            raise Refused(f"{user} is not a manager.")
        waiting = {question.id: (ticket, question) async for ticket, question in pending_interrupts(self.store)}
        if question_id not in waiting:
            raise Refused(f"No question {question_id} is waiting. `pending` lists those that are.")
        ticket, question = waiting[question_id]
        if question.reason == user:
            raise Refused("Another manager must decide on your own request.")
        return ticket, question

    async def stop(self, ticket: str, user: str) -> None:
        async with self.desk(ticket) as desk:
            if not await desk.cancel(Reason("stopped", f"Stopped by {user}.")):
                raise Refused(f"{ticket} has nothing to stop.")
        print(f"{ticket} has ended. `audit` shows how far it got.")

    async def recover(self, ticket: str) -> None:
        async with self.desk(ticket) as desk:
            report(await desk.resume())

    async def audit(self, ticket: str) -> None:
        log = await asyncio.to_thread((self.folder / "audit.jsonl").read_bytes)
        for record in map(json.loads, log.splitlines()):
            if record["session_id"] == ticket and (summary := summarize(record)):
                print(summary)


def report(result: Result) -> None:
    print("Waiting for a manager." if result.interrupts else result.text or f"Ended early: {result.stop_reason}.")


def summarize(record: dict[str, Any]) -> str | None:
    match record:
        case {"event": "BeforeInvocationEvent", "depth": 0, "prompt": prompt}:
            return f"asked: {prompt!r}"  # Quoted, so that a prompt cannot forge a line.
        case {"event": "PausedEvent", "interrupts": [question, *_]}:
            return f"waited for a manager: {json.dumps(question['input'])}"
        case {"event": "ResumedEvent", "by": str(manager), "answers": answers}:
            return f"{'approved' if all(answer['value'] for answer in answers.values()) else 'rejected'} by {manager}"
        case {"event": "AfterToolCallEvent", "tool_name": "refund", "status": status, "reason": reason}:
            return f"refund {json.dumps(record['input'])}: {reason['code'] if reason else status}"
        case {"event": "AfterInvocationEvent", "depth": 0, "result": {"stop_reason": how, "reason": reason}}:
            return f"ended: {reason['message'] if reason else how}"
        case _:
            return None


def play(request: ModelRequest) -> Any:
    """Plays the desk and the cashier. It goes by the request alone, since a ticket spans several processes."""
    usage = Usage(input_tokens=2_400, output_tokens=100)
    prompt = [message.text for message in request.messages if message.role == "user" and message.text][-1]
    results = request.messages[-1].results
    if not (wanted := re.search(r"\$(\d+) on (\w+)", prompt)):
        return turn("Say it like this: Refund $30 on A1.", usage=usage)
    if not results and any(spec.name == "refund" for spec in request.tools):
        return turn(calls=[call("refund", order=wanted[2], amount=int(wanted[1]))], usage=usage)
    if not results:
        return turn(calls=[call("look_up", order=wanted[2])], usage=usage)
    if '"paid"' in results[0].text:
        return turn(calls=[call("cashier", prompt=f"Refund {wanted[0]}.")], usage=usage)
    return turn(results[0].text.splitlines()[0], usage=usage)


def parse_arguments() -> dict[str, Any]:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--data", type=Path, default=Path("refunds"), help="the folder that the commands share")
    parser.add_argument("--claude", action="store_true", help="use the real model, with ANTHROPIC_API_KEY")
    commands = parser.add_subparsers(dest="command", required=True)

    def command(name: str, does: str, *arguments: str, signed: bool = True) -> argparse.ArgumentParser:
        added = commands.add_parser(name, help=does)
        for argument in arguments:
            added.add_argument(argument)
        if signed:
            added.add_argument("--user", required=True, choices=POLICIES)
        return added

    command("ask", "start or continue a ticket", "ticket", "text")
    command("pending", "list what waits for a manager", signed=False)
    command("approve", "allow a refund, or a lower --amount", "question_id").add_argument("--amount", type=int)
    command("reject", "refuse a refund", "question_id")
    command("stop", "end a ticket's run, wherever it is", "ticket")
    command("recover", "finish a run whose process died", "ticket", signed=False)
    command("audit", "show who did what", "ticket", signed=False)
    return vars(parser.parse_args())


async def main() -> None:
    arguments = parse_arguments()
    model = actors.Claude() if arguments.pop("claude") else ScriptedModel(play)  # Only this loads the slow SDK.
    folder = arguments.pop("data")
    folder.mkdir(mode=0o700, parents=True, exist_ok=True)
    service = Service(model, SQLiteStore(folder / "tickets.db"), folder)
    await getattr(service, arguments.pop("command"))(**arguments)


if __name__ == "__main__":
    try:
        asyncio.run(main())
    except (Refused, HookbusError, OSError, ValueError) as error:
        sys.exit(str(error))
