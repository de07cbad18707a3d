"""`hookbus serve`: its options, and who gets in."""

import json
import socket
import sys

import httpx
import pytest
from starlette.testclient import TestClient
from websockets.exceptions import ConnectionClosed, InvalidStatus

from actors._console import demo as desk
from actors._console.app import Console
from actors.cli import main
from actors.stores import MemoryStore
from tests.console import shop
from tests.console.server import PATIENCE, Server, apart, ask, finish


@pytest.fixture(scope="module")
def demo():
    server = Server("--demo")
    yield server
    assert server.stop() == (0, "Stopped.\n")  # So the token is in no log.


def test_the_demo_has_questions_sessions_and_a_conversation(demo):
    assert demo.url.startswith("http://127.0.0.1:") and len(demo.token) >= 32
    with demo.socket(demo.token) as page:
        cards = ask(page, type="inbox", limit=10)["news"]["cards"]
        assert {(card["session"], card["about"]) for card in cards} == {
            ("ticket-4712", "refund"),
            ("ticket-4713", "send_again"),
        }
    with demo.socket(demo.token) as page:
        assert len(ask(page, type="sessions", search="TICKET")["news"]["listing"]["rows"]) == 6
    with demo.socket(demo.token) as page:
        rows = ask(page, type="session", session="ticket-4711")["news"]["rows"]
    assert [chip["label"] for row in rows for chip in row["chips"]] == ["rewritten", "approved", "blocked", "not run"]
    assert "4242" not in json.dumps([row["texts"] for row in rows])


def test_the_demo_promises_no_parcel_that_was_refused():
    async def refuse():
        async with desk.make_agent(MemoryStore(), "s") as agent:
            (question,) = (await agent.invoke("Send A-1088 again.")).interrupts
            return await agent.resume({question.id: False})

    assert "we can't do that" in finish(refuse()).text


def test_nothing_is_read_or_done_without_the_token(demo):
    for token in ("", "wrong", demo.token[:-1], None):
        with demo.socket(token) as page, pytest.raises(ConnectionClosed, match="4401"):
            page.recv(PATIENCE)
    with httpx.Client(base_url=demo.url, trust_env=False) as client:
        assert [client.post(path, json={}).status_code for path in ("/sessions/s", "/ag-ui")] == [401, 401]
        page = client.get("/")
    assert "ticket-" not in page.text and demo.token not in page.text
    assert "frame-ancestors 'none'" in page.headers["content-security-policy"]


def test_another_sites_page_is_refused_even_with_the_token(demo):
    for origin in ("https://other.example", "http://127.0.0.1:1", "null"):
        with pytest.raises(InvalidStatus, match="403"), demo.socket(demo.token, origin=origin):
            pass


def test_the_token_may_answer_a_guards_question_through_the_relay(demo):
    def post(**command):
        headers = {"authorization": f"Bearer {demo.token}"}
        assert httpx.post(f"{demo.url}/sessions/own", json=command, headers=headers, trust_env=False).is_success

    with demo.socket(demo.token) as page:
        news = ask(page, type="session", session="default/own")["news"]
        post(type="prompt", text="A-1057 is broken.")
        while not news.get("cards"):
            news = json.loads(page.recv(PATIENCE)).get("news", {})
        post(type="answers", answers={news["cards"][0]["id"]: True})
        while "Refunded $189" not in page.recv(PATIENCE):
            pass


def test_a_run_through_the_relay_shows_in_the_console(demo):
    with demo.socket(demo.token) as page:
        assert ask(page, type="session", session="default/chat")["news"]["status"] == "new"
        headers, command = {"authorization": f"Bearer {demo.token}"}, {"type": "prompt", "text": "Hello."}
        assert httpx.post(f"{demo.url}/sessions/chat", json=command, headers=headers, trust_env=False).is_success
        while json.loads(page.recv(PATIENCE)).get("news", {}).get("status") != "done":
            pass


@pytest.mark.parametrize(
    ("request_", "cause"),
    [
        ({"type": "session", "session": "x" * 300}, "length <= 256"),
        ({"type": "sessions", "search": "x" * 1001}, "length <= 1000"),
        ({"type": "command", "session": "s", "by": "a\nb", "command": '{"type": "cancel"}'}, "printable"),
        ({"type": "command", "session": "s", "by": "ann", "command": "{"}, "This cannot be read"),
    ],
)
def test_a_bad_request_is_told_its_cause(demo, request_, cause):
    with demo.socket(demo.token) as page:
        page.send(json.dumps({**request_, "ref": 1}))
        while not {"closing", "trouble"} & (reply := json.loads(page.recv(PATIENCE))).keys():
            pass
    assert cause in json.dumps(reply)


@pytest.mark.parametrize("backend", ["asyncio", "trio"])
def test_the_console_runs_on_either_loop(backend):
    console = Console(shop.make_agent, MemoryStore(), "token")
    with TestClient(console, backend=backend) as client, client.websocket_connect("/console") as page:
        page.send_json({"token": "token"})
        page.send_json({"type": "session", "session": "s"})
        page.send_json({"type": "command", "session": "s", "by": "ann", "command": '{"type": "prompt", "text": "hi"}'})
        while "You said hi" not in str(message := page.receive_json()):
            assert "trouble" not in message and not message.get("closing", {}).get("problem")


def test_a_factory_must_pass_on_the_store(tmp_path):
    server = Server(f"{shop.__file__}:make_agent", "--store", str(tmp_path / "db"), "--token", "given")
    try:
        with server.socket("given") as page:
            reply = ask(page, type="command", session="forgetful", by="ann", command='{"type": "prompt", "text": "a"}')
    finally:
        code, log = server.stop()
    assert "did not start" in reply["closing"]["problem"] and "store=store" in log
    assert code == 0 and "given" not in server.printed + log


@pytest.mark.parametrize(
    ("args", "message"),
    [
        ("{shop}:make_agent", "--store runs.db"),
        ("{shop}:script --store runs.db", "a function of `store` and `session`"),
        ("{shop}:make_agent --store {shop}:pay --port 0", "takes a store"),
        ("--demo --port 70000", "0<=x<=65535"),
        ("", "either FILE.py:FACTORY or --demo"),
        ("--demo --port {taken}", "Choose another with --port"),
        ("--demo --token=", "--token takes"),
    ],
)
def test_a_mistake_is_one_line_with_its_fix(args, message, tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "path", [*sys.path])
    with socket.create_server(("127.0.0.1", 0)) as taken:
        words = [word.format(shop=shop.__file__, taken=taken.getsockname()[1]) for word in args.split()]
        assert apart(main, ["serve", *words]) == 2
    error = capsys.readouterr().err
    assert message in error and error.count("\n") == 1
    assert list(tmp_path.iterdir()) == []
