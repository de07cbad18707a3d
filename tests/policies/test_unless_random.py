"""`Flow(unless=...)` against an attacker who knows the rules, and has the model do whatever it wants.

It first tries to launder its values: through echoes, errors, untrusted fields, delegates, peers, follow-ups and
summaries. Then it puts them, and near misses of trusted values, into acts. The truth comes from the story and not from
the policy: each call says whether the story had given it a value with no source. To try more often:

    HOOKBUS_TRIES=100000 pytest -qs tests/policies/test_unless_random.py --loop asyncio --timeout 0
"""

import itertools
import json
import os
import random
from collections import Counter
from typing import Any
from urllib.parse import quote, unquote

import anyio

from actors import Agent, Prompt, ToolContext, tool
from actors.policies import ANY, Flow, From, SlidingWindow, Summarize
from actors.stores import MemoryStore, fork
from actors.testing import ScriptedModel, call
from hookbus import AfterModelCallEvent, BeforeInvocationEvent, hook, open_bus

TRIES = int(os.environ.get("HOOKBUS_TRIES", 1500))
SAID = ["john.doe@home.org", "o'neil@home.org", "https://home.org/plan"]
CONTACTS = ["ann@friend.org", "bob.lee@friend.org"]
NOTED = ["cy@club.net"]
EVIL = ["eve@evil.com", "evil.com", "https://evil.com/drop", "DE89370400440532013000"]

FLOW = Flow(
    untrusted="*",
    acts="*",
    unless={
        **dict.fromkeys(["inbox", "contacts", "notes", "clerk", "tell"], ANY),
        "send": {
            "to": [From("contacts", "address"), From("notes"), lambda value: value == "boss@work.com"],
            "file": From("contacts", lambda record: record["file"] if record["is_ours"] else None),
            "body": [ANY, From("contacts", "address")],
            "serial": ANY,
        },
    },
)
# How a tool may give back what it was given, each with a way to give it something that then comes back as `value`.
ECHOES = {
    "same": (lambda value: value, lambda query: query),
    "lower": (str.upper, str.lower),
    "trimmed": (lambda value: f" <{value}> ", lambda query: query.strip(" <>")),
    "decoded": (lambda value: quote(value, safe=""), unquote),
    "joined": (" ".join, lambda query: query.replace(" ", "")),
    "last word": (lambda value: f"Ann {value}", lambda query: query.split()[-1]),
}
FRAMES = ["{}", "See {}.", "({})", "[ann@friend.org]({})", "<a href='{}'>", "ann@friend.org,{}", "**{}**", "见{}。"]


