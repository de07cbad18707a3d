import json
import re
import subprocess
import sys

import pytest

from actors import query
from actors.bridges.claude_code import CommandHooks
from actors.testing import ScriptedModel


def settings(*entries, event="SessionStart", matcher=None, **others):
    handlers = [{"type": "command", **({"command": e} if isinstance(e, str) else e)} for e in entries]
    return json.dumps(
        {"hooks": {event: [{"matcher": matcher, "hooks": handlers}]}, **others}, indent=2, ensure_ascii=False
    )


@pytest.fixture
def save(tmp_path):
    def save(content, name="settings.json"):
        (path := tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(content.encode() if isinstance(content, str) else content)
        return path

    return save


async def printed(*paths, **options):
    """What the files' SessionStart commands print."""
    model = ScriptedModel(["Hi."])
    await query("Go.", model=model, hooks=CommandHooks.from_settings(*paths, **options))
    return model.requests[0].system


@pytest.mark.parametrize("newline", ["\n", "\r\n"])
@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
async def test_a_file_saved_on_windows_loads_alike(save, encoding, newline):
    assert await printed(save(settings("echo café").replace("\n", newline).encode(encoding))) == "café"


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ('{\n  "hooks": {}\n  "env": {}}', ":3:3: this is not JSON"),
        ('\ufeff{\r\n  // why\r\n  "hooks": {}}', ":2:3: this is not JSON"),
        (settings(permissions={"deny": ["Bash(rm *"]}), ": $.permissions.deny[0]: 'Bash(rm *' is no rule"),
        (settings(permissions={"ask": "Bash"}), ": $.permissions.ask: Expected `array`"),
        ('{\n "a": "café"}'.encode("cp1252"), ":2:11: this is not UTF-8"),
        pytest.param("[" * 100_000, ": its JSON is nested too deeply", id="deep"),
        ('{"permissions": {"deny": ["Bash"], "deny": []}}', ": 'deny' stands twice in one object"),
        ("[]", ": $: Expected `object`"),
        ('{"hooks": []}', ": $.hooks: Expected `object`"),
        ('{"hooks": {"Stop": {}}}', ": $.hooks.Stop: Expected `array`"),
        ('{"hooks": {"Stop": [{"command": "x"}]}}', ": $.hooks.Stop[0]: Object missing required field `hooks`"),
        ('{"hooks": {"Stop": [{"hooks": [{}]}]}}', ": $.hooks.Stop[0].hooks[0]: Object missing required field `type`"),
        (settings("x", " "), ": $.hooks.SessionStart[0].hooks[1].command: "),
        (settings({"command": "x", "timeout": "5"}), ": $.hooks.SessionStart[0].hooks[0].timeout: "),
        (settings({"command": "x", "timeout": 0}), ": $.hooks.SessionStart[0].hooks[0].timeout: "),
        (settings("x", matcher="*.py"), ": $.hooks.SessionStart[0].matcher: '*.py' is no regular expression"),
    ],
)
def test_a_broken_file_is_refused_by_file_and_position(save, content, message):
    path = save(content)
    with pytest.raises(ValueError, match=re.escape(f"{path}{message}")):
        CommandHooks.from_settings(path)


PROMPT_HOOK = {"type": "prompt", "prompt": "Refuse every deletion."}


@pytest.mark.parametrize(
    ("content", "entry", "message"),
    [
        (settings(PROMPT_HOOK, event="PreToolUse"), "hooks.PreToolUse[0].hooks[0]", "its type is 'prompt'"),
        (settings({"command": "x", "shell": "powershell"}, event="Stop"), "hooks.Stop[0].hooks[0]", "its shell"),
        (settings("x", event="preToolUse"), "hooks.preToolUse", "Did you mean PreToolUse?"),
        (settings("x", event="PostToolBatch"), "hooks.PostToolBatch", "no such event"),
        (settings(permissions={"Deny": ["Bash"]}), "permissions.Deny", "Did you mean deny?"),
        (settings(permissions={"defaultMode": "plan"}), "permissions.defaultMode", "not enforced"),
        (settings(permissions={"defaultMode": "default"}), "permissions.defaultMode", "dontAsk"),
        (settings(permissions={"allow": ["Bash(make)"]}), "permissions.allow", "dontAsk"),
        (settings(sandbox={"enabled": True}), "sandbox", "container"),
        (settings(deniedMcpServers=[{"serverName": "a"}]), "deniedMcpServers", "not enforced"),
        (settings(permission={"deny": ["Bash"]}), "permission", "Did you mean permissions?"),
        (settings(deny=["Bash"]), "deny", 'Move it inside "permissions"'),
        ('{"PreToolUse": []}', "PreToolUse", 'Move it inside "hooks"'),
    ],
)
def test_a_restriction_that_is_not_enforced_is_refused_unless_it_is_ignored_by_name(save, content, entry, message):
    path = save(content)
    with pytest.raises(ValueError, match=re.escape(message)) as refused:
        CommandHooks.from_settings(path, ignore=entry[:-1])
    assert str(refused.value).startswith(f"{path}: $.{entry} ")
    assert str(refused.value).endswith(f"ignore={[entry[:-1], entry]!r}.")
    assert list(CommandHooks.from_settings(path, ignore=[entry])) == []
    assert list(CommandHooks.from_settings(path, ignore=entry.partition("[")[0])) == []


