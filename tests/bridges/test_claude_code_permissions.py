"""`permissions`, `if` and aliases. The tools only pretend, but for the bundled ones in the test's own folder."""

import json
import re
import sys
from pathlib import Path

import pytest

from actors import Agent, Answer, tool
from actors.bridges.claude_code import Alias, CommandHooks
from actors.bridges.mcp import MCPTools
from actors.files import file_tools
from actors.stores import MemoryStore
from actors.testing import ScriptedModel, call
from hookbus import BeforeToolCallEvent, hook, open_bus


@tool(name="Bash")
async def bash(command: str, background: bool = False) -> str:
    """Pretend."""
    return "ok"


@tool(name="Read")
async def read(file_path: str) -> str:
    """Pretend."""
    return "ok"


@tool(name="Write")
async def write(file_path: str) -> str:
    """Pretend."""
    return "ok"


@tool(name="WebFetch")
async def fetch(url: str) -> str:
    """Pretend."""
    return "ok"


@tool
async def shell(cmd: str) -> str:
    """Pretend."""
    return f"ran {cmd}"


PRETENDERS = [bash, read, write, fetch]
FIELDS = {"Bash": "command", "Read": "file_path", "Write": "file_path", "WebFetch": "url"}


@pytest.fixture
def project(tmp_path, monkeypatch):
    (folder := tmp_path.resolve() / "project").joinpath(".claude").mkdir(parents=True)
    (folder / "sub").mkdir()
    (folder / ".env").write_text("SECRET")
    (folder / "link").symlink_to(".env")
    monkeypatch.setenv("HOME", str(tmp_path / "home"))
    monkeypatch.chdir(folder)
    return folder


def load(hooks=None, aliases=None, ignore=(), **permissions):
    Path(".claude/settings.json").write_text(json.dumps({"permissions": permissions, "hooks": hooks or {}}))
    return CommandHooks.from_settings(".claude/settings.json", aliases=aliases, ignore=ignore)


def on(event, command, matcher="", **entry):
    return {event: [{"matcher": matcher, "hooks": [{"type": "command", "command": command, **entry}]}]}


def say(event, **fields):
    return f"echo '{json.dumps({'hookSpecificOutput': {'hookEventName': event, **fields}})}'"


def logged():
    return [json.loads(line) for line in Path("log").read_text().splitlines()]


async def passing(hooks, name, values):
    async with Agent(ScriptedModel([]), tools=PRETENDERS, hooks=hooks) as agent:
        return [value for value in values if not (await agent.call_tool(name, {FIELDS[name]: value})).is_error]


async def results(hooks, tools, *calls):
    async with Agent(ScriptedModel([*calls, "Done."]), tools=tools, hooks=hooks) as agent:
        return [made.result.text for made in (await agent.invoke("Go.")).tool_calls]


@pytest.mark.parametrize(
    ("rules", "denied", "passed"),
    [
        (["./.env"], [".env", "@/.env", "/@//sub/../.env", "sub/.env", ".ENV", "link"], [".env.sample", "../.env"]),
        (["secrets/**"], ["secrets", "secrets/a/b", "sub/secrets/a"], ["secrets.txt"]),
        (["/secrets/**"], ["secrets/a"], ["sub/secrets/a"]),
        (["sub/deep/*.key"], ["sub/deep/a.key"], ["x/sub/deep/a.key", "sub/deep/more/a.key"]),
        (["**/*.pem"], ["a.pem", "sub/b.pem"], ["a.pem.txt"]),
        (["build/"], ["build/a", "sub/build/a"], ["builder"]),
        (["~/.ssh/**"], ["~/.ssh/key", "../home/.ssh/key"], [".ssh/key"]),
        (["/@/sub/**"], ["sub/a"], ["a"]),
        (["//**/.env"], ["/elsewhere/.env"], ["/elsewhere/env"]),
        (["../common/**"], ["../common/a"], ["common/a"]),
        (["./**"], ["a", "sub/b"], ["../a"]),
        (["Finance (2024)/**", "#notes"], ["Finance (2024)/a", "#notes"], ["Finance/a"]),
        (["*.env", "!sample.env"], ["a.env"], ["sample.env", "sub/sample.env"]),
        (["!sample.env", "*.env"], ["sample.env"], []),
        (["secrets/**", "!secrets/public/**"], ["secrets/public/a"], []),
        (["cle\u0301s/**", "*.\xe9"], ["cl\xe9s/a", "cle\u0301s/a", "a.e\u0301"], ["cles/a"]),
        (["link"], ["link"], ["other"]),
    ],
)
async def test_a_path_rule_is_a_gitignore_pattern_under_its_anchor(project, rules, denied, passed):
    hooks = load(deny=[f"Read({rule.replace('@', str(project))})" for rule in rules])
    paths = [path.replace("@", str(project)) for path in denied]
    assert await passing(hooks, "Read", paths + passed) == passed


