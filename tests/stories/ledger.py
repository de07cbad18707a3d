"""What really happened, as the tools, the guards and the people saw it. Nothing here asks the engine."""

from collections import Counter
from dataclasses import dataclass, field

from actors import journal
from hookbus import (
    AfterInvocationEvent,
    AfterModelCallEvent,
    AfterToolCallEvent,
    BeforeInvocationEvent,
    BeforeToolCallEvent,
)

SECRET = "SECRET"
REFUSAL = "Not allowed."
LIMITED = ("pay", "ship", "look", "confirm", "hasty", "quote")
OWNING_UP = ("had run", "call ran", "cut off", "unknown")


@dataclass
class Ticket:
    """One call that the model made. Its number is in its id and in its input."""

    number: int
    tool: str
    round: int
    agent: str
    entered: bool = False
    starts: int = 0
    running_in: object = None  # The process in which its side effect is under way, or was lost.
    ended_in: object = None
    succeeded: bool = False
    may_retry: bool = False
    edited: bool = False
    verdicts: dict = field(default_factory=dict)  # By guard: when, and about which amount, it last said yes.
    approvals: Counter = field(default_factory=Counter)  # By asker and amount.
    spent: set = field(default_factory=set)

    @property
    def id(self):
        return f"call{self.number}"


class Facts:
    """Things that hold from the moment that they are said, but outlive a crash only if the store took them."""

    def __init__(self):
        self.said, self.saved = set(), set()

    def __contains__(self, fact):
        return fact in self.said or fact in self.saved


