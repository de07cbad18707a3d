"""`POST /ag-ui`, with the protocol's own client and by hand."""

import base64
import json
import os
import shutil
import subprocess
from pathlib import Path

import anyio
import pydantic
import pytest
from ag_ui.core import Event

from actors import Agent, ModelError, ToolContext, tool
from actors.bridges.relay import Relay
from actors.stores import SQLiteStore
from actors.testing import ScriptedModel, call, turn
from hookbus import BeforeInvocationEvent, BeforeResultEvent, Image, guard
from tests.bridges.servers import PATIENCE
from tests.bridges.test_relay import (  # noqa: F401
    TOKEN,
    anyone,
    approve,
    as_after_a_crash,
    bearer,
    manage,
    name,
    only,
    pay,
    quote,
    shop,
    site,
    stalling,
    triage,
    until,
)
from tests.needs import missing

MODULES = Path(__file__).parents[2] / "build/ag-ui/node_modules"
EVENT = pydantic.TypeAdapter(Event)


@pytest.fixture
def relay(site):  # noqa: F811
    return site


@tool
async def look(context: ToolContext) -> str:
    """Look."""
    context.progress("looking")
    return "seen"


class Thinker(ScriptedModel):
    max_retries = 1

    async def respond(self, request):
        await request.on_thinking("Hmm.")
        return await super().respond(request)


@guard
def no_spam(event: BeforeInvocationEvent):
    event.cancel = "spam" in event.prompt


def serve(relay, model, **options):
    def make_agent(session, user):
        return Agent(model, tools=[pay, look, name], hooks=[approve, no_spam], session=session, **options)

    relay.start(Relay(make_agent, token=TOKEN, may_answer=anyone, payloads=True))


def request(*contents, **fields):
    """A content is the user's. A dict is a whole message."""
    messages = [
        content if isinstance(content, dict) else {"id": str(n), "role": "user", "content": content}
        for n, content in enumerate(contents)
    ]
    return {"threadId": "s", "runId": "r", "messages": messages, **fields}


def reply(content):
    return {"id": content, "role": "assistant", "content": content}


def inline(data, kind="image", media_type="image/png"):
    return {"type": kind, "source": {"type": "data", "value": base64.b64encode(data).decode(), "mimeType": media_type}}


def said(model):
    return [message.text for message in model.requests[-1].messages if message.role == "user" and message.text]


def run(relay, *contents, **fields):
    response = relay.http.post("/ag-ui", json=request(*contents, **fields))
    assert response.headers["content-type"] == "text/event-stream", response.text
    events = [json.loads(line[6:]) for line in response.text.split("\n") if line.startswith("data: ")]
    assert [EVENT.validate_python(event).model_extra for event in events] == [{}] * len(events)
    return events


def text(events):
    return "".join(event["delta"] for event in events if event["type"] == "TEXT_MESSAGE_CONTENT")


def reference_client(relay, runs):
    if not (MODULES / "@ag-ui/client").is_dir() or not shutil.which("node"):
        missing("This needs node, and `npm install --no-package-lock --prefix build/ag-ui @ag-ui/client@1`")
    command = ["node", Path(__file__).with_name("ag_ui_client.cjs"), f"{relay.url}/ag-ui", TOKEN]
    environment = {"PATH": os.environ["PATH"], "NODE_PATH": str(MODULES)}
    done = subprocess.run(
        command, input=json.dumps(runs), env=environment, capture_output=True, text=True, timeout=4 * PATIENCE
    )
    assert (done.returncode, done.stderr) == (0, "")  # The client warns of whatever it has to strip or mend.
    return json.loads(done.stdout)


def test_the_protocols_own_client_runs_pauses_and_resumes(relay):
    broken = turn(chunks=["Half a"], error=ModelError("Dropped.", retryable=True))
    paying = turn(chunks=["I will ", "pay."], calls=[call("look"), call("pay", cents=5)])
    serve(relay, Thinker([broken, paying, "Paid.", call("pay", cents=6), "Not paid."]))
    runs = [
        {"prompt": "Pay."},
        {"answer": {"status": "resolved", "payload": True}},
        {"prompt": "Again."},
        {"answer": {"status": "cancelled"}},
    ]
    seen = reference_client(relay, runs)
    assert [events[-1]["outcome"]["type"] for events in seen["runs"]] == ["interrupt", "success"] * 2
    (question,) = seen["runs"][0][-1]["outcome"]["interrupts"]
    assert (question["message"], question["responseSchema"]) == ("Pay?", {"type": "boolean"})
    said = [message for message in seen["messages"] if message["role"] != "reasoning"]
    assert [(message["role"], message.get("content")) for message in said[:5]] == [
        ("user", "Pay."),
        ("assistant", "I will pay."),
        ("tool", "seen"),
        ("tool", "paid 5"),
        ("assistant", "Paid."),
    ]
    paid = said[1]["toolCalls"][1]
    assert (paid["id"], paid["function"]) == (question["toolCallId"], {"name": "pay", "arguments": '{"cents": 5}'})
    assert said[-1]["content"] == "Not paid." and "paid 6" not in str(seen)
    assert {"REASONING_MESSAGE_CONTENT", "CUSTOM"} <= {event["type"] for events in seen["runs"] for event in events}


