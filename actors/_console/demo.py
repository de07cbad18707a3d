"""`hookbus serve --demo`: a shop's support desk. The model is scripted; the subscribers and the store are real."""

from __future__ import annotations

import re
from typing import Any, Literal

import anyio

from hookbus import Answer, BeforeToolCallEvent, Message, Reason, Subscribable, Text, ToolUse, Usage, guard

from .. import Agent, ToolContext, tool
from ..journal import Store
from ..model import Model, ModelReply, ModelRequest
from ..policies import Approval, Redact

NOTICE = "Demo: the model is scripted, and no money moves. Try “Order A-1042 arrived broken.”"

_ORDERS = {  # Each order's item, price and customer.
    "A-1042": ("espresso machine", 420, "sam@example.com"),
    "A-1057": ("burr grinder", 189, "noor@example.com"),
    "A-1063": ("milk jug", 24, "kenji@example.com"),
    "A-1071": ("roaster", 1250, "ada@example.com"),
    "A-1088": ("kettle", 95, "ines@example.com"),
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
    if event.input["to"] not in [customer for _, _, customer in _ORDERS.values()]:
        event.cancel = Reason("outside_address", "Write only to the customer.")


def _script(prompt: str) -> list[tuple[str, dict[str, dict[str, Any]]]]:
    """The turns that follow a prompt. Each is what the model says, and the input of each tool that it calls."""
    order = next((id for id in _ORDERS if id in prompt.upper()), None)
    if order is None:
        return [(f"I follow a script, and know only these orders: {', '.join(_ORDERS)}. Say that one is broken.", {})]
    item, price, _ = _ORDERS[order]
    opening = "I'm sorry to hear that. Let me look at the order.", {"find_order": {"order": order}}
    if "again" in prompt:
        return [
            opening,
            (f"The carrier has lost the {item}, so I'll send you another one.", {"send_again": {"order": order}}),
            (f"A new {item} is on its way to you.", {}),
        ]
    return [
        opening,
        (
            f"The {item} is under warranty, so I'll refund it in full.",
            {"refund": {"order": order, "amount": price, "reason": f"The {item} is faulty, and under warranty."}},
        ),
        (
            "That went through. I'll tell the supplier too.",
            {"send_email": {"to": "sales@example.net", "text": f"The {item} in {order} was faulty."}},
        ),
        (f"Your refund is on its way, and there is no need to send the {item} back.", {}),
    ]


class _Clerk(Model):
    """Plays the script a word at a time, slowly enough to be watched."""

    id = "claude-sonnet-4-5"  # This gives its tokens a price.

    async def respond(self, request: ModelRequest) -> ModelReply:
        messages = request.messages
        start = max(place for place, message in enumerate(messages) if message.role == "user" and message.text)
        turn = (len(messages) - start) // 2
        text, inputs = _script(messages[start].text)[turn]
        if turn == 2 and messages[-1].results[0].is_error:  # The refund or the second parcel was refused.
            text, inputs = "I'm sorry: a colleague has looked at this, and we can't do that.", {}
        for word in re.findall(r"\S+\s*", text):
            await anyio.sleep(0.03)
            await request.on_text(word)
        calls = [ToolUse(f"call_{len(messages)}", name, input) for name, input in inputs.items()]
        usage = Usage(1400 + 260 * len(messages), 40 + len(text))
        return ModelReply(Message.assistant(Text(text), *calls), "tool_use" if calls else "end_turn", usage)


def make_agent(store: Store, session: str) -> Agent:
    approval = Approval("refund", when=lambda event: event.input["amount"] > 100, expires_in=14_400, name="big_refunds")
    hooks: list[Subscribable] = [Redact(r"\d{16}", name="hide_cards"), approval, customers_only]
    tools = [find_order, refund, send_again, send_email]
    return Agent(_Clerk(), tools=tools, hooks=hooks, name="support", store=store, session=session)


async def open_tickets(store: Store) -> None:
    """Play the tickets that the store lacks."""

    async def play(session: str, prompt: str, answer: Answer | None) -> None:
        async with make_agent(store, session) as agent:
            result = await agent.invoke(prompt, by="customer")
            if answer:
                await agent.resume({result.interrupts[0].id: answer}, by="dana")

    async with anyio.create_task_group() as tickets:
        for session, (prompt, answer) in _TICKETS.items():
            if not await store.read(session):
                tickets.start_soon(play, session, prompt, answer)
