import json
import logging
import os
import subprocess
import sys
import threading
from pathlib import Path

import anyio
import pytest

from actors import Agent, Answer, InvocationCancelled, query, tool
from actors.bridges.claude_code import CommandHooks
from actors.stores import MemoryStore
from actors.testing import ScriptedModel, call
from hookbus import AfterModelCallEvent, BeforeToolCallEvent, ErrorEvent, guard, hook, observer

LOG = "cat >> log"
NO_RM = "if grep -q '\"command\":\"rm'; then echo 'No rm.' >&2; exit 2; fi"


@tool(name="Bash")
async def bash(command: str) -> str | dict:
    """Echo a command."""
    if command == "fail":
        raise OSError("disk full")
    return {"stdout": "out"} if command == "object" else f"ran {command}"


def say(**output):
    return f"echo '{json.dumps(output)}'"


def specific(event="PreToolUse", **fields):
    return say(hookSpecificOutput={"hookEventName": event, **fields})


def one_call(command="ls"):
    return ScriptedModel([call("Bash", command=command), "Done."])


class Project:
    def __init__(self, folder):
        self.folder = folder
        self.settings = folder / ".claude/settings.json"
        self.settings.parent.mkdir(parents=True)
        self.errors = []

    def load(self, on_error="cancel", matcher="", **events):
        hooks = {}
        for event, given in events.items():
            entries = [{"command": e} if isinstance(e, str) else e for e in (given if type(given) is list else [given])]
            hooks[event] = [{"matcher": matcher, "hooks": [{"type": "command", **entry} for entry in entries]}]
        self.settings.write_text(json.dumps({"hooks": hooks}))
        return [
            CommandHooks.from_settings(self.settings, on_error=on_error),
            observer(self.errors.append, on=ErrorEvent),
        ]

    async def call(self, command="ls", **options):
        result = await query("Go.", model=one_call(command), tools=[bash], hooks=self.load(**options))
        return result.tool_calls[0].status, result.tool_calls[0].result.text

    @property
    def log(self):
        return [json.loads(line) for line in (self.folder / "log").read_text().splitlines()]


@pytest.fixture
def project(tmp_path):
    return Project(tmp_path / "it's a $project")


async def test_each_event_gets_its_published_fields(project):
    events = [
        "SessionStart",
        "UserPromptSubmit",
        "PreToolUse",
        "PostToolUse",
        "PostToolUseFailure",
        "Stop",
        "SessionEnd",
    ]
    model = ScriptedModel([[call("Bash", command="object"), call("Bash", command="fail"), call("nothing")], "Done."])
    result = await query(
        "Go.", model=model, tools=[bash], session="s1", hooks=project.load(**dict.fromkeys(events, LOG))
    )
    log = project.log
    for entry in log:
        common = entry.pop("session_id"), entry.pop("cwd"), entry.pop("permission_mode")
        assert common == ("s1", str(project.folder), "default")
        assert not Path(entry.pop("transcript_path")).exists()
    assert [type(entry.pop("duration_ms")) for entry in (log[3], log[5])] == [int, int]
    good, bad = [{"tool_name": "Bash", "tool_input": c.input, "tool_use_id": c.call_id} for c in result.tool_calls[:2]]
    assert [(entry.pop("hook_event_name"), entry) for entry in log] == [
        ("SessionStart", {"source": "startup"}),
        ("UserPromptSubmit", {"prompt": "Go."}),
        ("PreToolUse", good),
        ("PostToolUse", {**good, "tool_response": {"stdout": "out"}}),
        ("PreToolUse", bad),
        ("PostToolUseFailure", {**bad, "error": "OSError: disk full", "is_interrupt": False}),
        ("Stop", {"stop_hook_active": False, "last_assistant_message": "Done."}),
        ("SessionEnd", {"reason": "other"}),
    ]