def test_the_protocols_own_client_holds_a_thread_of_50_turns_with_images(relay):
    serve(relay, model := ScriptedModel(lambda request: f"Seen {request.messages[-1].text}"))
    prompts = [[{"type": "text", "text": str(n)}, inline(bytes([n]) * 30_000)] for n in range(50)]
    seen = reference_client(relay, [{"prompt": prompt} for prompt in prompts])
    assert [m["content"] for m in seen["messages"] if m["role"] == "assistant"] == [f"Seen {n}" for n in range(50)]
    pictures = [block for message in model.requests[-1].messages for block in message.content if type(block) is Image]
    assert [picture.data[0] for picture in pictures] == list(range(50))


def test_the_protocols_own_client_abandons_a_question_and_says_something_else(relay):
    serve(relay, model := ScriptedModel([call("name"), "Hello."]))
    seen = reference_client(relay, [{"prompt": "Go."}, {"prompt": "Never mind.", "answer": {"status": "cancelled"}}])
    assert (said(model), text(seen["runs"][1])) == (["Go.", "Never mind."], "Hello.")
    assert [message["role"] for message in seen["messages"]].count("tool") == 1


def test_the_stored_session_is_the_history_and_the_relays_clients_see_the_run(relay):
    relay.start()
    watcher = relay.connect()
    thread = ["made up", reply("also made up"), {"id": "x", "role": "future", "content": 7}, "history"]
    assert text(run(relay, *thread)) == "1 messages"
    assert only("BeforeInvocationEvent", until(watcher))["by"] == "default"
    assert text(run(relay, *thread, reply("1 messages"), "history")) == "3 messages"


def test_each_message_enters_once_however_often_its_thread_is_sent_even_after_a_restart(relay, tmp_path):
    model = ScriptedModel(lambda request: "")
    serve(relay, model, store=SQLiteStore(tmp_path / "db"))
    for thread in (["One.", "Two."], ["One.", "Two."], ["One.", "Two.", reply("Yes.")], []):
        assert run(relay, *thread)[-1]["outcome"] == {"type": "success"}
    assert run(relay, "One.", "Two.", "spam")[-1]["outcome"] == {"type": "cancelled"}
    serve(relay, model, store=SQLiteStore(tmp_path / "db"))
    run(relay, "One.", "Two.", "spam", "Typed meanwhile.", reply("Late."), "Three.")
    assert len(model.requests) == 2
    assert " ".join(said(model)).split() == ["One.", "Two.", "Typed", "meanwhile.", "Three."]


def test_a_message_that_another_relay_has_taken_is_not_taken_again(relay, tmp_path):
    model, clients, thread = ScriptedModel(lambda request: "Yes."), [], []
    for _ in range(2):
        serve(relay, model, store=SQLiteStore(tmp_path / "db"))
        clients.append(relay.http)
    for relay.http, message in zip(clients * 2, ["One.", "Two.", "Three.", "Four."], strict=True):
        run(relay, *thread, message)
        thread += [message, reply("Yes.")]
    assert said(model) == ["One.", "Two.", "Three.", "Four."]


def test_a_deleted_session_has_had_no_message(relay, tmp_path):
    relay.store = SQLiteStore(tmp_path / "db")
    relay.start()
    run(relay, "history")
    anyio.run(relay.store.delete, "default/s")
    assert text(run(relay, "history")) == "1 messages"


