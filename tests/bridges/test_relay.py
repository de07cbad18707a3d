import json
import socket
import sqlite3
import subprocess
import sys
import threading
import time
from contextlib import ExitStack, asynccontextmanager, closing, contextmanager, suppress
from pathlib import Path
from re import sub

import anyio
import httpx
import pytest
from fastapi import FastAPI
from websockets.exceptions import ConnectionClosed, InvalidStatus
from websockets.sync.client import connect

from actors import Agent, InvocationCancelled, ToolContext, query, tool
from actors.bridges.relay import Relay
from actors.journal import Answered, Ended, Started
from actors.policies import Approval, Redact
from actors.stores import SQLiteStore
from actors.testing import ScriptedModel, call, turn
from hookbus import AfterInvocationEvent, BeforeResultEvent, BeforeToolCallEvent, SessionEndEvent, guard, observer
from tests.bridges.servers import PATIENCE, under_hypercorn, under_uvicorn

TOKEN = "a-token"


@tool
async def pay(cents: int) -> str:
    """Pay."""
    return f"paid {cents}"


@tool
async def hang() -> None:
    """Wait."""
    await anyio.sleep_forever()


@guard(tools="pay")
def approve(event: BeforeToolCallEvent):
    event.cancel = not event.interrupt("approval", reason="Pay?", answer_type=bool)


def script(request):
    if (last := request.messages[-1]).results:
        return "Done."
    turns = {
        "pay": call("pay", cents=5),
        "hang": call("hang"),
        "fail": turn(error=OSError("SECRET")),
        "count": turn(chunks=[f"{n} " for n in range(200)]),
        "history": f"{len(request.messages)} messages",
    }
    return turn(chunks=["x" * 20_000] * 600) if last.text == "flood" else turns.get(last.text, f"You said {last.text}")


class Site:
    """Starts a relay under one kind of server, and makes its clients."""

    def __init__(self, serve, stack):
        self.serve, self.stack = serve, stack
        self.finished, self.stopped = threading.Semaphore(0), threading.Semaphore(0)
        self.store = None

    def agent(self, session, user):
        hooks = [approve, observer(lambda event: self.finished.release(), on=AfterInvocationEvent)]
        hooks.append(observer(lambda event: self.stopped.release(), on=SessionEndEvent))
        return Agent(ScriptedModel(script), tools=[pay, hang], hooks=hooks, session=session, store=self.store)

    def start(self, app=None, **options):
        options = {
            "payloads": True,
            "may_answer": anyone,
            **({} if "authorize" in options else {"token": TOKEN}),
            **options,
        }
        self.url = self.stack.enter_context(self.serve(app or Relay(self.agent, **options)))
        client = httpx.Client(base_url=self.url, headers=bearer(TOKEN), trust_env=False, timeout=PATIENCE)
        self.http = self.stack.enter_context(client)

    def connect(self, path="/sessions/s", token=TOKEN, **options):
        url = self.url.replace("http", "ws") + path
        options = {"additional_headers": bearer(token), "proxy": None, "max_size": None, "close_timeout": 1, **options}
        return Client(self.stack.enter_context(connect(url, **options)))

    def flooded(self):
        """A client that has asked for more than the sockets' buffers hold, and reads none of it."""
        narrow = socket.socket()
        narrow.setsockopt(socket.SOL_SOCKET, socket.SO_RCVBUF, 4096)
        narrow.connect(("127.0.0.1", httpx.URL(self.url).port))
        client = self.connect(sock=narrow, max_queue=1, compression=None)
        client.send("prompt", text="flood")
        return client

    def denial(self, **options):
        with pytest.raises(InvalidStatus) as denied:
            self.connect(**options)
        return denied.value.response.status_code, json.loads(denied.value.response.body)["code"]

    @contextmanager
    def events(self, **options):
        with self.http.stream("GET", "/sessions/s", **options) as response:
            assert response.headers["content-type"] == "text/event-stream"
            yield server_sent(response.iter_lines())


def anyone(user, question):
    return True


def bearer(token):
    return {"Authorization": f"Bearer {token}"} if token else {}


def server_sent(lines):
    fields = {}
    for line in lines:
        if line:
            name, _, fields[name] = line.partition(": ")
        else:
            message = json.loads(fields.pop("data"))
            assert fields.pop("id", None) == message.get("cursor")
            yield message