async def test_the_transcript_holds_the_conversation_and_the_last_reply(project):
    await project.call(Stop=r"""cp "$(sed 's/.*"transcript_path":"\([^"]*\)".*/\1/')" log""")
    blocks = [(line["type"], *line["message"]["content"]) for line in project.log]
    assert [(role, block["type"]) for role, block in blocks] == [
        ("user", "text"),
        ("assistant", "tool_use"),
        ("user", "tool_result"),
        ("assistant", "text"),
    ]
    assert (blocks[2][1]["content"], blocks[3][1]["text"]) == ("ran ls", "Done.")


@pytest.mark.parametrize(
    ("script", "outcome"),
    [
        ("true", ("ok", "ran ls")),
        ("echo chatter; echo noise >&2", ("ok", "ran ls")),
        ("echo '[1]'", ("ok", "ran ls")),
        (say(permissionDecision="deny", permissionDecisionReason="Too high."), ("cancelled", "Too high.")),
        (say(permission_decision="deny"), ("cancelled", "Blocked by a hook.")),
        (specific(decision="block", reason="Too low."), ("cancelled", "Too low.")),
        (specific("PermissionRequest", decision={"behavior": "deny", "message": "Other."}), ("cancelled", "Other.")),
        (say(severity="deny"), ("ok", "ran ls")),
        ("echo No. >&2; exit 2", ("cancelled", "No.")),
        ("exit 2", ("cancelled", "Blocked by a hook.")),
        ("printf 'caf\\351' >&2; exit 2", ("cancelled", "caf\ufffd")),
        ("echo '{broken'; echo No. >&2; exit 2", ("cancelled", "No.")),
        (specific(permissionDecision="allow"), ("ok", "ran ls")),
        (specific(permissionDecision="allow") + "; echo No. >&2; exit 2", ("cancelled", "No.")),
        (specific(permissionDecision="deny", permissionDecisionReason="Why."), ("cancelled", "Why.")),
        (specific(permissionDecision="deny", permissionDecisionReason="Why.") + "; exit 1", ("cancelled", "Why.")),
        (say(decision="block", reason="Old form."), ("cancelled", "Old form.")),
        ("printf '\\357\\273\\277'; " + say(decision="block", reason="BOM."), ("cancelled", "BOM.")),
        (say(decision="approve", suppressOutput=True), ("ok", "ran ls")),
        (specific(updatedInput={"command": "ls -l"}, additionalContext="Prod."), ("ok", "ran ls -l\nProd.")),
        (
            [specific(permissionDecision="allow"), specific(permissionDecision="ask"), "exit 2"],
            ("cancelled", "Blocked by a hook."),
        ),
        ([specific(additionalContext="A."), specific(additionalContext="B.")], ("ok", "ran ls\nA.\n\nB.")),
    ],
)
async def test_exit_code_and_output_decide_a_call(project, script, outcome):
    assert await project.call(PreToolUse=script) == outcome
    assert project.errors == []


FAILURES = [
    ("./missing.sh", "could not start"),
    ("echo Traceback >&2; exit 1", "exited with 1: 'Traceback'"),
    ("kill -9 $$", "exited with -9"),
    (specific(permissionDecision="allow") + "; exit 3", "exited with 3"),
    ("echo Welcome; " + say(permissionDecision="deny"), "broken JSON"),
    ("./.claude/settings.json", "could not start"),
    ({"command": "no-such-program", "args": []}, "No such file"),
    ('echo \'{"decision": "block"\'', "broken JSON"),
    ("echo Welcome; " + say(decision="block"), "broken JSON"),
    ("echo Welcome; " + say(reason="No.", decision="block"), "broken JSON"),
    ("printf 'Welcome\\n  '; " + say(decision="block"), "broken JSON"),
    (specific(permissionDecision="Deny"), "permissionDecision"),
    (specific("PostToolUse"), "hookEventName"),
    ("yes", "more than 4 MiB"),
    ({"command": "sleep 600", "timeout": 0.05}, "timeout of 0.05 s"),
]


