import asyncio
import dataclasses
import subprocess
import sys
from pathlib import Path

import anyio
import pytest

from actors import Agent, Answer, InvocationCancelled, query, tool
from actors.bridges.callbacks import Callbacks
from actors.stores import MemoryStore
from actors.testing import ScriptedModel, call
from hookbus import BeforeToolCallEvent, ErrorEvent, guard, maybe, observer


@tool
async def shell(command: str) -> str:
    """Echo a command."""
    if command == "fail":
        raise OSError("disk SECRET")
    return f"ran {command}"


def one_call(command="ls"):
    return ScriptedModel([call("shell", command=command), "Done."])


async def run(hooks, command="ls"):
    return await query("Go.", model=one_call(command), tools=[shell], hooks=hooks)


def no_curl(event):
    if "curl" in event.input["command"]:
        return {"decision": "block", "reason": "No network."}
    return {"decision": "continue"}


@pytest.mark.parametrize("key", ["pre_tool_use", "preToolUse", "PreToolUse"])
async def test_a_block_skips_the_call_and_names_its_author(key):
    result = await run({key: [no_curl]}, "curl x")
    assert [(c.status, c.result.text) for c in result.tool_calls] == [("cancelled", "No network.")]
    assert [(d.subscriber, d.slot, d.code) for d in result.decisions] == [("pre_tool_use:no_curl", "cancel", "blocked")]


@pytest.mark.loops("asyncio", "uvloop", "trio")
async def test_an_unchanged_call_is_judged_once_and_leaves_no_state():
    seen = []
    result = await run({"pre_tool_use": [seen.append, no_curl]})
    assert (len(seen), result.tool_calls[0].result.text, result.invocation_state) == (1, "ran ls", {})


async def test_a_changed_input_is_what_runs_and_context_follows_the_result():
    async def rewrite(event):
        await anyio.lowlevel.checkpoint()
        return {"input": {"command": "ls -l"}, "context": "This is production."}

    assert (await run({"pre_tool_use": rewrite})).tool_calls[0].result.text == "ran ls -l\nThis is production."


async def test_a_block_holds_for_a_later_rewrite():
    result = await run({"pre_tool_use": [no_curl, lambda event: {"input": {"command": "curl x"}}]})
    assert result.tool_calls[0].result.text == "No network."


@pytest.mark.parametrize(
    ("answer", "text"),
    [
        (True, "ran ls -l"),
        (False, "The user refused this call."),
        (Answer(True, input={"command": "pwd"}), "ran pwd"),
        (Answer(True, input={"command": "curl x"}), "No network."),
    ],
)
async def test_a_question_outlives_its_own_rewrite_and_an_edit_is_judged(answer, text):
    def ask(event):
        if event.input["command"] == "ls":
            return {"decision": "ask", "reason": "Long form?", "input": {"command": "ls -l"}}
        return None

    async with Agent(one_call(), tools=[shell], hooks=Callbacks({"pre_tool_use": [no_curl, ask]})) as agent:
        (question,) = (await agent.invoke("Go.")).interrupts
        assert (question.reason, question.input) == ("Long form?", {"command": "ls -l"})
        assert (await agent.resume({question.id: answer})).tool_calls[0].result.text == text


async def test_a_callback_that_changed_its_mind_during_a_pause_blocks():
    @guard
    def wait(event: BeforeToolCallEvent):
        event.interrupt("wait")

    reply = {}
    async with Agent(one_call(), tools=[shell], hooks=[Callbacks({"pre_tool_use": lambda e: reply}), wait]) as agent:
        (question,) = (await agent.invoke("Go.")).interrupts
        reply["decision"] = "block"
        assert (await agent.resume({question.id: True})).tool_calls[0].status == "cancelled"


async def test_two_lambdas_each_get_their_own_answer():
    asking = [lambda event: {"decision": "ask"}, lambda event: {"decision": "ask"}]
    async with Agent(one_call(), tools=[shell], hooks=Callbacks({"pre_tool_use": asking})) as agent:
        first, second = (await agent.invoke("Go.")).interrupts
        assert (await agent.resume({first.id: True, second.id: False})).tool_calls[0].status == "cancelled"


@pytest.mark.parametrize(
    ("returned", "hint"),
    [
        ({"decision": "blok"}, "blok"),
        ({"decison": "block"}, "decison"),
        (False, "Return None"),
        ({"prompt": "x"}, "takes: block, ask, input"),
        ({"input": {"command": 3}}, "command"),
    ],
)
async def test_a_reply_that_is_no_decision_fails_closed(returned, hint):
    errors = []
    result = await run([Callbacks({"pre_tool_use": [lambda e: returned]}), observer(errors.append, on=ErrorEvent)])
    assert (result.tool_calls[0].status, errors[0].code) == ("cancelled", "hook_error")
    assert hint in str(errors[0].error)


