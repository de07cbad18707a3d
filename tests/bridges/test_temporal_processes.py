"""`hookbus worker` as a real process, the manual's example, and the small form of the failover trial."""

import signal
import subprocess
import sys
from contextlib import contextmanager
from functools import partial
from pathlib import Path

import anyio
import pytest

from tests.postgres_server import PASSWORD, postgres, postgres_url  # noqa: F401
from tests.temporal_server import temporal  # noqa: F401

# isort: split
from actors.bridges.temporal import open_client
from actors.stores import SQLiteStore, open_store, read_session

ROOT = Path(__file__).parents[2]
EXAMPLE = ROOT / "docs" / "examples" / "temporal_refund.py"
AGENT = """
import os, pathlib, anyio
from actors import Agent, tool
from actors.testing import ScriptedModel, call

@tool
async def pay() -> str:
    with open("payments", "a") as payments:
        payments.write("paid")
    while not pathlib.Path("go").exists():
        await anyio.sleep(0.02)
    return "paid"

def build(*, store, session):
    model = ScriptedModel(lambda request: str(os.getpid()) if len(request.messages) > 1 else call("pay"))
    return Agent(model, tools=[pay], store=store, session=session)
"""


@pytest.fixture(autouse=True)
def agent_file(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("agent.py").write_text(AGENT)


def command(*arguments):
    return [sys.executable, "-m", "actors.cli", "worker", *arguments]


@contextmanager
def worker(factory, store, address, *options):
    arguments = command(factory, "--store", store, "--temporal", address, *options)
    heed_ctrl_c = partial(signal.signal, signal.SIGINT, signal.SIG_DFL)  # A shell's background job ignores it.
    with subprocess.Popen(arguments, stderr=subprocess.PIPE, text=True, preexec_fn=heed_ctrl_c) as process:
        try:
            assert "Working on" in process.stderr.readline()
            yield process
        finally:
            process.kill()


async def paying(client, session):
    await client.start(session, "Pay.")
    while not Path("payments").exists():
        await anyio.sleep(0.02)


@pytest.fixture
def queue(request):
    """Tests share the server, and one may leave its session running."""
    return request.node.name


async def test_sigterm_lets_the_running_tool_finish_and_hands_the_session_over(temporal, queue):  # noqa: F811
    store, arguments = SQLiteStore("sessions.db"), ("agent.py:build", "sessions.db", temporal, "--task-queue", queue)
    with anyio.fail_after(120):
        async with open_client(store, temporal, task_queue=queue, heartbeat_timeout=3) as client:
            with worker(*arguments) as first:
                await paying(client, "s")
                first.terminate()
                assert "Draining" in first.stderr.readline()
                Path("go").touch()
                assert (first.wait(60), first.stderr.read()) == (0, "Stopped.\n")
            assert (await read_session(store, "s")).phase == "paused"
            with worker(*arguments) as second:
                result = await client.wait("s")
    assert (result.text, [made.status for made in result.tool_calls]) == (str(second.pid), ["ok"])
    assert Path("payments").read_text() == "paid"


async def test_a_second_signal_stops_at_once(temporal, queue):  # noqa: F811
    with worker("agent.py:build", "sessions.db", temporal, "--task-queue", queue, "--grace", "600") as process:
        async with open_client(open_store("sessions.db"), temporal, task_queue=queue) as client:
            await paying(client, "s")
        process.send_signal(signal.SIGINT)
        assert "Draining" in process.stderr.readline()
        process.send_signal(signal.SIGINT)
        assert process.wait(60) == -signal.SIGINT


async def test_debug_shows_the_text_of_a_subscriber_s_failure(temporal, queue):  # noqa: F811
    failing = "hooks=[hookbus.guard(lambda event: {}['error-text'], on=hookbus.BeforeToolCallEvent)], store=store"
    Path("agent.py").write_text("import hookbus" + AGENT.replace("store=store", failing))
    with worker("agent.py:build", "sessions.db", temporal, "--task-queue", queue, "--debug") as process:
        async with open_client(open_store("sessions.db"), temporal, task_queue=queue) as client:
            await client.start("s", "Pay.")
            await client.wait("s")
        process.kill()
        assert "KeyError: 'error-text'" in process.stderr.read()


def test_the_example_runs_as_the_manual_says(temporal, postgres_url):  # noqa: F811
    with worker(f"{EXAMPLE}:build", postgres_url, temporal):
        client = [sys.executable, EXAMPLE, postgres_url, temporal]
        output = subprocess.run(client, capture_output=True, text=True, timeout=120, check=True).stdout
    assert output == "refund {'order': 'A-17'}?\nRefunded A-17.\n"


def test_mistakes_end_the_command_with_one_line_and_no_password(temporal, postgres):  # noqa: F811
    def refusal(factory="agent.py:build", store="sessions.db", address=temporal, *options):
        arguments = command(factory, "--store", store, "--temporal", address, *options)
        done = subprocess.run(arguments, capture_output=True, text=True, timeout=120)
        assert (done.returncode, done.stderr.count("\n"), PASSWORD in done.stderr) == (2, 1, False), done.stderr
        return done.stderr

    assert "function of `store` and `session`" in refusal("agent.py:os")
    assert "store takes a store" in refusal(store="agent.py:build")
    assert '"absent" does not exist' in refusal(store=postgres.url("absent"))
    assert "Temporal does not answer" in refusal(address=f"127.0.0.1:{postgres.port}")


def test_without_temporalio_help_works_and_the_worker_names_the_extra():
    def run(*arguments):
        program = "import sys; sys.modules['temporalio'] = None; from actors.cli import main; sys.exit(main())"
        return subprocess.run([sys.executable, "-c", program, *arguments], capture_output=True, text=True, timeout=120)

    assert "worker" in run("--help").stdout
    refused = run("worker", "agent.py:build", "--store", "sessions.db", "--temporal", "unused")
    assert refused.returncode == 2 and "pip install '.[temporal]'" in refused.stderr


@pytest.mark.usefixtures("temporal", "postgres")  # It starts its own, but is skipped where these are.
def test_sessions_outlive_a_frozen_worker_a_crashed_database_and_a_killed_worker():
    trial = [sys.executable, "-m", "benchmarks.failover", "--sessions", "18", "--lease", "2"]
    done = subprocess.run(trial, cwd=ROOT, capture_output=True, text=True)  # It has its own deadline.
    assert done.returncode == 0, done.stdout + done.stderr
    assert done.stdout.count("struck with") == 3 and "effects repeated: 0" in done.stdout
