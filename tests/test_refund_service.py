"""The refund service, with each command in a process of its own."""

import re
import runpy
import sqlite3
import subprocess
import sys
import threading
import time
from contextlib import closing
from pathlib import Path

import pytest

from actors import Answer
from actors.stores import SQLiteStore
from actors.testing import ScriptedModel
from tests.fake_api import FakeAPI, Reply, tool_use

EXAMPLE = Path(__file__).parents[1] / "docs/examples/refund_service.py"
DIES_AFTER_PAYING = """
import asyncio, os, pathlib, runpy, sys
from actors.stores import SQLiteStore
from actors.testing import ScriptedModel
from hookbus import AfterToolCallEvent, observer

example, folder = runpy.run_path(sys.argv[1]), pathlib.Path(sys.argv[2])
store = SQLiteStore(folder / "tickets.db", lease_time=0.5)

def die(event: AfterToolCallEvent):
    if event.tool_name == "refund":
        os._exit(9)

async def main():
    async with example["Service"](ScriptedModel(example["play"]), store, folder).desk("T1") as desk:
        desk.add_hook(observer(die))
        await desk.invoke("Refund $30 on A1", invocation_state={"user": "ana"})

asyncio.run(main())
"""


class Shell:
    def __init__(self, folder):
        self.folder = folder
        self.program = [sys.executable, EXAMPLE, "--data", folder]

    def run(self, *arguments):
        return subprocess.run([*self.program, *arguments], capture_output=True, text=True, timeout=120)

    def __call__(self, *arguments):
        done = self.run(*arguments)
        assert (done.returncode, done.stderr) == (0, "")
        return done.stdout.strip()

    def refuses(self, *arguments):
        done = self.run(*arguments)
        assert (done.returncode, done.stdout) == (1, "")
        return done.stderr.strip()

    def waiting(self, user="ana", amount=400):
        assert self("ask", "T1", f"Refund ${amount} on B2", "--user", user) == "Waiting for a manager."
        question, rest = self("pending").split(" ", 1)
        assert rest == f'T1: {user} asks for {{"order": "B2", "amount": {amount}}}'
        return question

    @property
    def paid(self):
        if not (self.folder / "ledger.db").exists():
            return []
        with closing(sqlite3.connect(self.folder / "ledger.db")) as db:
            return db.execute("select order_id, amount from refunds").fetchall()


@pytest.fixture
def shell(tmp_path):
    return Shell(tmp_path)


def test_each_user_has_rights_and_a_limit_of_their_own(shell):
    assert "no tool named 'cashier'" in shell("ask", "T0", "Refund $30 on A1", "--user", "ivan")
    shell.waiting("ana", 51)
    assert shell.paid == []
    assert shell("ask", "T2", "Refund $50 on A1", "--user", "ana") == "Refunded $50 on A1."
    assert shell("ask", "T3", "Refund $51 on B2", "--user", "grace") == "Refunded $51 on B2."
    assert "refunded already" in shell("ask", "T4", "Refund $30 on A1", "--user", "ana")
    assert shell.paid == [("A1", 50), ("B2", 51)]


def test_a_manager_may_lower_the_amount_but_not_raise_it(shell):
    question = shell.waiting()
    assert shell.refuses("approve", question, "--user", "ana") == "ana is not a manager."
    assert "not raise" in shell.refuses("approve", question, "--amount", "401", "--user", "grace")
    assert "still waiting" in shell.refuses("approve", question, "--amount", "0", "--user", "grace")
    assert shell("approve", question, "--amount", "250", "--user", "grace") == "Refunded $250 on B2."
    assert "No question" in shell.refuses("approve", question, "--user", "grace")
    assert shell.paid == [("B2", 250)]
    assert shell("audit", "T1").splitlines() == [
        "asked: 'ana: Refund $400 on B2'",
        'waited for a manager: {"order": "B2", "amount": 400}',
        "approved by grace",
        'refund {"order": "B2", "amount": 250}: ok',
        "ended: end_turn",
    ]


