"""The `hookbus` command, against the loopback API. Questions are answered at a real pseudo-terminal."""

import contextlib
import json
import os
import signal
import subprocess
import sys
import time
from pathlib import Path

import pytest

from actors.cli import main
from tests.fake_api import FakeAPI, HttpError, Reply, tool_use

pty = pytest.importorskip("pty")

READ = Reply(tool_use("read_file", path="notes.txt"))
WRITE = Reply(tool_use("write_file", path="notes.txt", content="line one\nline two\n"))
DELETE = Reply(tool_use("delete_file", path="notes.txt"))
POLICY = """
from __future__ import annotations
from hookbus import AfterToolCallEvent, BeforeInvocationEvent, BeforeResultEvent, BeforeToolCallEvent, guard

def scrub(event: AfterToolCallEvent) -> None:
    event.result = event.result.text.replace("Lisbon", "[city]")

def broken(event: AfterToolCallEvent) -> None:
    raise KeyError(event.result.text)

def halt(event: BeforeToolCallEvent) -> None:
    event.stop("Not today.")

@guard
def count(event: BeforeToolCallEvent) -> None:
    event.cancel = f"Got {event.interrupt('how-many', reason='Just asking', answer_type=int) + 1}."

@guard
def review(event: AfterToolCallEvent | BeforeInvocationEvent | BeforeResultEvent) -> None:
    event.interrupt("review")

hooks = [scrub]
number = 7
"""


@pytest.fixture(autouse=True)
def notes(tmp_path, monkeypatch):
    monkeypatch.setenv("ANTHROPIC_API_KEY", "dummy")
    monkeypatch.setenv("PYTHONPATH", str(Path(__file__).parents[1]))
    monkeypatch.setattr(sys, "path", [*sys.path])
    monkeypatch.chdir(tmp_path)
    Path("policy.py").write_text(POLICY)
    Path("work").mkdir()
    (notes := tmp_path / "work/notes.txt").write_text("The meeting is in Lisbon.")
    return notes


@pytest.fixture
def hookbus(capsys):
    return lambda *args: (main(args), *capsys.readouterr())


def run(api, *args):
    return ("run", "--workspace", "work", "--base-url", api.url, *args)


def spawn(*args, **options):
    return subprocess.Popen([sys.executable, "-m", "actors.cli", *args], stdout=subprocess.PIPE, text=True, **options)


def at_a_terminal(args, *answers):
    """Give each answer once it is asked for. Return the exit code, the output, and what the terminal showed."""
    master, slave = pty.openpty()
    shown, pending = b"", list(answers)
    with spawn(*args, stdin=slave, stderr=slave) as process, open(master, "r+b", buffering=0) as terminal:
        os.close(slave)
        with contextlib.suppress(OSError):  # Linux's way of saying that the other side has closed.
            while data := terminal.read(4096):
                shown += data
                if shown.endswith((b"[y/N] ", b"}: ")):
                    answer = pending.pop(0)
                    terminal.write(answer.encode()) if isinstance(answer, str) else process.send_signal(answer)
        out = process.stdout.read()
    assert not pending
    return process.returncode, out, shown.decode()


def last_result(api):
    return api.requests[-1]["messages"][-1]["content"][0]["content"][0]["text"]


def test_the_demo_blocks_redacts_and_asks_then_says_who_decided(hookbus, monkeypatch):
    monkeypatch.delenv("ANTHROPIC_API_KEY")
    code, out, err = hookbus("demo")
    assert (code, err) == (0, "")
    assert "sk-demo" not in out
    for line in ["SCRIPTED", "API_TOKEN=[redacted]", "the demo answers for you", "never saw", ".env is unchanged"]:
        assert line in out
    authors = [line.split()[:2] for line in out.partition("Who decided what:\n")[2].splitlines()[:3]]
    assert authors == [["redact_secrets", "changed"], ["protect_env", "blocked"], ["ask_the_user", "asked"]]
    assert out.endswith("old.log is gone\n")


def test_the_demo_obeys_a_refusal_at_a_terminal():
    code, out, _ = at_a_terminal(["demo"], "n\n")
    assert code == 0 and out.endswith("old.log is still there\n")


def test_run_answers_from_a_file_through_the_users_hooks(hookbus):
    with FakeAPI([READ, "It is in a city."]) as api:
        code, out, err = hookbus(*run(api, "Where?", "--hooks", "policy.py:hooks", "--model", "mine"))
    assert (code, out) == (0, "It is in a city.\n")
    assert (last_result(api), api.requests[0]["model"]) == ("The meeting is in [city].", "mine")
    assert "scrub  changed the result of read_file" in err and "Lisbon" not in err


