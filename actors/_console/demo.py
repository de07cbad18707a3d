"""`hookbus serve --demo`: a shop's support desk. The model is scripted; the subscribers and the store are real."""

from __future__ import annotations

import re
from typing import Literal, NamedTuple

import anyio
import msgspec

from hookbus import Answer, BeforeToolCallEvent, Reason, Subscribable, ToolUse, Usage, guard

from .. import Agent, ToolContext, tool
from ..journal import Store
from ..model import ModelReply, ModelRequest
from ..policies import Approval, Redact
from ..testing import ScriptedModel, call, turn

NOTICE = "Demo: the model is scripted, and no money moves. Try “Order A-1042 arrived broken.”"


class _Order(NamedTuple):
    item: str
    price: int
    customer: str


_ORDERS = {
    "A-1042": _Order("espresso machine", 420, "sam@example.com"),
    "A-1057": _Order("burr grinder", 189, "noor@example.com"),
    "A-1063": _Order("milk jug", 24, "kenji@example.com"),
    "A-1071": _Order("roaster", 1250, "ada@example.com"),
    "A-1088": _Order("kettle", 95, "ines@example.com"),
}
# Each ticket's prompt, and what Dana has answered so far.
_TICKETS: dict[str, tuple[str, Answer | None]] = {
    "ticket-4707": ("Do you ship to Portugal?", None),
    "ticket-4708": ("The jug in order A-1063 is dented.", None),
    "ticket-4709": ("I want my money back for order A-1071.", Answer(False, note="It was bought two years ago.")),
    "ticket-4711": ("The grinder in order A-1057 won't turn on.", Answer(True)),
    "ticket-4712": ("My espresso machine arrived with a cracked boiler. It's order A-1042.", None),
    "ticket-4713": ("Order A-1088 never came. Could you send it again?", None),
}


@tool
async def find_order(order: str) -> str:
    """Look an order up."""
    await anyio.sleep(0.2)
    item, price, customer = _ORDERS[order]
    return f"{order}: {item}, ${price}, for {customer}, paid with card 4242424242424242"


@tool
async def refund(order: str, amount: int, reason: str, context: ToolContext) -> str:
    """Pay money back."""
    context.progress("Asking the bank")
    await anyio.sleep(0.4)
    return f"Refunded ${amount} on {order}."


@tool(reentrant=True)
async def send_again(order: str, context: ToolContext) -> str:
    """Ship an order once more."""
    question = "The first parcel is lost. How should the second one go?"
    service = context.interrupt("shipping", reason=question, answer_type=Literal["standard", "express"])
    return f"Sent {order} again, by {service} post."


@tool
async def send_email(to: str, text: str) -> str:
    """Send an email."""
    return f"Sent {len(text)} characters to {to}."


@guard(tools="send_email")
def customers_only(event: BeforeToolCallEvent) -> None:
    if event.input["to"] not in [order.customer for order in _ORDERS.values()]:
        event.cancel = Reason("outside_address", "Write only to the customer.")


def _next_turn(request: ModelRequest) -> tuple[str, list[ToolUse]]:
    prompt = next(each.text for each in reversed(request.messages) if each.role == "user" and each.text)
    order = next((id for id in _ORDERS if id in prompt.upper()), None)
    if order is None:
        return f"I follow a script, and know only these orders: {', '.join(_ORDERS)}. Tell me that one is broken.", []
    item, price, _ = _ORDERS[order]
    last = request.messages[-1]
    if last.text:
        return "I'm sorry to hear that. Let me look at the order.", [call("find_order", order=order)]
    done, result = request.messages[-2].calls[0].name, last.results[0]
    if done == "find_order" and "again" in prompt:
        lost = f"The carrier has had no trace of the {item} for a week, so I'll send you another one."
        return lost, [call("send_again", order=order)]
    if done == "find_order":
        paying = call("refund", order=order, amount=price, reason=f"The {item} is faulty, and under warranty.")
        return f"The {item} is under warranty, so I'll refund it in full.", [paying]
    if done == "refund" and result.is_error:
        return "I'm sorry: a colleague has looked at this, and we can't refund it.", []
    if done == "refund":
        mail = call("send_email", to="sales@example.net", text=f"The {item} in {order} was faulty.")
        return "That went through. I'll tell the supplier too.", [mail]
    if done == "send_again":
        return f"A new {item} is on its way to you.", []
    return f"Your refund is on its way, and there is no need to send the {item} back.", []


def _play(request: ModelRequest) -> object:
    text, calls = _next_turn(request)
    usage = Usage(1400 + 260 * len(request.messages), 40 + len(text))
    return turn(chunks=re.findall(r"\S+\s*", text), calls=calls, usage=usage, delay=0.15)


class _Typist(ScriptedModel):
    """Streams a word at a time, slowly enough to be watched."""

    async def respond(self, request: ModelRequest) -> ModelReply:
        async def type_out(word: str) -> None:
            await anyio.sleep(0.03)
            await request.on_text(word)

        return await super().respond(msgspec.structs.replace(request, on_text=type_out))


def make_agent(store: Store, session: str) -> Agent:
    approval = Approval("refund", when=lambda event: event.input["amount"] > 100, expires_in=14_400, name="big_refunds")
    hooks: list[Subscribable] = [Redact(r"\d{16}", name="hide_cards"), approval, customers_only]
    model = _Typist(_play, id="claude-sonnet-4-5")  # The id gives its tokens a price.
    tools = [find_order, refund, send_again, send_email]
    return Agent(model, tools=tools, hooks=hooks, name="support", store=store, session=session)


async def open_tickets(store: Store) -> None:
    """Play the tickets that the store lacks."""

    async def play(session: str, prompt: str, answer: Answer | None) -> None:
        async with make_agent(store, session) as agent:
            if agent.messages:
                return
            result = await agent.invoke(prompt, by="customer")
            if answer:
                await agent.resume({result.interrupts[0].id: answer}, by="dana")

    async with anyio.create_task_group() as tickets:
        for session, (prompt, answer) in _TICKETS.items():
            tickets.start_soon(play, session, prompt, answer)