def test_an_answer_may_edit_and_is_used_once(relay):
    relay.start()
    (question,) = run(relay, "pay")[-1]["outcome"]["interrupts"]
    assert run(relay, "pay")[-1]["outcome"]["interrupts"] == [question]  # As a page that was loaded again asks.
    entry = {"interruptId": question["id"], "status": "resolved", "payload": True, "metadata": {"input": {"cents": 2}}}
    assert run(relay, resume=[{**entry, "payload": "maybe"}])[-1]["code"] == "bad_answer"
    assert [event["content"] for event in run(relay, resume=[entry]) if "content" in event] == ["paid 2"]
    assert [event["type"] for event in run(relay, resume=[entry])] == ["RUN_STARTED", "RUN_FINISHED"]


def test_an_edit_must_pass_may_answer(relay):
    relay.start(may_answer=lambda user, question: question.input["cents"] < 50)
    (question,) = run(relay, "pay")[-1]["outcome"]["interrupts"]
    yes = {"interruptId": question["id"], "status": "resolved", "payload": True}
    assert run(relay, resume=[{**yes, "metadata": {"input": {"cents": 5000}}}])[-1].get("code") == "bad_answer"
    assert "paid 49" in str(run(relay, resume=[{**yes, "metadata": {"input": {"cents": 49}}}]))


def test_a_message_beside_an_answer_follows_it_and_waits_out_a_new_question(relay):
    serve(relay, model := ScriptedModel([call("pay", cents=1), call("pay", cents=2), "Paid.", "Welcome."]))
    events = run(relay, "Pay.")
    for _ in range(2):
        (question,) = events[-1]["outcome"]["interrupts"]
        entry = {"interruptId": question["id"], "status": "resolved", "payload": True}
        events = run(relay, "Pay.", "Thanks.", reply("Paying."), resume=[entry])
    assert (text(events), said(model)) == ("Paid.Welcome.", ["Pay.", "Thanks."])


def test_a_question_is_abandoned_by_a_new_message_and_refused_by_a_cancelled_entry(relay):
    serve(relay, ScriptedModel([call("pay", cents=1), call("name"), "No name, then."]))
    run(relay, "Pay.")
    events = run(relay, "Pay.", "Ask my name.")
    (question,) = events[-1]["outcome"]["interrupts"]
    assert question["reason"] == "name" and "paid" not in str(events)
    assert text(run(relay, resume=[{"interruptId": question["id"], "status": "cancelled"}])) == "No name, then."


@pytest.mark.parametrize("hooks", [[], [guard(lambda event: None, on=BeforeResultEvent)]], ids=["plain", "judged"])
@pytest.mark.parametrize("answer", ["DRAFT price", call("quote")], ids=["reply", "final tool"])
def test_an_answer_comes_once_under_the_name_of_the_agent_that_gave_it(relay, answer, hooks):
    def make_agent(session, user):
        sales = Agent(ScriptedModel([answer]), name="sales", tools=[quote]).as_tool(handoff=True)
        return Agent(ScriptedModel([call("sales")]), tools=[sales], hooks=hooks, session=session)

    relay.start(Relay(make_agent, token=TOKEN, payloads=True))
    events = run(relay, "How much?")
    assert (text(events), [e["name"] for e in events if e["type"] == "TEXT_MESSAGE_START"]) == (
        "DRAFT price",
        ["sales"],
    )


def test_a_front_end_neither_sees_nor_releases_a_held_answer(relay):
    relay.start(Relay(lambda session, user: triage(session, "DRAFT"), token=TOKEN, payloads=True))
    events = run(relay, "How much?")
    (question,) = events[-1]["outcome"]["interrupts"]
    events += run(relay, resume=[{"interruptId": question["id"], "status": "resolved", "payload": True}])
    assert (question["metadata"]["review"], events[-1]["code"], "DRAFT" in str(events)) == (True, "bad_answer", False)


def test_a_front_end_waits_for_a_manager_and_then_goes_on(relay, tmp_path):
    store = SQLiteStore(tmp_path / "db")
    relay.start(Relay(lambda session, user: shop(session, store), token=TOKEN))
    (question,) = run(relay, "pay")[-1]["outcome"]["interrupts"]
    yes = [{"interruptId": question["id"], "status": "resolved", "payload": True}]
    assert (question["metadata"]["review"], run(relay, "pay", resume=yes)[-1]["code"]) == (True, "bad_answer")
    anyio.run(manage, store, question)
    assert run(relay, "pay")[-1]["outcome"] == {"type": "success"}
    assert text(run(relay, "pay", "history", resume=yes)) == "5 messages"