def test_the_reply_is_shown_before_it_ends_and_ctrl_c_stops_it():
    with FakeAPI([Reply("Early words. " * 20, fault="stall")]) as api:
        with spawn(*run(api, "Go"), stderr=subprocess.PIPE) as process:
            assert process.stdout.read(12) == "Early words."
            process.send_signal(signal.SIGINT)
            _, err = process.communicate()
        assert (process.returncode, err.strip()) == (130, "hookbus: interrupted.")


def test_a_write_and_a_deletion_each_wait_for_their_own_answer(notes):
    with FakeAPI([WRITE, DELETE, "Done."]) as api:
        code, out, shown = at_a_terminal(run(api, "Go"), "y\n", "\n")
    assert (code, out, last_result(api)) == (0, "Done.\n", "The reviewer refused this call. Do not try it again.")
    assert notes.read_text() == "line one\nline two\n"
    assert "| line one\r\n      | line two" in shown


def test_a_hooks_own_question_is_asked_again_until_the_answer_fits():
    with FakeAPI([READ, "Done."]) as api:
        code, _, shown = at_a_terminal(run(api, "Go", "--hooks", "policy.py:count"), "many\n", '"2"\n', "2\n")
    assert (code, last_result(api)) == (0, "Got 3.")
    assert "Just asking" in shown


def test_a_question_shows_the_prompt_the_result_or_the_answer_that_it_holds(hookbus, notes):
    notes.write_text("In Lisbon.\u200b")
    with FakeAPI([READ, "It is\nin a city."]) as api:
        code, out, shown = at_a_terminal(run(api, "Where?", "--hooks", "policy.py:review"), "y\n", "y\n", "y\n")
        assert "(the prompt): Unattended" in hookbus(*run(api, "Unattended", "--hooks", "policy.py:review"))[2]
    prompt, result, answer, _ = shown.split(" [y/N] ")
    assert "(the prompt): Where?" in prompt and prompt.endswith("Allow the prompt?")
    assert "(the result): In Lisbon.\\u200b" in result
    assert result.endswith("Allow the result of read_file(path='notes.txt')?")
    assert answer.endswith("(the answer):\r\n      | It is\r\n      | in a city.\r\nAllow the answer?")
    assert (code, out) == (0, "It is\nin a city.\n")


def test_a_typed_question_is_refused_by_no_answer():
    with FakeAPI([READ, "Done."]) as api:
        code, _, _ = at_a_terminal(run(api, "Go", "--hooks", "policy.py:count"), "\n")
    assert code == 0 and "Lisbon" not in last_result(api) and "Got" not in last_result(api)


@pytest.mark.parametrize(("answer", "expected"), [("\x04", 3), (signal.SIGINT, 130)])
def test_leaving_at_a_question_approves_nothing(notes, answer, expected):
    with FakeAPI([DELETE]) as api:
        code, _, shown = at_a_terminal(run(api, "Go"), answer)
    assert (code, notes.exists()) == (expected, True)
    assert "Traceback" not in shown


def test_with_no_terminal_nothing_is_approved_even_by_a_pipe_of_yeses(notes):
    with FakeAPI([DELETE]) as api, spawn(*run(api, "Go"), stdin=subprocess.PIPE, stderr=subprocess.PIPE) as process:
        _, err = process.communicate("y\ny\n")
    assert (process.returncode, notes.exists()) == (3, True)
    assert "waits for an answer" in err


def test_text_from_the_model_or_a_file_cannot_drive_the_terminal(hookbus, notes):
    nasty = "a\x1b[2J\x9b\rb\u202e\x07"
    notes.write_text(nasty)
    write = tool_use("write_file", path=f"x\nhookbus: {nasty}", content=nasty)
    with FakeAPI([READ, Reply(tool_use(nasty)), Reply(nasty, write, chunk=1)]) as api:
        _, out, err = hookbus(*run(api, "Go"))
    assert out == "a\\x1b[2J\\x9b\\rb\\u202e\\x07\n"
    assert err.replace("\n", "").isprintable() and "\nhookbus: a" not in err and "write_file" in err


@pytest.mark.parametrize(
    ("script", "hooks", "message"),
    [
        ([HttpError(401, "invalid x-api-key")], "hooks", "hookbus: invalid x-api-key (AuthenticationError)"),
        ([Reply("And", stop_reason="max_tokens")], "hooks", "hookbus: The run ended early: max_tokens"),
        ([READ], "halt", "hookbus: The run ended early: Not today. [stopped]"),
    ],
)
def test_a_run_that_does_not_finish_exits_with_1_and_says_why(hookbus, script, hooks, message):
    with FakeAPI(script) as api:
        code, _, err = hookbus(*run(api, "Go", "--hooks", f"policy.py:{hooks}"))
    assert (code, err.splitlines()[-1]) == (1, message)