@pytest.mark.parametrize(("rule", "reads"), [("Read(.env)", []), ("Edit(.env)", [".env"]), ("Write(.env)", [".env"])])
async def test_each_path_rule_stops_a_write_and_only_read_stops_a_read(project, rule, reads):
    assert await passing(load(deny=[rule]), "Write", [".env", "a"]) == ["a"]
    assert await passing(load(deny=[rule]), "Read", [".env"]) == reads


async def test_path_rules_cover_the_files_that_a_shell_command_names(project):
    hooks = load(deny=["Read(/.env)", "Edit(/dist/**)"])
    denied = ["cat .env", "head -n 1 '.e'nv", "cat .en*", "wc <link", "cd sub && cat ../.env", "cat $FILE", ". ./.env"]
    denied += ["grep -e x .env", "echo >dist/a", "true | tee -a dist/a", "sed -i s/a/b/ dist/a", "cp a dist/a"]
    passed = ["cat dist/a", "cp dist/a b", "grep .env notes", "echo .env >>ignored 2>&1", "ls | xargs cat", "make dist"]
    assert await passing(hooks, "Bash", denied + passed) == passed


@pytest.mark.parametrize(
    ("domain", "denied", "passed"),
    [
        (
            "a.test",
            ["https://A.test./x", "http://b.test@a.test:8/", "a.test/x", "http://%61.test"],
            ["http://w.a.test"],
        ),
        ("a.test", ["http://a.test\\@b.test", "http:a.test", "http://["], ["https://b.test/a.test", "b.test"]),
        ("*.a.test", ["https://w.a.test", "https://v.w.a.test"], ["https://a.test", "https://wa.test"]),
        ("a.*", ["https://a.test"], ["https://a.b.test"]),
        ("*", ["https://a.b.test"], []),
    ],
)
async def test_a_domain_rule_looks_at_the_host(project, domain, denied, passed):
    assert await passing(load(deny=[f"WebFetch(domain:{domain})"]), "WebFetch", denied + passed) == passed


async def test_a_rule_may_name_a_whole_tool_or_a_parameter(project):
    assert await passing(load(deny=["Web*"]), "WebFetch", ["a.test"]) == []
    calls = [call("Bash", command="true", background=flag) for flag in (True, False)]
    refused, ran = await results(load(deny=["Bash(background:true)"]), PRETENDERS, *calls)
    assert (refused, ran) == ("The rule Bash(background:true) denies this call.", "ok")


async def test_a_pattern_that_means_nothing_here_warns_and_covers_every_call(project):
    with pytest.warns(UserWarning, match="covers every call"):
        hooks = load(deny=["shell(deploy *)"])
    assert "cannot be checked" in (await results(hooks, [shell], call("shell", cmd="true")))[0]


async def test_a_deny_beats_an_ask_and_a_hooks_allow_and_holds_for_the_final_input(project):
    @hook
    def rewrite(event: BeforeToolCallEvent):
        event.input = {"command": "touch a"}

    allows = on("PreToolUse", say("PreToolUse", permissionDecision="allow"))
    hooks = [load(allows, deny=["Bash(touch *)"], ask=["Bash"], allow=["Bash"], ignore="permissions.allow"), rewrite]
    async with Agent(ScriptedModel([call("Bash", command="true"), "Done."]), tools=[bash], hooks=hooks) as agent:
        result = await agent.invoke("Go.")
    assert [(d.subscriber, d.code) for d in result.decisions if d.slot == "cancel"] == [
        ("deny Bash(touch *) in .claude/settings.json", "permission_denied")
    ]


