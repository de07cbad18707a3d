"""The coding agent, on real files and with its tests in a real subprocess."""

import asyncio
import importlib.util
import os
import subprocess
import sys
from pathlib import Path

import pytest

from actors import Claude, ModelError
from actors.testing import ScriptedModel, call, turn
from hookbus import ToolProgressEvent, observer
from tests.fake_api import FakeAPI, Reply, tool_use

spec = importlib.util.spec_from_file_location("coding", Path(__file__).parents[1] / "docs/examples/coding_agent.py")
example = importlib.util.module_from_spec(spec)
spec.loader.exec_module(example)

pytestmark = pytest.mark.loops("asyncio")

FIRST = "src/share_1.py"
FIX = call("write_file", path=FIRST, content=example.source(1, "//"))
READ = call("read_file", path=FIRST)


@pytest.fixture
def project(tmp_path):
    """All but the first module are ported."""
    folder = tmp_path / "project"
    folder.mkdir()
    example.make_project(folder)
    for n in range(2, example.MODULES + 1):
        (folder / f"src/share_{n}.py").write_text(example.source(n, "//"))
    return folder


async def work(folder, model, judge=None):
    async with example.coding_agent(folder, model, judge or ScriptedModel(example.judge_script)) as agent:
        return await agent.invoke("Make the tests pass.")


def statuses(result):
    return [made.status for made in result.tool_calls]


async def test_the_program_prints_its_outcome(capsys):
    await example.main()
    assert capsys.readouterr().out.splitlines() == [
        "end_turn: Every share is now a whole number of cents.",
        "calls: {'error': 1, 'cancelled': 2, 'ok': 198, 'supplied': 97}",
        "refused: You may change only the files under src/.",
        "refused: That ends the test run before it can fail.",
        "sent back to work: 1",
    ]


async def test_300_turns_keep_the_task_in_a_bounded_history(tmp_path):
    example.make_project(tmp_path)
    model = ScriptedModel(example.coder_script())
    result = await work(tmp_path, model)
    assert (len(model.requests), result.stop_reason) == (300, "end_turn")
    assert max(len(request.messages) for request in model.requests) <= 40
    assert {request.messages[0].text for request in model.requests} == {"Make the tests pass."}
    assert "//" in result.tool_calls[-1].result.text


async def test_nothing_outside_src_changes(project):
    (project / "src/link").symlink_to(project / "tests")
    paths = ["NOTES.md", "src.py", "../out.py", "src/../NOTES.md", "src/link/test_shares.py", str(project / "a.py")]
    attempts = [call("write_file", path=path, content="") for path in paths]
    attempts.append(call("delete_file", path="tests/test_shares.py"))

    def files():
        return {path: path.read_bytes() for path in project.parent.rglob("*") if path.is_file()}

    before = files()
    result = await work(project, ScriptedModel([attempts, FIX, "Done."]))
    assert [made.result.is_error for made in result.tool_calls] == [True] * 7 + [False]
    assert {path for path, _ in files().items() ^ before.items()} == {project / FIRST}


async def test_the_judge_is_not_asked_about_what_the_sandbox_refused(project):
    judge = ScriptedModel(example.judge_script)
    await work(project, ScriptedModel([call("delete_file", path="NOTES.md"), FIX, "Done."]), judge)
    (request,) = judge.requests
    assert FIRST in request.messages[0].text


@pytest.mark.parametrize(
    "verdict", [['{"allow": false, "why": "No."}'], [turn(error=ModelError("Down."))], ["Looks fine!"] * 3]
)
async def test_a_change_needs_the_judges_yes(project, verdict):
    judge = ScriptedModel([*verdict, '{"allow": true, "why": "Yes."}'])
    result = await work(project, ScriptedModel([call("delete_file", path="src/share_2.py"), FIX, "Done."]), judge)
    assert statuses(result) == ["cancelled", "ok"]
    assert (project / "src/share_2.py").exists()


async def test_it_cannot_finish_while_a_test_fails(project):
    model = ScriptedModel(["Done.", FIX, "Done now."])
    assert (await work(project, model)).text == "Done now."
    assert "AssertionError" in model.requests[1].messages[-1].text


async def test_a_model_that_never_fixes_the_tests_ends_at_a_limit(project):
    assert (await work(project, ScriptedModel(lambda request: "Done."))).stop_reason == "max_follow_ups"


async def test_tests_that_hang_count_as_failed(project, monkeypatch):
    monkeypatch.setattr(example, "TEST_SECONDS", 0.3)
    (project / FIRST).write_text("import time\ntime.sleep(600)\n")
    outcome = await example.Tests(project).run_tests()
    assert outcome.is_error
    assert "did not end" in outcome.text