def until(messages, *events):
    taken = []
    for message in messages:
        taken.append(message)
        if message["event"] in (events or ("Done", "Refused")):
            return taken
    raise AssertionError(f"The stream ended after {taken[-1:]}")


def only(event, messages):
    (message,) = [message for message in messages if message["event"] == event]
    return message


class Client:
    def __init__(self, socket):
        self.socket = socket
        self.greeting = next(self)

    def __iter__(self):
        return self

    def __next__(self):
        return json.loads(self.socket.recv(PATIENCE))

    def send(self, type, **fields):
        self.socket.send(json.dumps({"type": type, **fields}))

    def do(self, type, **fields):
        self.send(type, **fields)
        return until(self)

    def reply(self, text):
        return only("AfterInvocationEvent", self.do("prompt", text=text))["result"]["text"]


@pytest.fixture(params=[under_hypercorn, under_uvicorn], ids=["hypercorn", "uvicorn"])
def site(request, caplog):
    with ExitStack() as stack:
        yield Site(request.param, stack)
    assert [r.getMessage() for r in caplog.get_records("call") if r.exc_info] == []


def test_a_websocket_and_an_event_stream_get_the_same_records_in_order(site):
    site.start()
    client = site.connect()
    with site.events() as events:
        assert next(events) == client.greeting
        messages = client.do("prompt", text="count", id="p1")
        assert until(events) == messages
    *records, done = messages
    assert [r["seq"] for r in records] == sorted({r["seq"] for r in records})
    assert [r["text"] for r in records if r["event"] == "TextDeltaEvent"][:200] == [f"{n} " for n in range(200)]
    assert (records[0]["event"], records[-1]["event"]) == ("BeforeInvocationEvent", "AfterInvocationEvent")
    assert (done["event"], done["id"], done["stop_reason"]) == ("Done", "p1", "end_turn")


def test_text_stays_text_in_an_event_stream(site):
    site.start()
    text = "blåbær\n\ndata: {}\r\nid: 1"
    body = json.dumps({"type": "prompt", "text": text}, ensure_ascii=False).encode("utf-8-sig") + b"\r\n"
    accepted = site.http.post("/sessions/s", content=body)
    assert accepted.status_code == 202
    with site.events(params={"after": accepted.json()["cursor"]}) as events:
        assert only("BeforeInvocationEvent", until(events))["prompt"] == text


def test_by_default_a_client_gets_the_replies_and_no_other_payload(site):
    site.start(Relay(site.agent, token=TOKEN))
    client = site.connect()
    messages = client.do("prompt", text="history")
    assert "".join(m["text"] for m in messages if m["event"] == "TextDeltaEvent") == "1 messages"
    assert only("AfterInvocationEvent", messages)["result"]["text"] == "1 messages"
    sent = json.dumps([messages, client.do("prompt", text="pay"), site.connect().greeting])
    assert "approval" in sent
    assert not any(payload in sent for payload in ("history", "Pay?", "cents"))


@pytest.mark.parametrize("payloads", [False, True])
def test_a_guards_reason_for_withholding_an_answer_is_a_payload(site, payloads):
    @guard
    def withhold(event: BeforeResultEvent):
        event.cancel = f"It said {event.text}"

    def make_agent(session, user):
        return Agent(ScriptedModel(["DRAFT"]), hooks=[withhold], session=session)

    site.start(Relay(make_agent, token=TOKEN, payloads=payloads))
    messages = site.connect().do("prompt", text="Go.")
    assert only("AfterInvocationEvent", messages)["result"]["reason"]["code"]
    assert ("DRAFT" in str(messages)) == payloads


def test_no_client_gets_a_system_prompt_or_a_judges_words(site):
    async def judge(event: BeforeToolCallEvent):
        await query("PRIVATE rubric", model=ScriptedModel(["PRIVATE opinion"]))

    def make_agent(session, user):
        helper = Agent(ScriptedModel(["Helped."]), name="helper", system="PRIVATE too")
        model = ScriptedModel([call("helper", prompt="Help."), "Done."])
        return Agent(model, system="PRIVATE", tools=[helper.as_tool()], hooks=[guard(judge)], session=session)

    site.start(Relay(make_agent, token=TOKEN, payloads=True))
    sent = json.dumps(site.connect().do("prompt", text="Go."))
    assert ("Helped." in sent, "Done." in sent, "PRIVATE" in sent) == (True, True, False)