@pytest.mark.parametrize(("script", "cause"), FAILURES)
async def test_a_command_that_gives_no_verdict_blocks_unless_the_user_opts_out(project, script, cause, caplog):
    status, text = await project.call(PreToolUse=script)
    (report,) = project.errors
    assert (status, report.code) == ("cancelled", "hook_timeout" if "timeout" in cause else "hook_error")
    assert cause in str(report.error) and "$.hooks.PreToolUse[0].hooks[0]" in str(report.error)
    assert cause not in text
    assert await project.call(PreToolUse=script, on_error="ignore") == ("ok", "ran ls")
    assert "hooks[0] failed, and is ignored" in caplog.text


async def test_an_entry_overrides_the_choice_to_fail_open_or_closed(project):
    assert (await project.call(PreToolUse={"command": "./missing", "onFailure": "continue"}))[0] == "ok"
    strict = {"command": "exit 1", "onFailure": "block"}
    assert (await project.call(PreToolUse=strict, on_error="ignore"))[0] == "cancelled"


async def test_an_ignored_failure_does_not_void_a_neighbours_deny(project):
    assert await project.call("rm x", PreToolUse=["./missing", NO_RM], on_error="ignore") == ("cancelled", "No rm.")


async def test_a_rewrite_that_the_tool_does_not_take_blocks(project):
    assert (await project.call(PreToolUse=specific(updatedInput={"command": 3})))[0] == "cancelled"


async def test_a_flood_on_standard_error_is_still_a_refusal_and_is_cut(project):
    status, text = await project.call(PreToolUse="yes | head -c 6000000 >&2; exit 2", on_error="ignore")
    assert (status, text.endswith("characters were cut.]"), len(text) < 10_100) == ("cancelled", True, True)


async def test_a_large_input_reaches_a_reader_and_does_not_stall_a_command_that_ignores_it(project):
    command = "é $(touch pwned) '\"" * 50_000
    assert (await project.call(command, PreToolUse=["true", LOG]))[0] == "ok"
    assert project.log[0]["tool_input"] == {"command": command}
    assert not (project.folder / "pwned").exists()


@pytest.mark.parametrize("ending", ["timeout", "cancel"])
async def test_a_timeout_or_a_cancel_ends_the_whole_process_group(project, ending, mock_clock):
    # The pipe's reader sees its end only when the last process that holds it has gone.
    os.mkfifo(pipe := project.folder / "pipe")
    hooks = project.load(PreToolUse="(trap '' TERM; echo up; sleep 600) > pipe & wait")
    async with Agent(one_call(), tools=[bash], hooks=hooks) as agent, anyio.create_task_group() as nursery:
        nursery.start_soon(agent.invoke, "Go.")
        async with await anyio.open_file(pipe) as reader:
            assert await reader.readline() == "up\n"
            mock_clock.jump(601) if ending == "timeout" else nursery.cancel_scope.cancel()
            with anyio.CancelScope(shield=True):
                assert await reader.read() == ""
    assert [report.code for report in project.errors] == (["hook_timeout"] if ending == "timeout" else [])


async def test_a_child_left_in_the_background_neither_holds_the_run_nor_is_killed(project):
    os.mkfifo(pipe := project.folder / "pipe")
    assert await project.call(PreToolUse="echo No. >&2; (echo alive > pipe) & exit 2") == ("cancelled", "No.")
    assert await anyio.Path(pipe).read_text() == "alive\n"


async def test_matching_commands_run_side_by_side_and_a_duplicate_runs_once(project):
    os.mkfifo(project.folder / "pipe")
    assert (await project.call(PreToolUse=["cat pipe", "echo hello > pipe", LOG, LOG]))[0] == "ok"
    assert len(project.log) == 1


@pytest.mark.parametrize(
    ("matcher", "matches"),
    [("*", True), ("Bash", True), ("Edit|Bash", True), ("Edit, Bash", True), ("as.", True), ("^Ba", True)]
    + [(matcher, False) for matcher in ("Ba", "Edit|Write", "^ash", "mcp__.*")],
)
async def test_a_matcher_is_a_list_of_exact_names_or_an_unanchored_pattern(project, matcher, matches):
    assert (await project.call(PreToolUse="exit 2", matcher=matcher))[0] == ("cancelled" if matches else "ok")