def test_a_retry_and_a_broken_hook_are_told_without_what_the_hook_held():
    with FakeAPI([HttpError(529, headers={"retry-after": 0}), READ, "Done."]) as api:
        _, err = spawn(*run(api, "Go", "--hooks", "policy.py:broken"), stderr=subprocess.PIPE).communicate()
    assert "[overloaded]; trying again" in err and "KeyError" in err and "policy.py:9" in err
    assert "Lisbon" not in err


def test_a_reader_that_leaves_causes_no_complaint():
    with spawn("demo", stderr=subprocess.PIPE) as process:
        process.stdout.close()
        assert process.stderr.read() == ""


def test_a_missing_key_is_one_line(hookbus, monkeypatch, tmp_path):
    monkeypatch.delenv("ANTHROPIC_API_KEY")
    for name in ("HOME", "XDG_CONFIG_HOME"):
        monkeypatch.setenv(name, str(tmp_path))
    with FakeAPI() as api:
        assert hookbus(*run(api, "Go")) == (1, "", "hookbus: No API key was found. Set ANTHROPIC_API_KEY.\n")


@pytest.mark.parametrize(
    ("args", "message"),
    [
        ([], "Give a prompt"),
        ([" "], "Give a prompt"),
        (["Go", "--workspace", "nowhere"], "'nowhere' is not a folder"),
        (["Go", "--base-url", "localhost"], "starts with http"),
        (["Go", "--hook", "policy.py:hooks"], "--hooks"),
        (["Go", "--session", "s"], "needs the --store"),
        (["Go", "--hooks", "policy.py"], "not FILE.py:NAME"),
        (["Go", "--hooks", "missing.py:hooks"], "no file missing.py"),
        (["Go", "--hooks", "policy.py:hook"], "Did you mean hooks?"),
        (["Go", "--hooks", "policy.py:number"], "int"),
        (["Go", "--hooks", "json.py:hooks"], "json.py, line 2: ZeroDivisionError"),
        (["Go", "--hooks", "typo.py:hooks"], "SyntaxError"),
    ],
)
def test_a_wrong_command_is_one_line_and_exit_2(hookbus, args, message):
    Path("json.py").write_text("import json\njson.dumps(1 / 0)")
    Path("typo.py").write_text("def")
    with FakeAPI() as api:
        code, out, err = hookbus(*run(api, *args))
    assert (code, out, err.count("\n"), api.requests) == (2, "", 1, [])
    assert message in err


SAVED = ("--store", "runs.db", "--session", "s")


def test_a_saved_session_continues_with_its_history_in_its_own_folder_only(hookbus):
    with FakeAPI(["One.", "Two."]) as api:
        assert [hookbus(*run(api, prompt, *SAVED))[1] for prompt in ("First", "Second")] == ["One.\n", "Two.\n"]
        assert "nothing left to do" in hookbus(*run(api, *SAVED))[2]
        assert "That session works in" in hookbus(*run(api, "Third", *SAVED, "--workspace", "."))[2]
        assert "no session 'other'" in hookbus(*run(api, *SAVED, "--session", "other"))[2]
    assert [len(body["messages"]) for body in api.requests] == [1, 3]


def test_a_run_paused_with_no_terminal_is_answered_later_and_only_under_the_same_hooks(hookbus, notes):
    with FakeAPI([DELETE, "Deleted."]) as api:
        code, _, err = hookbus(*run(api, "Go", *SAVED, "--hooks", "policy.py:hooks"))
        assert (code, notes.exists()) == (3, True) and "--session s" in err
        code, _, err = hookbus(*run(api, *SAVED))
        assert code == 2 and "scrub" in err
        code, _, err = hookbus(*run(api, "More", *SAVED, "--hooks", "policy.py:hooks"))
        assert code == 3 and "was not sent" in err
        code, out, _ = at_a_terminal(run(api, *SAVED, "--hooks", "policy.py:hooks"), "yes\n")
    assert (code, out, notes.exists()) == (0, "Deleted.\n", False)


CRASH = """
import asyncio, os
from actors import Agent, tool
from actors.stores import SQLiteStore
from actors.testing import ScriptedModel, call

@tool
def delete_file(path: str) -> None:
    "Delete."
    os._exit(9)

async def main():
    model = ScriptedModel([call("delete_file", path="notes.txt")])
    async with Agent(model, tools=[delete_file], store=SQLiteStore("runs.db", lease_time=0.2), session="s") as agent:
        await agent.invoke("Go")

asyncio.run(main())
"""


def test_a_crashed_run_continues_and_does_not_repeat_the_lost_call(hookbus, notes):
    assert subprocess.run([sys.executable, "-c", CRASH]).returncode == 9
    time.sleep(0.3)  # The dead process's lease lapses.
    with FakeAPI(["Recovered."]) as api:
        code, out, err = hookbus(*run(api, *SAVED))
    assert (code, out, notes.exists()) == (0, "Recovered.\n", True)
    assert "unknown:" in err