@tool(final=True)
def quote() -> str:
    """Quote a price."""
    return "DRAFT price"


@guard
def review(event: BeforeResultEvent):
    event.interrupt("review", reason=event.text)


def triage(session, *turns, **options):
    """An agent that hands to a specialist, whose answer waits for a reviewer."""
    sales = Agent(ScriptedModel(turns), name="sales", system="PRIVATE", tools=[quote])
    model = ScriptedModel([call("sales")])
    hooks = [review, Redact("nothing")]
    return Agent(model, system="PRIVATE", tools=[sales.as_tool(handoff=True)], hooks=hooks, session=session, **options)


@pytest.mark.parametrize("draft", ["DRAFT price", call("quote")], ids=["reply", "final tool"])
@pytest.mark.parametrize("verdict", [True, False])
def test_a_held_answer_leaves_only_once_a_reviewer_has_released_it(site, draft, verdict):
    agents = []

    def make_agent(session, user):
        agents.append(triage(session, draft))
        return agents[0]

    site.start(Relay(make_agent, token=TOKEN, may_answer=anyone, payloads=True))
    first = site.connect().greeting["cursor"].partition("-")[0] + "-0"
    client = site.connect(f"/sessions/s?after={first}")
    seen = client.do("prompt", text="How much?")
    (question,) = only("PausedEvent", seen)["interrupts"]
    seen += [site.connect().greeting, *client.do("answers", answers={question["id"]: True})]
    assert (question["review"], seen[-1]["code"]) == (True, "bad_answer")
    assert "DRAFT" not in str(seen) and "PRIVATE" not in str(seen)

    with suppress(InvocationCancelled):
        anyio.run(agents[0].resume, {question["id"]: verdict})
    seen = until(client, "AfterInvocationEvent")
    assert ("DRAFT" in str(seen), seen[-1]["agent"]) == (verdict, "sales")


def test_a_user_cannot_release_their_answer_through_another_process(site, tmp_path):
    store = SQLiteStore(tmp_path / "db")
    clients = []
    for _ in range(2):
        site.start(Relay(lambda session, user: triage(session, "DRAFT", store=store), token=TOKEN))
        clients.append(site.connect())
    (question,) = only("PausedEvent", clients[0].do("prompt", text="How much?"))["interrupts"]
    assert clients[1].do("answers", answers={question["id"]: True})[-1]["code"] == "bad_answer"
    assert "DRAFT" not in str(clients[1].do("cancel", keep_text=True))


@tool(reentrant=True)
async def name(context: ToolContext) -> str:
    """Ask for a name."""
    return context.interrupt("name", reason="Who?", answer_type=str)


def shop(session, store=None, *, delegating=False):
    """An agent whose payments wait for a manager."""
    tools, model = [pay, name], ScriptedModel(lambda r: call("name") if r.messages[-1].text == "name" else script(r))
    if delegating:
        tools = [Agent(model, name="clerk", tools=tools).as_tool()]
        model = ScriptedModel(
            lambda r: "Done." if r.messages[-1].results else call("clerk", prompt=r.messages[-1].text)
        )
    return Agent(model, tools=tools, hooks=[Approval("pay")], session=session, store=store)


async def manage(store, question):
    async with shop("default/s", store) as agent:
        return await agent.resume({question["id"]: True}, by="grace")


def ask(client, prompt):
    (question,) = only("PausedEvent", client.do("prompt", text=prompt))["interrupts"]
    return question


@pytest.mark.parametrize("delegating", [False, True], ids=["root", "delegate"])
def test_by_default_a_user_answers_a_tools_question_and_can_only_refuse_a_guards(site, delegating):
    site.start(Relay(lambda session, user: shop(session, delegating=delegating), token=TOKEN, payloads=True))
    client = site.connect()
    question = ask(client, "pay")
    assert (question["review"], question["reason"]) == (True, None)
    assert site.connect().greeting["interrupts"] == [question]
    (refused,) = client.do("answers", answers={question["id"]: True})
    assert refused["code"] == "bad_answer" and "may_answer=" in refused["message"]
    messages = client.do("answers", answers={question["id"]: False})
    assert messages[-1]["stop_reason"] == "end_turn" and "paid" not in str(messages)

    question = ask(client, "name")
    assert ("review" in question, question["reason"]) == (False, "Who?")
    assert client.do("answers", answers={question["id"]: "Ann"})[-1]["stop_reason"] == "end_turn"