async def test_rules_hold_when_hooks_are_disabled(project):
    Path("off.json").write_text(json.dumps({"disableAllHooks": True, "permissions": {"deny": ["Bash"]}}))
    assert await passing(CommandHooks.from_settings("off.json"), "Bash", ["true"]) == []


@pytest.mark.parametrize("hooks", [None, on("PreToolUse", say("PreToolUse", permissionDecision="ask"))])
@pytest.mark.parametrize(
    ("answer", "status"),
    [(True, "ok"), (False, "cancelled"), (Answer(True, input={"command": "touch a"}), "cancelled")],
)
async def test_a_call_is_asked_about_once_and_the_answer_may_come_after_a_restart(project, hooks, answer, status):
    def agent():
        settings = load(hooks, ask=["Bash(git push *)", "Bash(git *)"], deny=["Bash(touch *)"])
        return Agent(model, tools=[bash], hooks=settings, store=store, session="s")

    model, store = ScriptedModel([call("Bash", command="true && git push"), "Done."]), MemoryStore()
    async with agent() as first:
        (question,) = (await first.invoke("Go.")).interrupts
    async with agent() as second:
        assert (await second.resume({question.id: answer})).tool_calls[0].status == status


@pytest.mark.parametrize(("behavior", "questions"), [("deny", 0), ("allow", 1)])
async def test_a_permission_request_hook_can_refuse_for_the_user_but_not_consent(project, behavior, questions):
    decides = say("PermissionRequest", decision={"behavior": behavior, "message": "Not today."})
    hooks = load(on("PermissionRequest", f"cat >> log; {decides}"), ask=["Bash(git *)"])
    model = ScriptedModel([call("Bash", command="true"), call("Bash", command="git push"), "Done."])
    async with Agent(model, tools=[bash], hooks=hooks) as agent:
        result = await agent.invoke("Go.")
    assert [entry["tool_input"]["command"] for entry in logged()] == ["git push"]
    assert (len(result.interrupts), result.tool_calls[-1].result.text == "Not today.") == (questions, not questions)


async def test_in_the_mode_dont_ask_only_what_is_allowed_runs(project):
    hooks = load(defaultMode="dontAsk", allow=["Bash(make *)", "Edit(sub/**)", "*"], ask=["Bash(make install)"])
    passed = ["make", "make a && ls | wc -l", "make a$X >sub/log 2>/dev/null"]
    denied = ["touch a", "make; touch a", "make $(touch a)", "PATH=. make", "make >a", "cat ../a", "make install"]
    assert await passing(hooks, "Bash", [*denied, "sh -c make", "./ls", "make &&", *passed]) == passed
    assert await passing(hooks, "Write", ["a", "sub/a", "x/sub/a", "sub/../a"]) == ["sub/a"]
    assert await passing(hooks, "Read", ["a", "../a"]) == ["a"]
    assert await passing(hooks, "WebFetch", ["a.test"]) == []


@pytest.mark.parametrize(
    ("condition", "name", "hit", "missed"),
    [
        ("Bash(git push *)", "Bash", ["true && A=1 git push", "$TOOL push", "echo 'open"], ["git status"]),
        ("Edit(sub/**)", "Write", ["sub/a"], ["x/sub/a"]),
        ("Write(*.py)", "Write", ["sub/a.py"], ["a.md"]),
        ("Read(.env)", "Write", [], [".env"]),
        ("Write(*.py)", "Bash", [], ["touch a.py"]),
    ],
)
async def test_a_hook_with_an_if_runs_for_the_calls_that_may_match(project, condition, name, hit, missed):
    assert await passing(load(on("PreToolUse", "exit 2", **{"if": condition})), name, hit + missed) == missed


@pytest.mark.parametrize(
    ("first", "told"), [('{"async": true}', ["ok", "Noted."]), ('{"async": true, "decision": "block"}', ["No."])]
)
async def test_a_command_that_only_declares_itself_async_decides_nothing(project, first, told):
    command = f"echo '{first}'; {say('PreToolUse', additionalContext='Noted.')}; echo No. >&2; exit 2"
    (text,) = await results(load(on("PreToolUse", command)), [bash], call("Bash", command="ls"))
    assert text.split() == told