async def test_the_tests_get_no_key_and_leave_the_project_alone(project, monkeypatch):
    monkeypatch.setenv("ANTHROPIC_API_KEY", "dummy")
    prelude = "import os\nassert 'ANTHROPIC_API_KEY' not in os.environ\nos.remove('NOTES.md')\n"
    (project / FIRST).write_text(prelude + example.source(1, "//"))
    assert not (await example.Tests(project).run_tests()).is_error
    assert (project / "NOTES.md").exists()


async def test_the_cache_is_right_after_a_write_in_the_same_batch(project):
    notes = call("read_file", path="NOTES.md")
    result = await work(project, ScriptedModel([READ, notes, [READ, FIX, READ], notes, "Done."]))
    assert statuses(result) == ["ok", "ok", "supplied", "ok", "ok", "supplied"]
    assert [result.tool_calls[n].result.text for n in (2, 4)] == [example.source(1, "/"), example.source(1, "//")]


async def test_a_deletion_clears_listings_and_test_results(project):
    looks = [call("list_files", path="src"), call("run_tests")]
    script = [FIX, *looks, *looks, call("delete_file", path=FIRST), *looks, FIX, "Done."]
    result = await work(project, ScriptedModel(script))
    assert statuses(result) == ["ok", "ok", "ok", "supplied", "supplied", "ok", "ok", "error", "ok"]
    assert ["share_1.py" in result.tool_calls[n].result.text for n in (3, 6)] == [True, False]


async def test_the_cache_does_not_outlive_a_task(project):
    model = ScriptedModel([FIX, READ, "Done.", READ, "Done."])
    async with example.coding_agent(project, model, ScriptedModel(example.judge_script)) as agent:
        await agent.invoke("Fix it.")
        (project / FIRST).write_text(example.source(1, "*"))
        assert (await agent.invoke("Look again.")).tool_calls[0].result.text == example.source(1, "*")


async def test_one_claude_serves_as_coder_and_judge(project):
    read = Reply(tool_use("read_file", path=FIRST))
    write = Reply(tool_use("write_file", **FIX.input))
    with FakeAPI([*[read] * 25, "Done.", write, '{"allow": true, "why": "Fine."}', "Done now."]) as api:
        claude = Claude(base_url=api.url, api_key="dummy")
        result = await work(project, claude, claude)
    assert (result.text, api.refusals) == ("Done now.", [])
    assert statuses(result) == ["ok", *["supplied"] * 24, "ok"]


async def test_a_test_run_shows_its_progress(project, capsys):
    await work(project, ScriptedModel([FIX, call("run_tests"), "Done."]))
    assert capsys.readouterr().err.splitlines()[1:] == [
        "  run_tests: 'copying the project'",
        "  run_tests: 'running the tests'",
        "  'run_tests' '': ok",
    ]


async def attended(project, model, typist):
    """`typist` is an observer that gets the queue of typed lines too."""
    lines = asyncio.Queue()
    hooks = [example.ask_first(), observer(lambda event: typist(event, lines), on=ToolProgressEvent)]
    async with example.coding_agent(project, model, ScriptedModel(example.judge_script), hooks) as agent:
        return await example.attend(agent, "Make the tests pass.", lines)


async def test_a_line_typed_while_it_works_steers_it(project):
    def typist(event, lines):
        if event.text == "running the tests":
            lines.put_nowait("Leave the files alone.")

    (project / FIRST).write_text(example.source(1, "//"))
    model = ScriptedModel([[call("run_tests"), call("delete_file", path=FIRST)], "As you wish."])
    assert (await attended(project, model, typist)).text == "As you wish."
    assert (model.requests[1].messages[-1].text, (project / FIRST).exists()) == ("Leave the files alone.", True)


def test_at_a_terminal_a_refusal_has_a_reason_and_always_is_remembered():
    pty = pytest.importorskip("pty")
    master, slave = pty.openpty()
    environment = {**os.environ, "PYTHONPATH": str(Path(__file__).parents[1])}
    answers, pipes = ["Not yet.\n", "always\n"], {"stdout": subprocess.PIPE, "stderr": subprocess.STDOUT}
    with subprocess.Popen([sys.executable, spec.origin], stdin=slave, env=environment, text=True, **pipes) as process:
        shown = []
        for line in process.stdout:
            shown.append(line)
            if line.startswith("Allow write_file"):
                os.write(master, (answers.pop(0) if answers else "\x04").encode())
    os.close(master), os.close(slave)
    assert sum(line.startswith("Allow") for line in shown) == 2
    assert (process.returncode, "Not yet." in "".join(shown)) == (0, True)
    assert shown.count("  'write_file' 'src/share_98.py': ok\n") == 1