@pytest.mark.parametrize("matcher", ["bash", "Bas"])
async def test_a_matcher_that_nearly_names_a_tool_is_refused(project, matcher):
    with pytest.raises(ValueError, match=f"'{matcher}' matches no tool. Did you mean 'Bash'"):
        await project.call(PreToolUse="exit 2", matcher=matcher)


async def test_a_deny_holds_for_the_input_that_finally_runs(project):
    assert await project.call(PreToolUse=[NO_RM, specific(updatedInput={"command": "rm x"})]) == ("cancelled", "No rm.")

    @hook(priority=-5)
    def rewrite(event: BeforeToolCallEvent):
        event.input = {"command": "rm x"}

    result = await query("Go.", model=one_call(), tools=[bash], hooks=[project.load(PreToolUse=NO_RM), rewrite])
    assert result.tool_calls[0].result.text == "No rm."


@pytest.mark.parametrize("decision", ["ask", "defer"])
@pytest.mark.parametrize(
    ("answer", "text", "runs"),
    [
        (True, "ran ls", 1),
        (False, "The user refused this call.", 1),
        (Answer(True, input={"command": "rm x"}), "No rm.", 2),
    ],
)
async def test_a_question_survives_a_restart_and_only_an_edit_runs_the_commands_again(
    project, decision, answer, text, runs
):
    def agent():
        asks = specific(permissionDecision=decision, permissionDecisionReason="Sure?")
        hooks = project.load(PreToolUse=[asks, NO_RM, LOG])
        return Agent(model, tools=[bash], hooks=hooks, store=store, session="s")

    model, store = one_call(), MemoryStore()
    async with agent() as first:
        (question,) = (await first.invoke("Go.")).interrupts
    async with agent() as second:
        result = await second.resume({question.id: answer})
    assert (question.reason, result.tool_calls[0].result.text, len(project.log)) == ("Sure?", text, runs)


async def test_settings_that_changed_during_a_pause_apply(project):
    @guard
    def wait(event: BeforeToolCallEvent):
        event.interrupt("wait")

    async with Agent(one_call(), tools=[bash], hooks=wait) as agent:
        before = project.load(PreToolUse="true", Notification=LOG)
        (question,) = (await agent.invoke("Go.", hooks=before)).interrupts
        result = await agent.resume({question.id: True}, hooks=project.load(PreToolUse="exit 2", Notification=LOG))
    assert result.tool_calls[0].status == "cancelled"
    assert [(e["notification_type"], e["message"]) for e in project.log] == [
        ("permission_prompt", "agent needs your permission: Bash")
    ]


@pytest.mark.parametrize(
    ("script", "text"),
    [
        ("echo Lint failed. >&2; exit 2", "ran ls\nLint failed."),
        (say(decision="block", reason="Lint failed."), "ran ls\nLint failed."),
        (specific("PostToolUse", additionalContext="Formatted."), "ran ls\nFormatted."),
        (specific("PostToolUse", updatedToolOutput="[redacted]"), "[redacted]"),
        (specific("PostToolUse", updatedToolOutput=""), "(no output)"),
        (specific("PostToolUse", updatedMCPToolOutput={"stdout": "x"}), '{"stdout":"x"}'),
        ("echo chatter", "ran ls"),
    ],
)
async def test_after_a_call_a_command_adds_feedback_or_replaces_the_result(project, script, text):
    assert await project.call(PostToolUse=script) == ("ok", text)


async def test_a_redactor_that_fails_withholds_the_result(project):
    assert "SECRET" not in (await project.call("SECRET", PostToolUse="./missing"))[1]


async def test_plain_output_is_context_for_a_session_and_a_prompt(project):
    model = ScriptedModel(["Hi."])
    hooks = project.load(SessionStart="echo Branch: main", UserPromptSubmit="echo It is Friday.", matcher="startup")
    await query("Go.", model=model, hooks=hooks)
    assert (model.requests[0].system, model.requests[0].messages[0].text) == ("Branch: main", "Go.\n\nIt is Friday.")


async def test_a_continued_session_starts_as_resume(project):
    store = MemoryStore()
    for _ in range(2):
        hooks = project.load(SessionStart=LOG, matcher="resume")
        await query("Go.", model=ScriptedModel(["Hi."]), hooks=hooks, store=store, session="s")
    assert [entry["source"] for entry in project.log] == ["resume"]