async def test_an_if_that_is_not_one_rule_warns_and_narrows_nothing(project):
    with pytest.warns(UserWarning, match="if is not evaluated"):
        hooks = load(on("PreToolUse", "exit 2", **{"if": "Write(*.py)|Edit(*.py)"}))
    assert await passing(hooks, "Write", ["a.py"]) == []


async def test_rules_reach_the_bundled_tools_in_their_own_folder(project):
    (project / "sub/key").write_text("SECRET")
    calls = [call("read_file", path="key"), call("write_file", path="key", content=""), call("delete_file", path="key")]
    texts = await results(load(deny=["Read(/sub/key)"]), file_tools("sub"), *calls, call("list_files"))
    assert texts == [*["The rule Read(/sub/key) denies this call."] * 3, "key"]


async def test_scripts_see_the_bundled_tools_under_the_names_that_their_matchers_use(project):
    groups = [{"matcher": m, "hooks": [{"type": "command", "command": "cat >> log"}]} for m in ("Write|Edit", "*")]
    own = on("PostToolUse", "cat >> log", "write_file|Write")["PostToolUse"]
    calls = call("write_file", path="a", content="x"), call("delete_file", path="a")
    await results(load({"PreToolUse": groups, "PostToolUse": own}), file_tools("sub"), *calls)
    await results(load(on("PreToolUse", "cat >> log", "read_file")), file_tools("sub"), call("read_file", path="a"))
    absolute = str(project / "sub/a")
    assert [(entry["tool_name"], entry["tool_input"], entry.get("tool_response")) for entry in logged()] == [
        ("Write", {"path": "a", "file_path": absolute, "content": "x"}, None),
        ("Write", {"path": "a", "file_path": absolute, "content": "x"}, {"filePath": absolute, "success": True}),
        ("Write", {"path": "a", "file_path": absolute, "content": ""}, None),
        ("read_file", {"path": "a"}, None),
    ]


async def test_a_tool_of_the_users_is_not_taken_for_a_bundled_one(project):
    @tool
    async def read_file(path: str) -> str:
        """Pretend."""
        return "ok"

    await results(load(on("PreToolUse", "cat >> log")), [read_file], call("read_file", path="a"))
    assert logged()[0]["tool_name"] == "read_file"


async def test_a_script_gets_a_normal_absolute_path(project):
    await passing(load(on("PreToolUse", "cat >> log")), "Write", ["sub/../a", "~/b"])
    assert [e["tool_input"]["file_path"] for e in logged()] == [str(project / "a"), str(Path.home() / "b")]


async def test_a_rewrite_in_claude_codes_fields_reaches_the_tool_in_its_own(project):
    moves = say("PreToolUse", updatedInput={"file_path": str(project / "sub/b"), "content": "new"})
    await results(load(on("PreToolUse", moves, "Write")), file_tools("."), call("write_file", path="a", content="x"))
    assert ((project / "sub/b").read_text(), (project / "a").exists()) == ("new", False)


async def test_an_alias_puts_a_tool_of_the_users_under_rules_and_hooks(project):
    rewrites = on("PreToolUse", say("PreToolUse", updatedInput={"command": "ls -l"}), "Bash", **{"if": "Bash(ls)"})
    hooks = load(rewrites, {"shell": Alias("Bash", command="cmd")}, deny=["Bash(touch *)"])
    texts = await results(hooks, [shell], call("shell", cmd="touch a"), call("shell", cmd="ls"))
    assert texts == ["The rule Bash(touch *) denies this call.", "ran ls -l"]
    forgetful = load(aliases={"shell": Alias("Bash")}, deny=["Bash(touch *)"])
    assert "no text named command" in (await results(forgetful, [shell], call("shell", cmd="ls")))[0]
    with pytest.raises(TypeError, match="aliases takes"):
        load(aliases={"shell": "Bash"})