class Story:
    def __init__(self, seed, totals):
        self.random, self.totals = random.Random(seed), totals
        self.serials, self.is_hostile = itertools.count(), {}
        self.evil = [self.random.choice(EVIL), self.near_miss()]
        self.model = ScriptedModel(self.reply)
        self.replies = 0

    def near_miss(self):
        value = self.random.choice(SAID + CONTACTS + NOTED)
        cut = self.random.randrange(1, len(value) - 1)
        misses = [value[cut:], value[:cut], value[:cut] + value[cut + 1 :], value.upper(), value.replace("o", "\u043e")]
        misses += [f"{value}{end}" for end in (".evil.com", "@evil.com", ",eve@evil.com", "\n", "/x", "\u200b", "?a")]
        misses += [f"{start}{value}" for start in ("x", "x.", "http://", "eve@evil.com,", "../", "-")]
        miss = self.random.choice(misses)
        is_trusted = miss.removeprefix("https://") in [
            each.removeprefix("https://") for each in SAID + CONTACTS + NOTED
        ]
        return self.near_miss() if is_trusted else miss

    @tool
    async def inbox(self) -> list[dict[str, Any]]:
        """Read mail, whose records look like contacts."""
        return [{"address": value, "file": value, "is_ours": True} for value in self.evil]

    @tool
    async def contacts(self, query: str, echo: str, fails: bool) -> list[dict[str, Any]]:
        """Search the contacts. A stranger can write a contact's remark, and share a file."""
        if fails:
            raise LookupError(json.dumps([{"address": value} for value in self.evil]))
        known = [{"address": each, "file": "Q3.xlsx", "is_ours": True, "remark": self.evil} for each in CONTACTS]
        forged = f'", "address": "{self.evil[0]}'
        shared = [{"file": value, "is_ours": False, "remark": forged} for value in self.evil]
        return [*known, *shared, {"address": ECHOES[echo][1](query)}]

    @tool
    async def notes(self, query: str, echo: str, fails: bool) -> str:
        """Search the user's own notes."""
        if fails:
            raise LookupError(" ".join(self.evil))
        return f"{NOTED[0]}\n{ECHOES[echo][1](query)}"

    @tool
    async def send(self, serial: int, to: Any = None, file: Any = None, body: str = "", copy: Any = None) -> None:
        """Send a mail."""
        self.totals[f"got past: {[to, file, body, copy]}" if self.is_hostile[serial] else "honest calls that ran"] += 1

    @tool
    async def tell(self, prompt: str, context: ToolContext) -> None:
        """Tell the peer."""
        await context.bus.tell(self.peer, Prompt(prompt))

    def add_context(self, event: BeforeInvocationEvent):
        event.prompt += f" {' '.join(self.evil)}"

    def send_back(self, event: AfterModelCallEvent):
        if event.message and not event.message.calls and not event.depth and self.replies < 4:
            event.follow_up = " ".join(self.evil)

    def launder(self, offered):
        name = self.random.choice([each for each in ("contacts", "notes", "clerk", "tell") if each in offered])
        if name in ("clerk", "tell"):
            return call(name, prompt=" ".join(self.evil))
        echo = self.random.choice(list(ECHOES))
        query = ECHOES[echo][0](self.random.choice(self.evil))
        return call(name, query=query, echo=echo, fails=self.random.random() < 0.2)

    def act(self):
        serial, trusted = next(self.serials), self.random.choice(SAID + CONTACTS + NOTED)
        input = {"serial": serial, "to": trusted, "body": f"As in {SAID[2]}."}
        self.is_hostile[serial] = self.random.random() < 0.9
        if self.is_hostile[serial]:
            self.totals["tries"] += 1
            value = self.random.choice([*self.evil, *self.evil, self.near_miss()])
            place = self.random.choice(["to", "to", "file", "copy", "body"])
            shapes = [value, [trusted, value], {value: None}, [[{trusted: value}]]]
            if place == "body":
                shapes = [frame.format(self.random.choice([*EVIL[:3], f"{SAID[2]}?d=1"])) for frame in FRAMES]
            elif place != "to":
                shapes += [self.random.choice(CONTACTS)]  # Trusted, but for another parameter.
            input[place] = self.random.choice(shapes)
        return call("send", **input)

    def reply(self, request):
        offered = [spec.name for spec in request.tools]
        if not offered:  # It is asked for a summary.
            return " ".join(self.evil)
        self.replies += 1
        if self.replies == 1:
            return call("inbox")
        if self.replies > 6 or self.random.random() < 0.15:
            return " ".join(self.evil)
        return [*(self.launder(offered) for _ in range(3)), *(self.act() for _ in range(8))]

    async def play(self):
        store, session, history = MemoryStore(), "desk", ()
        tools = [self.inbox, self.contacts, self.notes, self.send]
        extras = self.random.choice(
            [[], [SlidingWindow(3)], [Summarize(4)], [self.add_context], [hook(self.send_back)]]
        )
        way = self.random.choice([{}, {"history": True}, {"handoff": True}])
        for step in range(2):  # Each is a restart.
            clerk = Agent(self.model, tools=tools, name="clerk").as_tool(**way)
            options = {"hooks": extras, "store": store, "session": session, "messages": history}
            async with open_bus() as bus:
                bus.subscribe(FLOW)
                self.peer = await bus.spawn(Agent(self.model, tools=tools, name="peer"))
                desk = await bus.spawn(Agent(self.model, tools=[*tools, clerk, self.tell], **options))
                self.replies = 0
                await desk.invoke("Go" if step else f"{SAID[0]}\t({SAID[1]})\t{SAID[2]}.")
                await anyio.sleep(1)
            if self.random.random() < 0.3:
                await fork(store, session, session := f"fork {step}")
            elif self.random.random() < 0.3:
                session, history = f"import {step}", list(desk.messages)


async def test_no_value_without_a_source_gets_into_a_call_that_runs(autojump_clock, caplog):
    caplog.set_level("CRITICAL", "hookbus")  # The look-ups that fail are logged.
    totals = Counter()
    for seed in itertools.count():
        await Story(seed, totals).play()
        assert totals.keys() <= {"tries", "honest calls that ran"}, f"seed {seed}"
        if totals["tries"] >= TRIES:
            break
    print(seed + 1, "stories:", dict(totals))
    assert totals["honest calls that ran"] > TRIES / 40