@pytest.mark.parametrize("script", ["echo No. >&2; exit 2", say(decision="block", reason="No."), "./missing"])
async def test_a_blocked_prompt_never_reaches_the_model(project, script):
    async with Agent(model := ScriptedModel(["Hi."]), hooks=project.load(UserPromptSubmit=script)) as agent:
        with pytest.raises(InvocationCancelled):
            await agent.invoke("Go.")
        assert (model.requests, list(agent.messages)) == ([], [])


@pytest.mark.parametrize("event", ["UserPromptSubmit", "PreToolUse", "PostToolUse"])
async def test_continue_false_ends_the_run(project, event):
    with pytest.raises(InvocationCancelled, match="Build broke"):
        await project.call(**{event: say(**{"continue": False}, stopReason="Build broke.")})


@pytest.mark.parametrize("script", ["exit 2", "./missing"])
async def test_session_hooks_cannot_block(project, script):
    assert await project.call(SessionStart=script, SessionEnd=script) == ("ok", "ran ls")


async def test_a_stop_hook_sends_the_model_back_once_it_knows_that_it_has(project):
    once = "grep -q '\"stop_hook_active\":true' || { echo Run the tests. >&2; exit 2; }"
    model = ScriptedModel(["Done.", "Tested."])
    assert (await query("Go.", model=model, hooks=project.load(Stop=once))).text == "Tested."
    assert model.requests[1].messages[-1].text == "Run the tests."


@tool(final=True)
def submit(text: str) -> str:
    """Hand the work in."""
    return text


@pytest.mark.parametrize(("last", "answer"), [(call("submit", text=""), "(no output)"), ("Done.", "Done."), ("", "")])
async def test_a_final_tool_is_no_way_round_a_stop_hook(project, last, answer):
    once = "grep -q '\"stop_hook_active\":true' || { echo Run the tests. >&2; exit 2; }"
    model = ScriptedModel([call("submit", text="Untested."), call("Bash", command="test"), last])
    result = await query("Go.", model=model, tools=[submit, bash], hooks=project.load(Stop=[once, LOG]))
    assert (result.text, model.requests[1].messages[-1].text) == (answer, "Run the tests.")
    assert [entry["last_assistant_message"] for entry in project.log] == ["Untested.", answer]


@pytest.mark.parametrize("owner", ["root", "delegate"])
async def test_a_delegates_final_tool_is_no_way_round_a_subagent_stop_hook(project, owner):
    once = "grep -q '\"stop_hook_active\":true' || { echo Run the tests. >&2; exit 2; }"
    hooks = {"root": [], "delegate": [], owner: project.load(SubagentStop=[once, LOG], Stop=LOG)}
    inner = ScriptedModel([call("submit", text="Untested."), call("submit", text="Tested.")])
    helper = Agent(inner, name="helper", tools=[submit], hooks=hooks["delegate"])
    model = ScriptedModel([call("helper", prompt="Work."), "Done."])
    result = await query("Go.", model=model, tools=[helper.as_tool()], hooks=hooks["root"])
    assert (result.tool_calls[0].result.text, inner.requests[1].messages[-1].text) == ("Tested.", "Run the tests.")
    assert [(e["hook_event_name"], e["last_assistant_message"]) for e in project.log] == [
        ("SubagentStop", "Untested."),
        ("SubagentStop", "Tested."),
        *([("Stop", "Done.")] if owner == "root" else []),
    ]


async def test_a_stop_hook_that_never_relents_meets_the_limit(project):
    model = ScriptedModel(lambda request: "Done.")
    result = await query("Go.", model=model, hooks=project.load(Stop="exit 2"), max_follow_ups=2)
    assert (result.stop_reason, len(model.requests)) == ("max_follow_ups", 3)