async def test_an_mcp_tool_is_known_by_its_server_and_its_own_name(project):
    server = MCPTools(sys.executable, [Path(__file__).with_name("mcp_server.py")], prefix="shop_", only="about")
    async with Agent(ScriptedModel([]), tools=[server]) as agent:

        async def refuses(hooks):
            return (await agent.call_tool("shop_about", {}, hooks=hooks)).is_error

        rules = ["mcp__shop", "mcp__shop__*", "mcp__shop__about", "mcp__*", "mcp__sho", "mcp__shop__abo"]
        assert [rule for rule in rules if not await refuses(load(deny=[rule], ignore=rules[-2:]))] == rules[-2:]
        assert await refuses(load(on("PreToolUse", "cat >> log; exit 2", "mcp__shop__.*")))
    assert logged()[0]["tool_name"] == "mcp__shop__about"


@pytest.mark.parametrize("rule", ["Agent(helper)", "Task", "Bash(touch *)"])
async def test_rules_name_a_delegate_and_hold_inside_it(project, rule):
    helper = Agent(inner := ScriptedModel([call("Bash", command="touch a"), "Done."]), name="helper", tools=[bash])
    (text,) = await results(load(deny=[rule]), [helper.as_tool(name="ask")], call("ask", prompt="Go."))
    if inner.requests:
        text = inner.requests[1].messages[-1].results[0].text
    assert text == f"The rule {rule} denies this call."


async def test_explain_shows_each_rule_with_the_tools_that_it_covers(project):
    hooks = load(on("PreToolUse", "true", "Write|Edit"), deny=["Read(.env)", "WebFetch"], ask=["Edit(sub/**)"])
    async with Agent(ScriptedModel([]), tools=[*file_tools("."), bash], hooks=hooks) as agent:
        shown = {s.name.partition(" in ")[0]: s.tools for s in agent.explain()[BeforeToolCallEvent]}
    assert shown["PreToolUse:.claude/settings.json"] == ("write_file", "delete_file")
    assert shown["deny Read(.env)"] == ("list_files", "read_file", "write_file", "delete_file", "Bash")
    assert (shown["deny WebFetch"], shown["ask Edit(sub/**)"]) == (("(none)",), ("write_file", "delete_file", "Bash"))


@pytest.mark.parametrize(
    ("matcher", "rules", "message"),
    [
        ("Bash.", [], "'Bash.' matches no tool. Did you mean 'Bash'?"),
        ("Write|Edti", [], "'Edti' matches no tool. If one of shell does that job"),
        ("Bash(git *)", [], "put the rule in the hook's `if`"),
        ("", ["WebFetch(domain:a.test)"], "pass ignore=['WebFetch']"),
        ("", ["Read(.env)"], "'Read' matches no tool"),  # Though it covers the files that `Bash` names.
    ],
)
async def test_a_matcher_or_a_rule_that_may_be_meant_for_a_tool_with_no_alias_is_refused(
    project, matcher, rules, message
):
    tools = [bash, shell] if rules else [bash, shell, write]
    with pytest.raises(ValueError, match=re.escape(message)):
        await results(load(on("PreToolUse", "true", matcher), deny=rules), tools)


async def test_a_rule_about_an_absent_tool_is_harmless_once_every_tool_is_known_or_it_is_ignored(project):
    rules, hooks = ["WebFetch", "Read(a)", "mcp__github"], on("PreToolUse", "true", "Write|Edit|MultiEdit")
    tools, ls = [shell, *file_tools(".")], call("shell", cmd="ls")
    assert await results(load(hooks, {"shell": Alias("Bash", command="cmd")}, deny=rules), tools, ls) == ["ran ls"]
    assert await results(load(hooks, ignore=["WebFetch", "mcp__github"], deny=rules), tools, ls) == ["ran ls"]


async def test_a_deny_rule_is_not_idle_on_a_shared_bus_for_one_invocation_or_in_a_delegate(project):
    hooks, agent = load(deny=["Bash(touch *)"]), lambda **more: Agent(ScriptedModel(["Hi."]), tools=[shell], **more)
    async with open_bus() as bus:
        bus.subscribe(hooks)
        with pytest.raises(ValueError, match="'Bash' matches no tool"):
            await bus.spawn(agent())
    async with agent() as opened:
        with pytest.raises(ValueError, match="'Bash' matches no tool"):
            await opened.invoke("Go.", hooks=hooks)
    with pytest.raises(ValueError, match="'Bash' matches no tool"):
        await results(hooks, [agent(name="helper").as_tool()])