def test_a_wrong_store_is_one_line_and_creates_nothing(hookbus):
    with FakeAPI() as api:
        for args in (SAVED, ("Go", "--store", "policy.py"), ("Go", "--store", "no/such.db")):
            code, _, err = hookbus(*run(api, *args))
            assert (code, err.count("\n")) == (2, 1)
    assert sorted(os.listdir()) == ["policy.py", "work"] and Path("policy.py").read_text() == POLICY


def test_the_demo_saves_a_session(hookbus):
    code, out, _ = hookbus("demo", "--store", "runs.db")
    assert code == 0 and "Saved as session" in out
    assert b"sk-demo" not in b"".join(path.read_bytes() for path in Path().glob("runs.db*")) != b""


@pytest.mark.parametrize("before", [(), ("demo",), ("sessions", "runs.db"), ("run", "Go", "--workspace", "work")])
def test_a_url_in_the_wrong_place_is_refused_without_its_password(capsys, before):
    assert main([*before, "postgresql://ada:hunter2@127.0.0.1/agents"]) == 2
    err = capsys.readouterr().err
    assert "<URL>" in err and "hunter2" not in err


def test_always_holds_for_that_tool_for_the_rest_of_the_session(hookbus, notes):
    with FakeAPI([WRITE, WRITE, DELETE, "Done.", WRITE, "Again."]) as api:
        code, _, shown = at_a_terminal(run(api, "Go", *SAVED), "always\n", "n\n")
        assert (code, shown.count("[y/N]"), notes.exists()) == (0, 2, True)
        notes.unlink()
        assert (hookbus(*run(api, "More", *SAVED))[0], notes.exists()) == (0, True)


def test_the_words_of_a_refusal_reach_the_model(notes):
    with FakeAPI([DELETE, "Kept."]) as api:
        at_a_terminal(run(api, "Go"), "no, move it to the archive\n")
    assert "move it to the archive" in str(api.requests[-1]["messages"][-1]) and notes.exists()


def test_a_tools_progress_is_shown(hookbus):
    Path("slow.py").write_text(SLOW)
    with FakeAPI([READ, "Done."]) as api:
        _, _, err = hookbus(*run(api, "Go", "--hooks", "slow.py:consult"))
    assert "  scan: half way\\x1b[2J\n" in err


SLOW = """
from actors import Agent, ToolContext, tool
from actors.testing import ScriptedModel
from hookbus import BeforeToolCallEvent

@tool
async def scan(context: ToolContext) -> str:
    "Scan."
    context.progress("half way\\x1b[2J")
    return "clean"

async def consult(event: BeforeToolCallEvent) -> None:
    await Agent(ScriptedModel([]), tools=[scan]).call_tool("scan")
"""


@pytest.mark.parametrize(
    ("file", "rule"),
    [
        (".claude/settings.json", "Read(/work/notes.txt)"),
        ("work/.claude/settings.json", "Read(/notes.txt)"),
        ("elsewhere/.claude/settings.json", "Read(./notes.txt)"),
    ],
)
def test_settings_protect_the_workspace(hookbus, file, rule):
    Path(file).parent.mkdir(parents=True)
    Path(file).write_text(json.dumps({"permissions": {"deny": [rule, "WebFetch"]}}))
    with FakeAPI([READ, "I cannot."]) as api:
        code, _, _ = hookbus(*run(api, "Go", "--settings", file))
    assert (code, last_result(api)) == (0, f"The rule {rule} denies this call.")


def test_a_setting_that_is_not_enforced_is_refused_unless_it_is_ignored(hookbus):
    Path("settings.json").write_text(json.dumps({"sandbox": {"enabled": True}}))
    with FakeAPI(["Hi."]) as api:
        code, _, err = hookbus(*run(api, "Go", "--settings", "settings.json"))
        assert (code, api.requests) == (2, []) and "--ignore for each of ['sandbox']" in err
        assert hookbus(*run(api, "Go", "--settings", "settings.json", "--ignore", "sandbox"))[:2] == (0, "Hi.\n")


def test_a_guard_for_a_misspelt_tool_is_a_wrong_command(hookbus):
    Path("typo.py").write_text("from actors.policies import Approval\nhooks = Approval('read_files')")
    with FakeAPI() as api:
        code, _, err = hookbus(*run(api, "Go", "--hooks", "typo.py:hooks"))
    assert (code, api.requests) == (2, []) and "'read_file'" in err


@pytest.mark.parametrize(("file", "message"), [("missing.json", "missing.json"), ("policy.py", "this is not JSON")])
def test_a_wrong_settings_file_is_one_line_and_exit_2(hookbus, file, message):
    with FakeAPI() as api:
        code, _, err = hookbus(*run(api, "Go", "--settings", file))
    assert (code, err.count("\n"), message in err) == (2, 1, True)