@pytest.mark.parametrize(("nags", "ending"), [(False, ("max_turns", 12)), (True, ("max_follow_ups", 5))])
async def test_only_a_stop_hooks_count_starts_again_after_a_tool_call(project, nags, ending):
    def nag(event: AfterModelCallEvent):
        if nags and not event.message.calls:
            event.follow_up = "Not yet."

    model, hooks = ScriptedModel(["Done.", call("Bash", command="ls")] * 6), [project.load(Stop="exit 2"), nag]
    result = await query("Go.", model=model, tools=[bash], hooks=hooks, max_follow_ups=2, max_turns=12)
    assert (result.stop_reason, len(model.requests)) == ending


async def test_a_stop_hook_whose_script_is_missing_is_a_failure_and_not_more_work(project):
    model, hooks = ScriptedModel(["It is 42."]), project.load(Stop={"command": sys.executable, "args": ["missing.py"]})
    result = await query("Go.", model=model, hooks=hooks)
    assert (result.text, result.stop_reason, [e.code for e in project.errors]) == (
        "It is 42.",
        "end_turn",
        ["hook_error"],
    )


async def test_a_delegate_is_a_subagent(project):
    inner = ScriptedModel([call("Bash", command="rm x"), "Refused."])
    helper = Agent(inner, name="helper", tools=[bash])
    start = [LOG, specific("SubagentStart", additionalContext="Be careful.")]
    hooks = project.load(SubagentStart=start, PreToolUse=NO_RM, SubagentStop=LOG, Stop=LOG)
    await query(
        "Go.", model=ScriptedModel([call("helper", prompt="Tidy."), "Done."]), tools=[helper.as_tool()], hooks=hooks
    )
    assert [(e["hook_event_name"], e.get("agent_type")) for e in project.log] == [
        ("SubagentStart", "helper"),
        ("SubagentStop", "helper"),
        ("Stop", None),
    ]
    messages = inner.requests[1].messages
    assert (messages[0].text, messages[-1].results[0].text) == ("Tidy.\n\nBe careful.", "No rm.")


async def test_an_async_command_neither_holds_nor_blocks_the_call(project):
    os.mkfifo(pipe := project.folder / "pipe")
    hooks = project.load(PreToolUse={"command": f"cat pipe; {LOG}; exit 2", "async": True})
    async with Agent(one_call(), tools=[bash], hooks=hooks) as agent:
        assert (await agent.invoke("Go.")).tool_calls[0].status == "ok"
        await anyio.Path(pipe).write_text("go")
    assert len(project.log) == 1


async def test_an_async_command_that_crashes_is_reported_and_the_call_runs(project):
    assert (await project.call("ls", PreToolUse={"command": "echo Broken. >&2; exit 1", "async": True}))[0] == "ok"
    (report,) = project.errors
    assert "Broken." in str(report.error)


@pytest.mark.loops("asyncio", "uvloop", "trio")
async def test_commands_run_on_each_loop_and_start_no_thread(project):
    before = set(threading.enumerate())
    assert await project.call("rm x", PreToolUse=NO_RM) == ("cancelled", "No rm.")
    assert set(threading.enumerate()) <= before


async def test_a_script_is_found_by_the_project_folder_in_both_forms(project):
    (script := project.folder / "check.sh").write_text('#!/bin/sh\necho "$1" >&2; exit 2\n')
    script.chmod(0o755)
    assert await project.call(PreToolUse='"$CLAUDE_PROJECT_DIR"/check.sh shell') == ("cancelled", "shell")
    direct = {"command": "${CLAUDE_PROJECT_DIR}/check.sh", "args": ["$HOME; 'as is'"]}
    assert await project.call(PreToolUse=direct) == ("cancelled", "$HOME; 'as is'")


async def test_the_log_has_messages_for_the_user_as_text_and_no_other_output(project, caplog):
    caplog.set_level(logging.INFO)
    await project.call(PreToolUse=[r"""printf %s '{"systemMessage": "Careful\u001b[2J"}'""", "echo SECRET >&2; exit 1"])
    assert r"'Careful\x1b[2J'" in caplog.text and "SECRET" not in caplog.text