def test_may_answer_decides_by_the_user_and_the_question(site):
    def may_answer(user, question):
        return user == "Bearer grace" and question.tool_name == "pay"

    def authorize(connection):
        return connection.headers["authorization"]

    site.start(Relay(lambda session, user: shop(session), authorize=authorize, may_answer=may_answer))
    closings = []
    for user, prompt, answer in [("ann", "pay", True), ("grace", "pay", True), ("grace", "name", "Grace")]:
        client = site.connect(token=user)
        closings.append(client.do("answers", answers={ask(client, prompt)["id"]: answer})[-1]["event"])
    assert closings == ["Refused", "Done", "Refused"]


@pytest.mark.parametrize("way", ["websocket", "post"])
def test_may_answer_must_allow_both_the_question_and_its_edit(site, way):
    allowed = {5, 6}
    site.start(may_answer=lambda user, question: question.input["cents"] in allowed)
    client = site.connect()
    id = ask(client, "pay")["id"]

    def edit(**input):
        command = {"type": "answers", "answers": {id: True}, "inputs": {id: input}}
        if way == "websocket":
            return client.do(**command)
        site.http.post("/sessions/s", json=command)
        return until(client)

    assert [edit(cents=5000)[-1].get("code"), edit()[-1].get("code")] == ["bad_answer"] * 2
    allowed.remove(5)
    assert edit(cents=6)[-1].get("code") == "bad_answer"
    allowed.add(5)
    assert "paid 6" in str(edit(cents=6))


def test_a_chat_goes_on_once_a_manager_has_answered_elsewhere(site, tmp_path):
    store = SQLiteStore(tmp_path / "db")
    site.start(Relay(lambda session, user: shop(session, store), token=TOKEN))
    client = site.connect()
    assert anyio.run(manage, store, ask(client, "pay")).text == "Done."
    assert site.connect().greeting["interrupts"] == []
    assert client.reply("history") == "5 messages"


@tool(name="hang")
async def stall(context: ToolContext) -> None:
    """Say that it has begun, and wait."""
    context.progress("begun")
    await anyio.sleep_forever()


def stalling(store, model=None):
    def make_agent(session, user):
        return Agent(model or ScriptedModel(script), tools=[stall], session=session, store=store)

    return Relay(make_agent, token=TOKEN, payloads=True)


def as_after_a_crash(path):
    """A copy of a store whose leases last a second. Nobody renews those of the copy, so they lapse."""
    with closing(sqlite3.connect(path)) as live, closing(sqlite3.connect(path.with_name("copy"))) as copy:
        live.backup(copy)
    time.sleep(1.1)
    return SQLiteStore(path.with_name("copy"))


@pytest.mark.parametrize(
    "way_out", [{"type": "answers"}, {"type": "cancel"}, {"type": "prompt", "text": "hi", "steer": True}]
)
def test_after_a_crash_a_client_may_resume_cancel_or_steer(site, tmp_path, way_out):
    site.start(stalling(SQLiteStore(tmp_path / "db", lease_time=1)))
    client = site.connect()
    client.send("prompt", text="hang")
    until(client, "ToolProgressEvent")
    site.start(stalling(as_after_a_crash(tmp_path / "db")))
    client = site.connect()
    assert client.do("prompt", text="hello")[-1]["code"] == "wrong_phase"
    assert client.do(**way_out)[-1]["event"] == "Done"
    assert client.reply("hello") == "You said hello"