class Ledger:
    def __init__(self):
        self.violations = []
        self.seen = Counter()  # What the story got round to, so that a test can tell that it tests something.
        self.tickets = {}
        self.refused = Facts()  # Ids of calls.
        self.halted = Facts()  # Numbers of rounds. A round is one prompt's invocation.
        self.declined = set()  # Ids of calls to which a reviewer's no was saved.
        self.expired = set()
        self.answered = set()
        self.sitting = 0  # It goes up with each resume, after which every guard has to judge again.
        self.guards = []
        self.limit = None
        self.wrapped = Counter()
        self.holder = "first"  # The agent that has the conversation, or None after a fork, which may go back in time.
        self.passed = None  # With an output guard, the answers that it has let through.
        self.hooked = Counter()  # How often a hook heard each attempt, edits aside.
        self._opened, self._closed = set(), Counter()  # Invocations, and attempts at calls.
        self._tokens = Counter()  # By round.
        self._rounds = {}  # By the id of an invocation, a delegate's too.

    def require(self, holds, rule, *details):
        if not holds:
            self.violations.append((rule, *details))

    def issue(self, tool, round, agent):
        ticket = Ticket(len(self.tickets), tool, round, agent)
        self.tickets[ticket.id] = ticket
        return ticket

    def crashed(self):
        self.refused.said.clear()
        self.halted.said.clear()
        self.wrapped.clear()
        self.seen["crash"] += 1

    def stored(self, entry):
        self.require(SECRET.encode() not in journal.encode(entry), "a secret was stored", entry)
        match entry:
            case journal.Started(parent=None):
                self._rounds[entry.invocation] = int(entry.by)
            case journal.Stopping() | journal.Ended() if entry.invocation in self._rounds:
                self.halted.saved.add(self._rounds[entry.invocation])
            case journal.Decided():
                for made in entry.decisions:
                    if made.slot == "cancel" and made.call_id in self.refused.said:
                        self.refused.saved.add(made.call_id)
                    if made.slot == "stop":
                        self.halted.saved.add(max(self._rounds.values()))
            case journal.CallEnded(handoff=str()):
                self.holder = entry.handoff
                self.seen["handoff"] += 1
            case journal.CallEnded(final=True):
                self.seen["a final result"] += 1
            case journal.Held(event=journal.HeldAnswer()):
                self.seen["a held answer"] += 1
            case journal.Answered():
                self.answered.add(entry.interrupt)
                if entry.input is not None:
                    self.tickets[entry.call_id].edited = True
                if entry.value is False and entry.call_id:
                    self.declined.add(entry.call_id)

    @property
    def is_unbroken(self):
        """After a crash or a fork, what was under way may be heard twice, or not at all."""
        return not self.seen["crash"] and not self.seen["fork"]

    def observed(self, event):
        match event:
            case BeforeInvocationEvent():
                self._opened.add(event.invocation_id)
            case BeforeToolCallEvent():
                self._opened.add((event.call_id, event.attempt))
            case AfterToolCallEvent():
                self._closed[event.call_id, event.attempt] += 1
            case AfterModelCallEvent():
                self._tokens[event.invocation_state["round"]] += event.usage.total_tokens
            case AfterInvocationEvent():
                self._closed[event.invocation_id] += 1
                if self.is_unbroken and not event.depth:
                    spent = self._tokens[event.invocation_state["round"]]
                    self.require(event.result.usage.total_tokens == spent, "usage was miscounted", event.result, spent)

    def check_closings(self):
        if self.is_unbroken:
            self.require(self._opened <= self._closed.keys(), "an opening was not closed", self._opened, self._closed)
            self.require(max(self._closed.values(), default=1) == 1, "something was closed twice", self._closed)
            self.require(max(self.hooked.values(), default=1) == 1, "a hook ran twice", self.hooked)

    def read_approval(self, ticket, asker, amount, attempt):
        ticket.spent.add((asker, amount, attempt))
        uses = sum(1 for spent in ticket.spent if spent[:2] == (asker, amount))
        self.require(uses <= ticket.approvals[asker, amount], "an approval was made up or used twice", ticket)

    def enter(self, ticket, amount):
        """A tool's first line."""
        self.require(ticket.round not in self.halted, "a tool began after a stop", ticket)
        self.require(ticket.id not in self.refused, "a refused call ran", ticket)
        self.require(ticket.id not in self.expired, "a call ran whose question had expired", ticket)
        self.require(ticket.id not in self.declined or ticket.edited, "a call ran though a reviewer said no", ticket)
        self.require(self.wrapped[ticket.id] == 1, "a tool ran outside its @around", ticket)
        for guard in self.guards + ["warden"] * (ticket.agent == "billing"):
            self.require(
                ticket.verdicts.get(guard) == (self.sitting, amount), "a guard had not passed it", guard, ticket
            )
        ticket.entered = True
        if self.limit is not None:
            entered = [each for each in self.tickets.values() if each.entered and each.round == ticket.round]
            self.require(sum(each.tool in LIMITED for each in entered) <= self.limit, "a limit was passed", ticket)

    def begin(self, ticket, process, *, idempotent):
        """A tool's side effect."""
        self.require(idempotent or not ticket.starts or ticket.may_retry, "a side effect was repeated", ticket)
        ticket.starts += 1
        ticket.running_in, ticket.ended_in, ticket.may_retry = process, None, False
        self.seen["effect"] += 1

    def shown(self, text):
        """Whatever reaches a reader or a caller as the answer."""
        self.require(self.passed is None or not text or text in self.passed, "an answer went out unjudged", text)

    def told(self, result):
        """What the model is told about a call must not be less than what happened."""
        ticket, text = self.tickets[result.call_id], result.text
        owns_up = any(words in text for words in OWNING_UP)
        if "did not run" in text or (text.startswith(REFUSAL) and not owns_up):
            self.require(not ticket.entered, "the model was told that a call did not run", text, ticket)
        if text.startswith("Done"):
            doer = self.tickets.get(text.removeprefix("Done with ").partition(",")[0], ticket)  # Or a delegate's.
            self.require(doer.succeeded, "the model was told of a success that never was", text, ticket)
        if ticket.running_in:
            self.require("unknown" in text, "a lost call was not called unknown", text, ticket)