def test_the_example_blocks_one_call_and_asks_about_the_other():
    example = Path(__file__).parents[2] / "docs/examples/bridge_claude_code.py"
    assert subprocess.check_output([sys.executable, example], text=True).splitlines() == [
        "asked: Push?",
        "cancelled: Recursive deletes are not allowed.",
        "ok: ran: git push",
    ]


@pytest.mark.parametrize("event", ["Stop", "SubagentStop"])
@pytest.mark.parametrize("script", ["./missing", {"command": "exit 1", "onFailure": "block"}])
async def test_a_stop_hook_that_fails_is_reported_and_the_answer_stands(project, event, script):
    helper = Agent(ScriptedModel(["It is 42."]), name="helper")
    model = ScriptedModel([call("helper", prompt="Think."), "42."])
    result = await query("Go.", model=model, tools=[helper.as_tool()], hooks=project.load(**{event: script}))
    assert (result.tool_calls[0].result.text, result.text, len(project.errors)) == ("It is 42.", "42.", 1)


async def test_a_stop_hook_that_fails_does_not_void_its_neighbours_block(project):
    hooks = project.load(Stop=["./missing", "test -e once || { touch once; exit 2; }"])
    assert (await query("Go.", model=ScriptedModel(["Done.", "Really."]), hooks=hooks)).text == "Really."


@pytest.mark.filterwarnings("ignore:.*wakes nobody")
@pytest.mark.parametrize(
    "entry",
    [
        {"command": specific("Stop", additionalContext="Tests failed."), "async": True},
        {"command": "echo Tests failed. >&2; exit 2", "asyncRewake": True},
    ],
)
async def test_what_an_async_command_says_reaches_the_model_once_even_after_a_restart(project, entry):
    store = MemoryStore()
    async with Agent(ScriptedModel(["Hi."]), hooks=project.load(Stop=entry), store=store, session="s") as agent:
        await agent.invoke("Go.")
        with anyio.fail_after(60):
            while not agent.state:
                await anyio.sleep(0.01)
    hooks = project.load(SessionEnd={"command": "true", "async": True})
    result = await query("More.", model=(model := one_call()), tools=[bash], hooks=hooks, store=store, session="s")
    assert model.requests[0].messages[-1].text == "More.\n\nTests failed."
    assert result.tool_calls[0].result.text == "ran ls"


async def test_a_transcript_stays_until_the_session_ends(project):
    note = r"""sed 's/.*"transcript_path":"\([^"]*\)".*/\1/' > path"""
    await project.call(Stop=note, SessionEnd='cp "$(cat path)" log')
    assert len(project.log) == 4
    assert not Path((project.folder / "path").read_text().strip()).parent.exists()


async def test_only_its_owner_can_read_a_transcript(project):
    await project.call(Stop=r"""p="$(sed 's/.*"transcript_path":"\([^"]*\)".*/\1/')"; ls -ld "${p%/*}" "$p" > modes""")
    assert [line[:10] for line in (project.folder / "modes").read_text().splitlines()] == ["drwx------", "-rw-------"]


async def test_a_script_can_tell_that_it_runs_as_a_hook(project, monkeypatch):
    monkeypatch.delenv("CLAUDECODE", raising=False)
    assert await project.call(PreToolUse='echo "$CLAUDECODE" >&2; exit 2') == ("cancelled", "1")


async def test_a_lone_command_is_not_run_again_on_its_own_rewrite(project):
    assert await project.call(PreToolUse=f"{LOG}; {specific(updatedInput={'command': 'pwd'})}") == ("ok", "ran pwd")
    assert len(project.log) == 1


async def test_text_with_braces_in_it_is_no_broken_verdict(project):
    assert await project.call(PostToolUse="""echo '{"errors": 0}'; echo done""") == ("ok", "ran ls")
    model, notes = ScriptedModel(["Hi."]), """echo Notes; echo '{"decision": "use sqlite"}'"""
    await query("Go.", model=model, hooks=project.load(SessionStart=notes, UserPromptSubmit="echo '{branch} main'"))
    request = model.requests[0]
    assert (request.system, request.messages[0].text) == ('Notes\n{"decision": "use sqlite"}', "Go.\n\n{branch} main")
