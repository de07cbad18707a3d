"""`hookbus run`: a real model on the user's own files."""

from __future__ import annotations

import os
import sys
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import click

from hookbus import HookbusError, InvocationCancelled, Result

from .._errors import AnswerError, SessionError, StoreError
from ..agent import Agent
from ..files import file_tools
from ..model import Model
from ..stores import open_store, read_session
from ._dialogue import Narrator, answer, ask_the_user, decisions, show
from ._options import hooks_option, save_option
from ._terminal import CommandError, attended, note

_SYSTEM = "You work on the files in the user's workspace, through your tools. Paths are relative to it."
_FAILED, _WAITING = 1, 3


@click.command(
    epilog="The key comes from ANTHROPIC_API_KEY or OPENAI_API_KEY. Exit codes: 0 the model finished; "
    "1 the run failed, was stopped or met a limit; 2 the command was wrong; 3 a question has no answer yet."
)
@click.argument("prompt", required=False)
@click.option("--workspace", metavar="DIR", required=True, help="The folder that the model may use.")
@hooks_option
@click.option("--settings", metavar="FILE", multiple=True, help="Enforce a Claude Code settings.json. May be repeated.")
@click.option("--ignore", metavar="NAME", multiple=True, help="An entry of those settings that may go unenforced.")
@click.option("--model", metavar="ID", help="One of Claude's ids, or openai:NAME for OpenAI and its imitators.")
@click.option("--base-url", metavar="URL", help="Another server that speaks that model's API.")
@save_option
@click.option("--session", metavar="ID", help="Start or continue this session, even if it paused or crashed.")
async def run(
    prompt: str | None,
    workspace: str,
    hooks: Sequence[Any],
    settings: Sequence[str],
    ignore: Sequence[str],
    model: str | None,
    base_url: str | None,
    store: str | None,
    session: str | None,
) -> int:
    """Give a real model a task on the files in a folder.

    It asks you before each write or deletion. With --session, the PROMPT is optional.
    """
    if session is not None and store is None:
        raise CommandError("--session needs the --store that keeps it.")
    if not (session if prompt is None else prompt.strip()):
        raise CommandError('Give a prompt, as in: hookbus run "Summarize notes.txt" --workspace .')
    narrator, folder = Narrator(sys.stderr), os.path.realpath(workspace)
    try:
        saving = None if store is None else open_store(store)
        agent = Agent(
            tools=file_tools(workspace),
            hooks=[*_load_settings(settings, ignore, Path(folder)), *hooks, ask_the_user, narrator],
            model=_load_model(model, base_url),  # Slow to import, so the quick checks come first.
            system=_SYSTEM,
            state={"workspace": folder},
            store=saving,
            session=session,
        )
    except (OSError, TypeError, ValueError) as error:
        raise CommandError(_with_flags(error)) from error
    unfinished = False
    if store and saving and session and (prompt is None or await saving.read(session)):
        unfinished = await _is_unfinished(store, session, folder)
    if prompt is None and not unfinished:
        raise CommandError("That session has nothing left to do. Give a prompt to continue it.")
    return await _converse(agent, narrator, prompt, unfinished=unfinished, is_saved=store is not None)


async def _converse(agent: Agent, narrator: Narrator, prompt: str | None, *, unfinished: bool, is_saved: bool) -> int:
    has_started = False
    try:
        async with agent:
            has_started = True
            if is_saved:
                note(f"Session {agent.session_id}")
            if unfinished:
                result = await _settle(agent, await agent.resume())
            if prompt is not None and not agent.interrupts:
                result = await _settle(agent, await agent.invoke(prompt))
            elif prompt is not None:
                note("The new prompt was not sent, since the last one is not finished.")
    except InvocationCancelled as stop:
        result = stop.result
    except (SessionError, StoreError):
        raise
    except Exception as error:
        if isinstance(error, ValueError) and not has_started:  # Such as a guard for a tool that is not there.
            raise CommandError(_with_flags(error)) from error
        narrator.end_line()
        kind = "" if isinstance(error, HookbusError) else f" ({type(error).__name__})"
        note(f"hookbus: {getattr(error, 'api_message', None) or error}{kind}")
        return _FAILED
    narrator.end_line()
    return _conclude(agent, result, is_saved=is_saved)


async def _is_unfinished(store: str, session: str, workspace: str) -> bool:
    saved = await read_session(open_store(store, read_only=True), session)  # A typo creates no file.
    # A path in a pending call, or in the model's memory, means another file in another folder.
    began = saved.state.get("workspace", workspace)
    if began != workspace:
        raise CommandError(f"That session works in {began}. Give that folder as --workspace.")
    return saved.phase != "idle"


def _load_model(id: str | None, base_url: str | None) -> Model:
    if id is None or not id.startswith("openai:"):  # Only this prefix, since an id may hold a colon, as in qwen3:8b.
        from ..claude import Claude

        return Claude(base_url=base_url) if id is None else Claude(id, base_url=base_url)
    from ..openai import OpenAI

    name = id.removeprefix("openai:")
    if not name.strip():
        raise CommandError("Name the model after the colon, as in --model openai:gpt-5.5.")
    return OpenAI(name, base_url=base_url)


def _with_flags(error: Exception) -> str:
    """Its fix may be written for a program."""
    return " ".join(str(error).replace("ignore=", "--ignore for each of ").splitlines())


def _load_settings(files: Sequence[str], ignore: Sequence[str], workspace: Path) -> list[object]:
    if not files:
        return []
    from ..bridges.claude_code import CommandHooks

    # Rules such as `Read(./.env)` must reach the workspace, wherever their file is kept.
    folders = [Path(file).expanduser().absolute().parent for file in files]
    projects = [folder.parent.resolve() for folder in folders if folder.name == ".claude"]
    around = [project for project in projects if workspace.is_relative_to(project) and project != Path.home().resolve()]
    return [CommandHooks.from_settings(*files, project_dir=next(iter(around), workspace), ignore=ignore)]


async def _settle(agent: Agent, result: Result) -> Result:
    """Answer questions for as long as someone is there to do so. Nothing is ever answered for them."""
    while result.interrupts and attended():
        # One at a time, since a refusal makes the other questions about that call void.
        question = result.interrupts[0]
        try:
            result = await agent.resume({question.id: await answer(agent, question)}, by="terminal")
        except AnswerError as error:
            note(str(error))
            if question not in agent.interrupts:  # Someone else has answered it.
                raise
        except EOFError:
            note("")
            break
    return result


def _conclude(agent: Agent, result: Result, *, is_saved: bool) -> int:
    if result.decisions:
        for line in ("Who decided what:", *decisions(result)):
            note(line)
    if result.interrupts:
        for question in result.interrupts:
            show(agent, question)
        how = f"continue with --session {agent.session_id} and no prompt," if is_saved else "run it again"
        note(f"hookbus: The run waits for an answer, and none was given. To give one, {how} at a terminal.")
        return _WAITING
    if result.stop_reason in ("end_turn", "stop_sequence"):
        return 0
    why = f"{result.reason.message} [{result.reason.code}]" if result.reason else result.stop_reason
    note(f"hookbus: The run ended early: {why}")
    return _FAILED