@pytest.mark.parametrize("edit", [{"order": "B2", "amount": 401}, {"order": "A1", "amount": 40}])
async def test_the_guard_refuses_another_clients_edit(shell, edit):
    question, example = shell.waiting(), runpy.run_path(str(EXAMPLE))
    service = example["Service"](ScriptedModel(example["play"]), SQLiteStore(shell.folder / "tickets.db"), shell.folder)
    async with service.desk("T1") as desk:
        result = await desk.resume({question: Answer(True, input=edit)}, by="grace")
    assert "bad_edit" in [decision.code for decision in result.decisions]
    assert shell.paid == []


def test_a_rejected_refund_is_not_paid(shell):
    assert shell("reject", shell.waiting(), "--user", "grace") == "A manager rejected this refund."
    assert 'rejected by grace\nrefund {"order": "B2", "amount": 400}: rejected' in shell("audit", "T1")
    assert shell.paid == []


def test_a_manager_does_not_approve_her_own_request(shell):
    assert "Another manager" in shell.refuses("approve", shell.waiting("grace", 550), "--user", "grace")


def test_managers_who_answer_at_once_pay_once(shell):
    command = [*shell.program, "approve", shell.waiting(), "--user", "grace"]
    racing = [subprocess.Popen(command, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL) for _ in range(3)]
    assert sorted(process.wait(120) for process in racing) == [0, 1, 1]
    assert shell.paid == [("B2", 400)]


def test_the_budget_counts_the_delegate_and_lasts_across_processes(shell):
    # A refund takes three of the desk's turns and two of the cashier's. The budget is eight turns.
    shell("approve", shell.waiting(), "--user", "grace")
    assert "budget_exceeded" in shell.refuses("ask", "T1", "Refund $30 on A1", "--user", "ana")
    assert shell("ask", "T2", "Hello", "--user", "ana").startswith("Say it like this")


def test_personal_data_reaches_no_file(shell):
    shell("ask", "T1", "Refund $30 on A1 for pat@example.org", "--user", "ana")
    for name in ("tickets.db", "audit.jsonl"):
        saved = b"".join(path.read_bytes() for path in shell.folder.glob(f"{name}*"))
        assert b"[redacted]" in saved
        assert not re.search(rb"4242 4242|kim@|pat@", saved)


def test_nothing_is_paid_off_the_record(shell):
    question = shell.waiting()
    (shell.folder / "audit.jsonl").unlink()
    (shell.folder / "audit.jsonl").mkdir()
    assert "audit.jsonl" in shell.refuses("approve", question, "--user", "grace")
    assert shell.paid == []


def test_stop_voids_a_waiting_question(shell):
    question = shell.waiting()
    assert "has ended" in shell("stop", "T1", "--user", "ivan")
    assert "No question" in shell.refuses("approve", question, "--user", "grace")
    assert shell.refuses("stop", "T1", "--user", "ivan") == "T1 has nothing to stop."


def test_stop_ends_a_run_in_another_process_while_its_delegate_waits_for_claude(shell, monkeypatch):
    reached = threading.Event()

    def script():
        yield Reply(tool_use("cashier", prompt="Refund $30 on A1."))
        reached.set()
        yield Reply(tool_use("refund", order="A1", amount=30), fault="pings")

    with FakeAPI(script()) as api:
        monkeypatch.setenv("ANTHROPIC_BASE_URL", api.url)
        monkeypatch.setenv("ANTHROPIC_API_KEY", "dummy")
        command = [*shell.program, "--claude", "ask", "T1", "Refund $30 on A1", "--user", "ana"]
        with subprocess.Popen(command, stderr=subprocess.PIPE, text=True) as running:
            try:
                assert reached.wait(120)
                shell("stop", "T1", "--user", "grace")
                assert running.communicate(timeout=120)[1].strip() == "Stopped by grace. [stopped]"
            finally:
                running.kill()
    assert shell("audit", "T1").endswith("ended: Stopped by grace.")
    assert shell.paid == []


def test_a_run_that_died_after_paying_is_finished_without_paying_twice(shell):
    died = subprocess.run([sys.executable, "-c", DIES_AFTER_PAYING, EXAMPLE, shell.folder], timeout=120)
    assert died.returncode == 9
    assert shell.paid == [("A1", 30)]
    time.sleep(0.5)  # The lease lapses. A slow machine only makes that surer.
    assert shell("recover", "T1") == "Refunded $30 on A1."
    assert shell.paid == [("A1", 30)]