def test_a_later_connection_sees_the_question_and_answers_it_once(site):
    site.start()
    assert site.connect().do("prompt", text="pay")[-1]["stop_reason"] == "interrupt"
    client = site.connect()
    (question,) = client.greeting["interrupts"]
    id = question["id"]
    assert (question["reason"], question["input"]) == ("Pay?", {"cents": 5})
    assert client.do("prompt", text="hello")[-1]["code"] == "wrong_phase"
    assert client.do("answers", answers={id: "maybe"})[-1]["code"] == "bad_answer"
    messages = client.do("answers", answers={id: True}, inputs={id: {"cents": 3}})
    assert only("ResumedEvent", messages)["by"] == "default"
    assert only("AfterToolCallEvent", messages)["result"]["content"][0]["text"] == "paid 3"
    assert client.do("answers", answers={id: True})[-1]["code"] == "bad_answer"


def test_cancel_ends_the_run_and_what_waits_behind_it(site):
    site.start()
    client = site.connect()
    client.send("prompt", text="hang", id="running")
    until(client, "BeforeToolCallEvent")
    for n in range(17):
        client.send("prompt", text="pay", id=str(n))
    refused = next(client)
    assert (refused["id"], refused["code"]) == ("16", "busy")
    client.send("cancel", id="cancel")
    messages = [message for _ in range(18) for message in until(client)]
    closed = {m["id"]: m["stop_reason"] for m in messages if m["event"] == "Done"}
    assert closed == dict.fromkeys([*map(str, range(16)), "running", "cancel"], "cancelled")
    assert only("AfterToolCallEvent", messages)["status"] == "cancelled"
    assert client.reply("hello") == "You said hello"


def test_a_cancel_right_behind_its_prompt_is_not_lost(site):
    site.start()
    client = site.connect()
    for _ in range(10):
        client.send("prompt", text="hang")
        assert [client.do("cancel")[-1]["stop_reason"], until(client)[-1]["stop_reason"]] == ["cancelled"] * 2


def test_cancel_ends_a_pause(site):
    site.start()
    client = site.connect()
    client.do("prompt", text="pay")
    assert only("AfterInvocationEvent", client.do("cancel"))["result"]["stop_reason"] == "cancelled"
    assert site.connect().greeting["interrupts"] == []


def test_a_failed_run_shows_its_errors_type_and_never_its_text(site):
    site.start()
    client = site.connect()
    messages = client.do("prompt", text="fail")
    assert (messages[-1]["code"], messages[-1]["message"]) == ("failed", "The run failed with OSError.")
    assert "SECRET" not in json.dumps(messages)
    assert client.reply("hello").endswith("hello")


def test_nothing_is_served_without_the_token(site):
    site.start()
    for token in (None, "wrong", TOKEN[:-1]):
        assert site.denial(token=token) == (401, "unauthorized")
        for method in ("GET", "POST"):
            response = httpx.request(method, f"{site.url}/sessions/s", headers=bearer(token), trust_env=False)
            assert (response.status_code, response.headers["www-authenticate"]) == (401, "Bearer")
    browser = site.connect(token=None, subprotocols=["hookbus", f"bearer.{TOKEN}"])
    assert browser.socket.subprotocol == "hookbus"


def test_only_listed_origins_are_served(site):
    site.start(origins=["https://app.example"])
    for origin in ("https://app.example.org", "http://app.example", "null"):
        assert site.denial(origin=origin) == (403, "bad_origin")
        assert site.http.post("/sessions/s", json={"type": "cancel"}, headers={"origin": origin}).status_code == 403
    assert site.connect(origin="https://app.example").reply("hello") == "You said hello"
    asking = {"origin": "https://app.example", "access-control-request-method": "POST"}
    assert site.http.options("/sessions/s", headers=asking).headers["access-control-allow-origin"] == asking["origin"]


def test_a_user_reaches_only_their_own_sessions(site):
    async def authorize(connection):
        return {"Bearer 1": "ann", "Bearer 2": "ann/s"}.get(connection.headers.get("authorization"))

    site.start(authorize=authorize, max_sessions=1)
    ann, other = site.connect(token="1"), site.connect(token="2")
    assert (ann.greeting["session_id"], other.greeting["session_id"]) == ("ann/s", "ann%2Fs/s")
    (question,) = only("PausedEvent", ann.do("prompt", text="pay"))["interrupts"]
    assert [m["code"] for m in other.do("answers", answers={question["id"]: True})] == ["bad_answer"]
    assert other.reply("history") == "1 messages"
    assert site.connect(f"/sessions/s?after={ann.greeting['cursor']}", token="2").greeting["missed"]
    assert site.denial(token="3") == (401, "unauthorized")
    assert site.denial(token="1", path="/sessions/t") == (429, "too_many_sessions")
    assert site.denial(token="1", path="/sessions/a.b") == (400, "malformed")