def test_an_async_callback_runs_on_an_asyncio_hosts_loop():
    async def check(event):
        return await asyncio.sleep(0.001, {"decision": "block", "reason": "From asyncio."})

    async def main():
        async with Agent(one_call(), tools=[shell], hooks=Callbacks({"pre_tool_use": check})) as agent:
            return await agent.invoke("Go.")

    assert asyncio.run(main()).tool_calls[0].result.text == "From asyncio."


async def test_a_stalled_callback_fails_closed(autojump_clock):
    result = await run({"pre_tool_use": [lambda event: anyio.sleep_forever()]})
    assert [d.code for d in result.decisions] == ["hook_timeout"]


@pytest.mark.parametrize(
    ("key", "command", "reply", "text"),
    [
        ("post_tool_use", "ls", {"result": "[redacted]"}, "[redacted]"),
        (
            "postToolUse",
            "ls",
            {"decision": "block", "reason": "Private."},
            "The call ran, but its result was withheld. Private.",
        ),
        ("post_tool_use", "fail", {"result": "x"}, "OSError: disk SECRET"),
        ("post_tool_use_failure", "fail", {"result": "It failed."}, "It failed."),
    ],
)
async def test_a_result_can_be_replaced_or_withheld(key, command, reply, text):
    assert (await run({key: [lambda event: reply]}, command)).tool_calls[0].result.text == text


async def test_a_prompt_can_be_rewritten_added_to_or_refused():
    model = ScriptedModel(["Hi."])
    await query("hello", model=model, hooks={"userPromptSubmit": lambda e: {"prompt": "HELLO", "context": "Be brief."}})
    assert model.requests[0].messages[0].text == "HELLO\n\nBe brief."
    with pytest.raises(InvocationCancelled, match="Not today"):
        await query(
            "hi", model=model, hooks={"user_prompt_submit": lambda e: {"decision": "block", "reason": "Not today"}}
        )
    assert len(model.requests) == 1


async def test_session_callbacks_bracket_the_run():
    model, ended = ScriptedModel(["Hi."]), []
    hooks = {"sessionStart": [lambda event: {"context": "Branch: main"}], "sessionEnd": [ended.append]}
    await query("Go.", model=model, system="Be kind.", hooks=hooks)
    assert (model.requests[0].system, len(ended)) == ("Be kind.\n\nBranch: main", 1)
    with pytest.raises(InvocationCancelled):
        await query("Go.", model=model, hooks={"session_start": [lambda event: {"decision": "block"}]})


async def test_a_blocked_stop_sends_the_model_back_to_work():
    def unfinished(event):
        return {"decision": "block", "reason": "Run the tests."} if event.message.text == "Done." else None

    model = ScriptedModel(["Done.", "Tested."])
    assert (await query("Go.", model=model, hooks={"stop": [unfinished]})).text == "Tested."
    assert model.requests[1].messages[-1].text == "Run the tests."


async def test_a_delegate_that_lists_the_same_callbacks_is_judged_once():
    seen = []
    callbacks = Callbacks({"pre_tool_use": [lambda event: seen.append(event.tool_name)]})
    helper = Agent(one_call(), name="helper", tools=[shell], hooks=callbacks)
    model = ScriptedModel([call("helper", prompt="Go."), "Done."])
    await query("Go.", model=model, tools=[helper.as_tool()], hooks=callbacks)
    assert seen == ["helper", "shell"]


@pytest.mark.parametrize(
    ("given", "message"),
    [
        ({"pre_tool": [no_curl]}, "Did you mean 'pre_tool_use'"),
        ({"pre_tool_use": ["no_curl"]}, "list of functions"),
        ({"pre_tool_use": [lambda a, b: None]}, "one argument"),
        ([no_curl], "takes a dict"),
    ],
)
def test_a_wrong_map_is_refused_where_it_is_given(given, message):
    with pytest.raises((TypeError, ValueError), match=message):
        Callbacks(given)


def test_the_example_blocks_one_call_and_rewrites_the_other():
    example = Path(__file__).parents[2] / "docs/examples/bridge_callbacks.py"
    assert subprocess.check_output([sys.executable, example], text=True).splitlines() == [
        "cancelled: Network calls are disabled.",
        "ok: ran: git clean --dry-run",
    ]


async def test_namesakes_in_two_maps_each_add_their_context():
    def adding(text):
        return Callbacks({key: lambda event: {"context": text} for key in ("session_start", "pre_tool_use")})

    hooks, store = [adding("First."), adding("Second.")], MemoryStore()
    for _ in range(2):
        result = await query("Go.", model=(model := one_call()), tools=[shell], hooks=hooks, store=store, session="s")
        assert model.requests[0].system == "First.\n\nSecond."
        assert result.tool_calls[0].result.text == "ran ls\nFirst.\n\nSecond."