def test_a_may_answer_that_raises_is_logged_and_leaves_the_question_to_a_reviewer(relay, caplog):
    relay.start(may_answer=lambda user, question: question.input["to"] == user)
    (question,) = run(relay, "pay")[-1]["outcome"]["interrupts"]
    assert question["metadata"]["review"] and "may_answer failed: KeyError" in caplog.text
    assert relay.connect().greeting["interrupts"][0]["review"]
    yes = [{"interruptId": question["id"], "status": "resolved", "payload": True}]
    assert run(relay, "pay", resume=yes)[-1]["code"] == "bad_answer"
    assert text(run(relay, "pay", "hello")).endswith("hello")


def test_a_new_message_ends_a_run_that_has_crashed_but_not_one_that_another_relay_runs(relay, tmp_path):
    model = ScriptedModel([call("hang"), "Here."])
    relay.start(stalling(SQLiteStore(tmp_path / "db", lease_time=1), model))
    watcher = relay.connect()
    with relay.http.stream("POST", "/ag-ui", json=request("Go.")):
        until(watcher, "ToolProgressEvent")
        relay.start(stalling(SQLiteStore(tmp_path / "db"), model))
        assert run(relay, "Go.", "Hello?")[-1]["code"] == "busy"
        relay.start(stalling(as_after_a_crash(tmp_path / "db"), model))
    events = run(relay, "Go.", "Hello?")
    assert (text(events), events[-1].get("outcome")) == ("Here.", {"type": "success"})
    assert said(model) == ["Go.", "Hello?"] and "tool_progress" not in str(events)
    (result,) = [result for message in model.requests[-1].messages for result in message.results]
    assert "unknown" in result.text


def test_a_client_that_leaves_stops_its_run(relay):
    relay.start()
    watcher = relay.connect()
    with relay.http.stream("POST", "/ag-ui", json=request("hang")):
        until(watcher, "BeforeToolCallEvent")
    assert until(watcher)[-1]["stop_reason"] == "cancelled"


def test_a_failure_or_a_limit_is_an_error_without_the_exceptions_text(relay):
    serve(relay, ScriptedModel([turn(chunks=["So"], error=OSError("SECRET")), call("look")]), max_turns=1)
    *_, closed, failed = run(relay, "Go.")
    assert (closed["type"], failed["message"]) == ("TEXT_MESSAGE_END", "The run failed with OSError.")
    assert run(relay, "Go.", "Again.")[-1]["code"] == "max_turns"


def test_inline_files_reach_the_model_and_other_parts_leave_a_note(relay):
    serve(relay, model := ScriptedModel(["A cat."]))
    linked = {"type": "image", "source": {"type": "url", "value": "https://pictures.example/a.png"}}
    parts = [inline(b"picture"), inline(b"a,b", "document", "text/csv"), inline(b"RIFF", "audio", "audio/wav")]
    assert text(run(relay, [{"type": "text", "text": "What?"}, *parts, linked, {"type": "hologram"}, 7])) == "A cat."
    (message,) = model.requests[0].messages
    assert [block.data for block in message.content if type(block) is Image] == [b"picture"]
    assert (message.text.split()[:2], message.text.count("[Left out")) == (["What?", "a,b"], 4)


def test_a_bad_request_is_refused_with_its_cause_and_opens_no_session(relay):
    relay.start(max_sessions=1, max_message_bytes=1000, max_thread_bytes=10_000)
    for body, cause in [
        ({"threadId": "a"}, "`runId`"),
        (request("Hi.", threadId="../d"), "1 to 64"),
        (request(threadId="e", resume=[{"interruptId": "q", "status": "cancelled"}] * 2), "the same question"),
        (request("x" * 1001, threadId="f"), "at most 1000 bytes"),
        (request(*["x" * 1000] * 10, threadId="g"), "at most 10000 bytes"),
    ]:
        response = relay.http.post("/ag-ui", json=body)
        assert response.status_code in (400, 413) and cause in response.json()["message"]
    assert relay.http.post("/ag-ui", json=request("Hi."), headers=bearer("wrong")).status_code == 401
    assert text(run(relay, "x" * 1001, reply("y" * 2000), "hello")) == "You said hello"


def test_without_payloads_a_front_end_gets_the_replies_and_the_questions_alone(relay):
    relay.start(payloads=False)
    seen = reference_client(relay, [{"prompt": "pay"}, {"answer": {"status": "resolved", "payload": True}}])
    assert [message["content"] for message in seen["messages"]] == ["pay", "Done."]
    assert "cents" not in str(seen) and "paid" not in str(seen)