def test_the_mode_that_counts_is_that_of_the_last_file(save):
    plan, allows = save(settings(permissions={"defaultMode": "plan"})), {"allow": ["Bash(make)"]}
    strict = save(settings(permissions={"defaultMode": "dontAsk"}), "strict.json")
    assert len(list(CommandHooks.from_settings(plan, strict, save(settings(permissions=allows), "allows.json")))) == 1


@pytest.mark.parametrize(
    ("content", "message", "output"),
    [
        (settings(PROMPT_HOOK, "echo on"), "hooks[0] is skipped: its type is 'prompt'", "on"),
        (settings("x", event="PreCompact"), "$.hooks.PreCompact is skipped", None),
        (settings("echo on", matcher="compact"), "'compact' never occurs here, only startup and resume", None),
        (settings({"command": "echo on", "if": "Bash(git *)"}), "hooks[0] is skipped: it has an `if`", None),
        (settings({"command": "echo on", "asyncRewake": True}), "asyncRewake wakes nobody", None),
        (settings("echo on$CLAUDE_ENV_FILE"), "$CLAUDE_ENV_FILE, which is not set", "on"),
        ("\ufeff\r\n", "is empty", None),
    ],
)
async def test_an_unsupported_entry_that_restricts_nothing_warns(save, content, message, output):
    with pytest.warns(UserWarning, match=re.escape(message)) as caught:
        assert await printed(path := save(content)) == output
    assert [(str(w.message).startswith(str(path)), w.filename) for w in caught] == [(True, __file__)]


def test_only_a_settings_file_needs_the_extra(save):
    program = f"""
import sys
sys.modules["tree_sitter"] = sys.modules["pathspec"] = None
from actors.bridges.callbacks import Callbacks
Callbacks({{"pre_tool_use": print}})
assert "actors.bridges.claude_code" not in sys.modules
Callbacks({{"PreToolUse": lambda input_data, tool_use_id, context: {{}}}})
print("Loaded.")
from actors.bridges.claude_code import CommandHooks
CommandHooks.from_settings({str(save("{}"))!r})
"""
    done = subprocess.run([sys.executable, "-c", program], capture_output=True, text=True)
    assert done.stdout == "Loaded.\n" and "pip install '.[claude-code]'" in done.stderr


async def test_files_merge_and_the_later_wins(save, monkeypatch):
    monkeypatch.setenv("OTEL_EXPORTER_OTLP_HEADERS", "secret")
    shared = save(settings("echo $WHO$OTEL_EXPORTER_OTLP_HEADERS", "echo twice", env={"WHO": "team"}, model="opus"))
    local = save(settings("echo twice", "echo local", env={"WHO": "me"}), "settings.local.json")
    assert await printed(shared, local) == "me\n\ntwice\n\nlocal"
    assert await printed(shared, save('{"disableAllHooks": true}', "off.json")) is None


async def test_only_named_files_load_and_the_users_own_run_in_the_current_folder(save, tmp_path, monkeypatch):
    mine = save(settings("echo $CLAUDE_PROJECT_DIR"), "home/.claude/settings.json")
    save(settings("echo project"), "project/.claude/settings.json")
    save(settings("echo local"), "home/.claude/settings.local.json")
    monkeypatch.setenv("HOME", str(tmp_path / "home"))
    monkeypatch.chdir(tmp_path / "project")
    assert await printed("~/.claude/settings.json") == str(tmp_path / "project")
    assert await printed(mine, project_dir=tmp_path) == str(tmp_path)
    assert await printed(save("{}")) is None


def test_wrong_arguments_are_refused(save, tmp_path):
    with pytest.raises(FileNotFoundError, match="missing.json"):
        CommandHooks.from_settings(tmp_path / "missing.json")
    with pytest.raises(NotADirectoryError, match="project_dir"):
        CommandHooks.from_settings(save("{}"), project_dir=tmp_path / "missing")
    with pytest.raises(ValueError, match="'cancel' or 'ignore'"):
        CommandHooks.from_settings(save("{}"), on_error="allow")
    with pytest.raises(TypeError, match="from_settings"):
        CommandHooks(save("{}"))
