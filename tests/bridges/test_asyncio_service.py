"""The service of docs/service.md: its own tests, and what it does under uvicorn when a client or the server leaves."""

import json
import signal
import socket
import subprocess
import sys
import time
from contextlib import ExitStack, closing
from pathlib import Path

import anyio
import httpx
import pytest

from actors.stores import SQLiteStore, read_session, summarize_sessions
from tests.bridges.servers import PATIENCE

EXAMPLE = Path(__file__).parents[2] / "docs/examples/service/"

# The example, with a model that stalls in the middle of a reply if it is told to.
STALLING = """
import asyncio
from app import ScriptedModel, app, get_model, play

class Stalling(ScriptedModel):
    async def respond(self, request):
        if request.messages[-1].text == "Stall.":
            await request.on_text("Well")
            try:
                await asyncio.sleep(3600)
            finally:
                await asyncio.sleep(0.5)  # As a rollback might.
                print("cancelled", flush=True)
        return await super().respond(request)

app.dependency_overrides[get_model] = lambda: Stalling(play)
"""


# A worker that dies in the middle of a call.
CRASHING = """
import asyncio, os
from actors import Agent, tool
from actors.stores import SQLiteStore
from actors.testing import ScriptedModel, call

@tool
async def refund(order: str) -> None:
    "Refund."
    os._exit(9)

async def main():
    model, store = ScriptedModel([call("refund", order="A1")]), SQLiteStore("chats.db", lease_time=1)
    async with Agent(model, tools=[refund], store=store, session="ann/help") as agent:
        await agent.invoke("Refund A1.", context="deps")

asyncio.run(main())
"""


class Service:
    def __init__(self, folder, loop, stack):
        (folder / "stalling.py").write_text(STALLING)
        listener = stack.enter_context(socket.create_server(("127.0.0.1", 0)))
        command = [sys.executable, "-m", "uvicorn", "stalling:app", "--app-dir", EXAMPLE, "--loop", loop]
        command += ["--fd", str(listener.fileno()), "--timeout-graceful-shutdown", "1", "--log-level", "warning"]
        pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "pass_fds": [listener.fileno()]}
        self.process = stack.enter_context(subprocess.Popen(command, cwd=folder, text=True, **pipes))
        stack.callback(self.process.kill)
        url = f"http://127.0.0.1:{listener.getsockname()[1]}"
        headers = {"Authorization": "Bearer ann-token"}
        self.http = stack.enter_context(httpx.Client(base_url=url, headers=headers, trust_env=False, timeout=PATIENCE))

    def say(self, prompt, chat="help"):
        return [json.loads(line) for line in self.http.post(f"/chats/{chat}", json={"prompt": prompt}).iter_lines()]

    def stall(self):
        return self.http.stream("POST", "/chats/help", json={"prompt": "Stall."})

    def terminate(self):
        self.process.send_signal(signal.SIGTERM)
        return self.process.communicate(timeout=PATIENCE)


@pytest.fixture(params=["asyncio", "uvloop"])
def start(request, tmp_path):
    with ExitStack() as stack:
        yield lambda: Service(tmp_path, request.param, stack)


def phases(folder):
    async def read():
        with closing(SQLiteStore(folder / "chats.db")) as store:
            return {summary.id: summary.phase async for summary in summarize_sessions(store)}

    return anyio.run(read)


def test_its_own_tests_pass_under_pytest_asyncio():
    command = [sys.executable, "-m", "pytest", "-q", "-p", "no:cacheprovider", "-W", "error::ResourceWarning"]
    done = subprocess.run(command, cwd=EXAMPLE, capture_output=True, text=True)
    assert done.returncode == 0 and "6 passed" in done.stdout, done.stdout


def test_a_client_that_leaves_cancels_its_run_and_the_chat_goes_on(start):
    service = start()
    with service.stall() as response:
        assert json.loads(next(response.iter_lines()))["text"] == "Well"
    assert service.process.stdout.readline() == "cancelled\n"
    while (last := service.say("Where is A1?")[-1]) == {"error": "SessionBusy"}:  # Until its end has been saved.
        pass
    assert last == {"stop_reason": "end_turn"}
    assert "Traceback" not in service.terminate()[1]


def test_a_chat_goes_on_after_a_crash_and_no_call_is_made_again(start, tmp_path):
    assert subprocess.run([sys.executable, "-c", CRASHING], cwd=tmp_path).returncode == 9
    time.sleep(1.1)  # The lease lapses.
    service = start()
    assert service.say("Where is A1?")[-1] == {"stop_reason": "end_turn"}
    with service.stall() as response:
        lines = response.iter_lines()
        next(lines)
        assert service.say("Where is A1?") == [{"error": "SessionBusy"}]  # A run that is alive is left alone.
    with closing(SQLiteStore(tmp_path / "chats.db")) as store:
        messages = anyio.run(read_session, store, "ann/help").messages
    assert messages[0].text == "Refund A1."
    assert ["unknown" in result.text for message in messages for result in message.results] == [True, False]


def test_a_sigterm_closes_the_runs_and_keeps_the_questions(start, tmp_path):
    service = start()
    assert service.say("Refund A1.", chat="refund") == [{"stop_reason": "interrupt"}]
    with service.stall() as response:
        lines = response.iter_lines()
        next(lines)
        assert service.terminate()[0] == "cancelled\n"
    assert phases(tmp_path) == {"ann/help": "idle", "ann/refund": "paused"}

    service, manager = start(), {"Authorization": "Bearer grace-token"}
    assert service.say("Where is A1?")[-1] == {"stop_reason": "end_turn"}
    (question,) = service.http.get("/inbox", headers=manager).json()
    answer = service.http.post(question["url"], params={"approve": True}, headers=manager)
    assert answer.json()["text"] == "Refunded 30.00 on A1."
