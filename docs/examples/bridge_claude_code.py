"""A team's Claude Code hooks, unchanged: one refuses `rm -rf`, another asks before a push."""

import asyncio
import json
import tempfile
from pathlib import Path

from actors import Agent, tool
from actors.bridges.claude_code import CommandHooks
from actors.testing import ScriptedModel, call

CHECK = """
case "$(cat)" in
  *'rm -rf'*) echo 'Recursive deletes are not allowed.' >&2; exit 2 ;;
  *'git push'*) echo '{"hookSpecificOutput": {"hookEventName": "PreToolUse",
                       "permissionDecision": "ask", "permissionDecisionReason": "Push?"}}' ;;
esac
"""
COMMAND = {"type": "command", "command": 'sh "$CLAUDE_PROJECT_DIR/.claude/check.sh"'}
SETTINGS = {"hooks": {"PreToolUse": [{"matcher": "Bash", "hooks": [COMMAND]}]}}


@tool(name="Bash")
def bash(command: str) -> str:
    """Pretend to run a command."""
    return f"ran: {command}"


async def main(settings: Path) -> None:
    model = ScriptedModel([call("Bash", command="rm -rf build"), call("Bash", command="git push"), "Done."])
    async with Agent(model, tools=[bash], hooks=[CommandHooks.from_settings(settings)]) as agent:
        (question,) = (await agent.invoke("Clean up and publish.")).interrupts
        print(f"asked: {question.reason}")
        result = await agent.resume({question.id: True})
    for made in result.tool_calls:
        print(f"{made.status}: {made.result.text}")


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as project:
        (folder := Path(project, ".claude")).mkdir()
        (folder / "check.sh").write_text(CHECK)
        (folder / "settings.json").write_text(json.dumps(SETTINGS))
        asyncio.run(main(folder / "settings.json"))