BAD = [
    (b"", "malformed", "truncated"),
    (b"hello", "malformed", '{"type": "prompt"'),
    (b"\xff", "malformed", "utf-8"),
    (b"[]", "malformed", "Expected `object`"),
    (b'{"type": "shout"}', "malformed", "shout"),
    (b'{"type": "prompt", "text": 1}', "malformed", "$.text"),
    (b'{"type": "prompt", "text": " "}', "malformed", "empty"),
    (b'{"type": "prompt", "text": "hi", "session": "x"}', "malformed", "unknown field"),
    (b'{"type": "answers", "inputs": {"q": {}}}', "malformed", "needs an answer"),
    (b'{"type": "answers", "answers": {"q": ' + b"[" * 90_000, "malformed", "nested too deeply"),
    (b" " * 100_001, "too_large", "at most 100000 bytes"),
]


def test_a_bad_message_is_refused_with_its_cause_and_the_connection_goes_on(site):
    site.start(max_message_bytes=100_000)
    client = site.connect()
    for data, code, cause in BAD:
        client.socket.send(data)
        response = site.http.post("/sessions/s", content=iter([data]))
        assert response.status_code == (413 if code == "too_large" else 400)
        assert (refusal := next(client)) == response.json()
        assert refusal["code"] == code
        assert cause in refusal["message"]
    assert client.reply("history") == "1 messages"


def test_a_client_that_does_not_read_holds_up_no_run_and_is_told(site):
    site.start(backlog_bytes=100_000)
    slow = site.flooded()
    assert site.finished.acquire(timeout=PATIENCE)
    *_, last, refusal = [slow.greeting, *until(slow)]
    assert refusal["code"] == "too_slow"
    with pytest.raises(ConnectionClosed, match="1013"):
        next(slow)
    assert site.connect(f"/sessions/s?after={last['cursor']}").greeting["missed"]


def test_a_client_that_never_reads_again_is_dropped(site, monkeypatch):
    monkeypatch.setattr("actors.bridges.relay._streams._STALL", 0.5)
    site.start(idle_timeout=0.01)
    slow = site.flooded()
    assert site.stopped.acquire(timeout=PATIENCE)
    slow.socket.socket.shutdown(socket.SHUT_RDWR)


def test_a_silent_event_stream_gets_comments(site, monkeypatch):
    monkeypatch.setattr("actors.bridges.relay._streams._HEARTBEAT", 0.01)
    site.start()
    with site.http.stream("GET", "/sessions/s") as response:
        assert ":" in response.iter_lines()


def test_a_run_outlives_its_client_who_can_catch_up(site):
    site.start()
    client = site.connect()
    client.send("prompt", text="count")
    first = next(client)
    client.socket.socket.shutdown(socket.SHUT_RDWR)
    assert site.finished.acquire(timeout=PATIENCE)
    with site.events(headers={"Last-Event-ID": first["cursor"]}) as events:
        greeting, *rest = until(events)
    assert not greeting["missed"]
    assert [first, *rest] == until(site.connect(f"/sessions/s?after={client.greeting['cursor']}"))
    assert rest[-1]["stop_reason"] == "end_turn"


def test_an_idle_session_closes_and_its_pause_comes_back_from_the_store(site, tmp_path):
    site.store = SQLiteStore(tmp_path / "db")
    site.start(idle_timeout=0.01, max_sessions=1)
    with site.events() as events:
        site.http.post("/sessions/s", json={"type": "prompt", "text": "pay"})
        until(events)
    assert site.stopped.acquire(timeout=PATIENCE)
    client = site.connect()
    (question,) = client.greeting["interrupts"]
    assert client.do("answers", answers={question["id"]: True})[-1]["stop_reason"] == "end_turn"