async def test_watchers_hear_each_step_call_error_and_the_finish_in_order():
    heard = []
    hooks = {
        "onStep": lambda step: heard.append((step.kind, step.text or step.call.status)),
        "before_tool_call": lambda event: heard.append(("before", event.input["command"])),
        "afterToolCall": lambda event: heard.append(("after", event.status)),
        "on_error": lambda event: heard.append(("error", type(event.error))),
        "on_finish": lambda result: heard.append(("finish", result.text)),
    }
    await run(hooks, "fail")
    assert heard == [
        ("before", "fail"),
        ("tool_call", "error"),
        ("after", "error"),
        ("error", OSError),
        ("text", "Done."),
        ("finish", "Done."),
    ]


@pytest.mark.parametrize("watch", [no_curl, lambda event: 1 / 0])
async def test_a_watcher_that_fails_or_decides_is_reported_and_blocks_nothing(watch):
    errors = []
    result = await run({"before_tool_call": watch, "on_error": errors.append}, "curl x")
    assert (result.tool_calls[0].status, result.decisions) == ("ok", ())
    assert [report.source.partition(":")[0] for report in errors] == ["before_tool_call"]


async def test_steps_and_the_finish_are_the_roots_and_calls_are_everyones():
    steps, calls, results = [], [], []
    helper = Agent(one_call(), name="helper", tools=[shell])
    hooks = {"on_step": steps.append, "after_tool_call": calls.append, "on_finish": results.append}
    model = ScriptedModel([call("helper", prompt="Look."), "Seen."])
    result = await query("Go.", model=model, tools=[helper.as_tool()], hooks=hooks)
    assert [step.text or step.call for step in steps] == [result.tool_calls[0], "Seen."]
    assert ([event.tool_name for event in calls], results) == (["shell", "helper"], [result])


@pytest.mark.parametrize("hidden", [False, True])
def test_an_async_watcher_runs_on_an_asyncio_hosts_loop(hidden):
    texts = []

    async def keep(result):
        await asyncio.sleep(0.001)
        texts.append(result.text)

    async def main():
        hooks = Callbacks({"on_finish": (lambda result: keep(result)) if hidden else keep})
        async with Agent(ScriptedModel(["Hi."]), hooks=hooks) as agent:
            await agent.invoke("Go.")

    asyncio.run(main())
    assert texts == ["Hi."]


@dataclasses.dataclass
class HookMatcher:
    """As the Claude Agent SDK declares it."""

    matcher: str | None = None
    hooks: list = dataclasses.field(default_factory=list)
    timeout: float | None = None


async def sdk_check(input_data, tool_use_id, context):
    assert (input_data["hook_event_name"], input_data["tool_use_id"]) == ("PreToolUse", tool_use_id)
    if "curl" in input_data["tool_input"]["command"]:
        return {"hookSpecificOutput": {"permissionDecision": "deny", "permissionDecisionReason": "No network."}}
    input_data["tool_input"]["command"] = "pwd"
    return {"hookSpecificOutput": {"updatedInput": input_data["tool_input"]}}


@pytest.mark.parametrize(
    "entry", [HookMatcher("shell", [sdk_check]), {"matcher": "sh.*", "hooks": [sdk_check]}, sdk_check]
)
@pytest.mark.parametrize(("command", "text"), [("curl x", "No network."), ("ls", "ran pwd")])
async def test_the_agent_sdks_form_is_taken_as_it_is(entry, command, text):
    assert (await run({"PreToolUse": [entry]}, command)).tool_calls[0].result.text == text


async def test_an_sdk_callback_hears_only_its_tools_and_can_stop_the_run():
    with pytest.raises(ValueError, match="'Bash' matches no tool"):
        await run({"PreToolUse": [HookMatcher("Bash", [sdk_check])]})
    assert (await run({"PreToolUse": [HookMatcher(maybe("Bash"), [sdk_check])]})).tool_calls[0].status == "ok"
    with pytest.raises(InvocationCancelled, match="Enough"):
        await run({"PostToolUse": [HookMatcher(hooks=[lambda *_: {"continue_": False, "stopReason": "Enough."}])]})


@pytest.mark.parametrize("reply", [{"permissionDecision": "deny"}, {"decision": "no"}, "deny", "stall"])
async def test_an_sdk_callback_fails_closed(reply, autojump_clock):
    async def check(input_data, tool_use_id, context):
        await anyio.sleep(10 if reply == "stall" else 0)
        return {} if reply == "stall" else reply

    result = await run({"PreToolUse": [HookMatcher(hooks=[check], timeout=5)]})
    assert [d.code for d in result.decisions] == ["hook_timeout" if reply == "stall" else "hook_error"]