def test_mounted_in_fastapi_it_stops_its_runs_with_the_app(site):
    relay = Relay(site.agent, token=TOKEN)

    @asynccontextmanager
    async def lifespan(app):
        async with relay:
            yield

    app = FastAPI(lifespan=lifespan)
    app.mount("/live", relay)
    app.mount("/forgotten", Relay(site.agent, token=TOKEN))
    site.start(app)
    assert "async with relay" in site.http.get("/forgotten/sessions/s").json()["message"]
    client = site.connect("/live/sessions/s")
    client.send("prompt", text="hang")
    until(client, "BeforeToolCallEvent")
    site.stack.close()
    assert site.finished.acquire(blocking=False)
    assert site.stopped.acquire(blocking=False)


def test_an_agent_that_ignores_its_session_is_refused(site, caplog):
    site.start(Relay(lambda session, user: site.agent("shared", user), token=TOKEN))
    assert site.denial() == (503, "unavailable")
    assert "session=session" in caplog.text


def test_the_text_of_a_failed_start_stays_out_of_the_log(site, caplog):
    def failing(session, user):
        raise OSError("SECRET")

    site.start(Relay(failing, token=TOKEN))
    assert site.denial() == (503, "unavailable")
    assert f"OSError at {__file__}:" in caplog.text and "SECRET" not in caplog.text


@pytest.mark.parametrize(
    ("options", "fix"),
    [
        ({}, "needs one of token="),
        ({"token": "t", "authorize": print}, "needs one of token="),
        ({"token": ""}, "token takes"),
        ({"token": "t\r\n"}, "line ends"),
        ({"token": "t", "origins": ["*"]}, "no origin"),
        ({"token": "t", "origins": ["https://app.example/"]}, "no origin"),
        ({"token": "t", "may_answer": True}, "sync function"),
        ({"token": "t", "may_answer": anyio.sleep}, "sync function"),
        ({"token": "t", "max_sessions": 0}, "above 0"),
    ],
)
def test_a_mistake_is_refused_with_its_fix(options, fix):
    with pytest.raises((TypeError, ValueError), match=fix):
        Relay(print, **options)


def test_a_missing_extra_is_named():
    program = "import sys; sys.modules['starlette'] = None; import actors.bridges.relay"
    assert "pip install '.[relay]'" in subprocess.run([sys.executable, "-c", program], stderr=-1, text=True).stderr


def test_the_example_shows_steps_tools_errors_and_tokens():
    example = Path(__file__).parents[2] / "docs/examples/bridge_relay.py"
    assert sub(r"\d+ ms", "N ms", subprocess.check_output([sys.executable, example], text=True)).splitlines() == [
        "step tool_use",
        "tool_start deploy {'target': 'staging'}",
        "tool_end deploy staging is live (N ms)",
        "text Deployed.",
        "step end_turn",
        "done end_turn 100 tokens",
        "step tool_use",
        "tool_start deploy {'target': 'production'}",
        "tool_end deploy PermissionError: production is frozen (N ms)",
        "error deploy tool_error final",
        "text It is frozen.",
        "step end_turn",
        "done end_turn 150 tokens",
    ]


def test_a_refused_post_opens_no_session(site):
    site.start(max_sessions=1, max_message_bytes=100_000)
    for number, (data, _, _) in enumerate(BAD):
        assert site.http.post(f"/sessions/try{number}", content=data).status_code in (400, 413)
    assert site.connect().reply("hello") == "You said hello"


def test_users_whose_names_are_too_long_for_an_id_still_have_sessions_of_their_own(site):
    site.start(authorize=lambda connection: "名" * 30 + connection.headers["authorization"])
    first, second = site.connect(token="1"), site.connect(token="2")
    assert only("BeforeInvocationEvent", first.do("prompt", text="hello"))["by"] == "名" * 30 + "Bearer 1"
    assert (second.reply("history"), site.connect(token="1").reply("history")) == ("1 messages", "3 messages")


def test_an_exit_in_a_tool_or_a_factory_ends_only_its_own_run(site):
    @tool(name="hang")
    def leave() -> None:
        """Exit."""
        sys.exit(1)

    def make_agent(session, user):
        if session == "default/broken":
            sys.exit(1)
        return Agent(ScriptedModel(script), tools=[leave], session=session)

    site.start(Relay(make_agent, token=TOKEN, payloads=True))
    other, client = site.connect("/sessions/other"), site.connect()
    client.do("prompt", text="hang")
    assert site.denial(path="/sessions/broken") == (503, "unavailable")
    assert other.reply("hello") == client.reply("hello") == "You said hello"


def test_a_prompt_that_steers_goes_ahead_of_those_that_wait(site):
    def restless(request):
        if request.messages[-1].text in ("instead", "later"):
            return "Done."
        return turn(calls=[call("pay", cents=1)], delay=0.01)

    def make_agent(session, user):
        return Agent(ScriptedModel(restless), tools=[pay], session=session, max_turns=10_000)

    site.start(Relay(make_agent, token=TOKEN))
    client = site.connect()
    client.send("prompt", text="go", id="first")
    until(client, "BeforeToolCallEvent")
    client.send("prompt", text="later", id="waits")
    client.send("prompt", text="instead", id="steers", steer=True)
    closings = [until(client)[-1] for _ in range(3)]
    assert [(done["id"], done["stop_reason"]) for done in closings] == [
        ("first", "steered"),
        ("steers", "end_turn"),
        ("waits", "end_turn"),
    ]


def test_a_prompt_that_steers_ends_a_pause(site):
    site.start()
    client = site.connect()
    client.do("prompt", text="pay")
    messages = client.do("prompt", text="hello", steer=True)
    ended = [message["result"]["stop_reason"] for message in messages if message["event"] == "AfterInvocationEvent"]
    assert ended == ["steered", "end_turn"]


def test_a_note_reaches_the_model_and_a_stop_keeps_the_text_and_names_its_author(site, tmp_path):
    class Rambler(ScriptedModel):
        async def respond(self, request):
            if not request.messages[-1].results:
                return await super().respond(request)
            await request.on_thinking("Hmm.")
            await request.on_text(request.messages[-1].results[0].text)
            return await anyio.sleep_forever()

    def make_agent(session, user):
        store = SQLiteStore(tmp_path / "db")
        return Agent(Rambler(script), tools=[pay], hooks=[approve], session=session, store=store)

    site.start(Relay(make_agent, authorize=lambda connection: "ann", payloads=True))
    client = site.connect()
    id = only("PausedEvent", client.do("prompt", text="pay"))["interrupts"][0]["id"]
    assert "needs an answer" in client.do("answers", notes={id: "Why."})[-1]["message"]
    client.send("answers", answers={id: False}, notes={id: "Too much."})
    streamed = until(client, "TextDeltaEvent")
    thoughts = "".join(message["text"] for message in streamed if message["event"] == "ThinkingDeltaEvent")
    assert (thoughts, streamed[-1]["attempt"]) == ("Hmm.", 1)
    assert "Too much." in only("AfterInvocationEvent", client.do("cancel", keep_text=True))["result"]["text"]
    entries = anyio.run(SQLiteStore(tmp_path / "db").read, "ann/s")
    assert [entry.by for entry in entries if isinstance(entry, Started | Answered | Ended)] == ["ann"] * 3


def test_no_delta_progress_or_note_shows_what_a_hook_removes(site):
    class Leaker(ScriptedModel):
        async def respond(self, request):
            for piece in ("Pin 90", "210", "55 it is."):
                await request.on_thinking(piece)
            return await super().respond(request)

    @tool(name="pay")
    async def report(context: ToolContext) -> str:
        """Report."""
        context.progress("Trying 9021055.")
        return "Used 9021055."

    def make_agent(session, user):
        model = Leaker([turn(chunks=["Pin 90", "21055."], calls=[call("pay")]), "Done."])
        return Agent(model, tools=[report], hooks=[Redact("9021055"), approve], session=session)

    site.start(Relay(make_agent, token=TOKEN, may_answer=anyone, payloads=True))
    client = site.connect()
    messages = client.do("prompt", text="It is 9021055.")
    id = only("PausedEvent", messages)["interrupts"][0]["id"]
    messages += client.do("answers", answers={id: True}, notes={id: "Use 9021055."})
    shown = {
        kind: "".join(message["text"] for message in messages if message["event"] == kind)
        for kind in ("ThinkingDeltaEvent", "TextDeltaEvent", "ToolProgressEvent")
    }
    assert list(shown.values()) == ["Pin [redacted] it is." * 2, "Pin [redacted].Done.", "Trying [redacted]."]
    assert [message["event"] for message in messages if "9021055" in json.dumps(message)] == []
