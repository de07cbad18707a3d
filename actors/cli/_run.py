"""`hookbus run`: a real model on the user's own files."""

from __future__ import annotations

import argparse
import os
import sys
import warnings
from collections.abc import Sequence
from pathlib import Path

from hookbus import HookbusError, InvocationCancelled, Result

from .._errors import AnswerError, SessionError, StoreError
from ..agent import Agent
from ..files import file_tools
from ..stores import open_store, read_session
from ._dialogue import Narrator, answer, ask_the_user, decisions, show
from ._loading import load_hooks
from ._model import add_model_options, load_model
from ._terminal import CommandError, Commands, attended, note

_SYSTEM = "You work on the files in the user's workspace, through your tools. Paths are relative to it."
_FAILED, _WAITING = 1, 3


def register(commands: Commands) -> None:
    parser = commands.add_parser(
        "run",
        help="give a real model a task on the files in a folder",
        description="Give a real model a task on the files in a folder. It asks you before each write or deletion.",
        epilog="The key comes from ANTHROPIC_API_KEY or OPENAI_API_KEY. Exit codes: 0 the model finished; "
        "1 the run failed, was stopped or met a limit; 2 the command was wrong; 3 a question has no answer yet.",
    )
    parser.add_argument("prompt", metavar="PROMPT", nargs="?", help="the task; optional with --session")
    parser.add_argument("--workspace", metavar="DIR", required=True, help="the folder that the model may use")
    parser.add_argument(
        "--hooks", metavar="FILE.py:NAME", action="append", default=[], help="a subscriber or a list; may be repeated"
    )
    parser.add_argument(
        "--settings",
        metavar="FILE",
        action="append",
        default=[],
        help="enforce the permissions and hooks of a Claude Code settings.json; may be repeated",
    )
    parser.add_argument(
        "--ignore", metavar="NAME", action="append", default=[], help="a settings entry that may go unenforced"
    )
    add_model_options(parser)
    parser.add_argument("--store", help="save the session here: a SQLite file or a postgresql:// URL")
    parser.add_argument("--session", metavar="ID", help="start or continue this session, even if it paused or crashed")
    parser.set_defaults(run=_run)


async def _run(args: argparse.Namespace) -> int:
    with warnings.catch_warnings():
        # Such as for an empty settings file. Python's own form would show a line of our source.
        warnings.showwarning = lambda message, *where: note(f"hookbus: warning: {message}")
        return await _converse(args)


async def _converse(args: argparse.Namespace) -> int:
    if args.session is not None and args.store is None:
        raise CommandError("--session needs the --store that keeps it.")
    if not (args.session if args.prompt is None else args.prompt.strip()):
        raise CommandError('Give a prompt, as in: hookbus run "Summarize notes.txt" --workspace .')
    narrator = Narrator(sys.stderr)
    agent, unfinished = await _prepare(args, narrator)
    has_started = False
    try:
        async with agent:
            has_started = True
            if args.store is not None:
                note(f"Session {agent.session_id}")
            result = await _settle(agent, await agent.resume()) if unfinished else None
            if args.prompt is not None and not agent.interrupts:
                result = await _settle(agent, await agent.invoke(args.prompt))
            elif args.prompt is not None:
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
    assert result is not None
    return _conclude(result, agent.session_id if args.store is not None else None)


async def _prepare(args: argparse.Namespace, narrator: Narrator) -> tuple[Agent, bool]:
    """Return the agent, and whether its session has an invocation to finish."""
    workspace = os.path.realpath(args.workspace)
    try:
        tools = file_tools(args.workspace)
        own = [each for target in args.hooks for each in load_hooks(target)]
        hooks = [*_load_settings(args.settings, args.ignore, Path(workspace)), *own, ask_the_user, narrator]
        model = load_model(args)  # Slow to import, so the quick checks come first.
        store = None if args.store is None else open_store(args.store)
        state = {"workspace": workspace}
        agent = Agent(model, tools=tools, hooks=hooks, system=_SYSTEM, state=state, store=store, session=args.session)
    except (OSError, TypeError, ValueError) as error:
        raise CommandError(_with_flags(error)) from error
    if store is None or args.session is None or (args.prompt is not None and not await store.read(args.session)):
        return agent, False
    session = await read_session(open_store(args.store, read_only=True), args.session)  # A typo creates no file.
    # A path in a pending call, or in the model's memory, means another file in another folder.
    if (began := session.state.get("workspace", workspace)) != workspace:
        raise CommandError(f"That session works in {began}. Give that folder as --workspace.")
    if session.phase == "idle" and args.prompt is None:
        raise CommandError("That session has nothing left to do. Give a prompt to continue it.")
    return agent, session.phase != "idle"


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
            result = await agent.resume({question.id: await answer(question)}, by="terminal")
        except AnswerError as error:
            note(str(error))
            if question not in agent.interrupts:  # Someone else has answered it.
                raise
        except EOFError:
            note("")
            break
    return result


def _conclude(result: Result, saved_as: str | None) -> int:
    if result.decisions:
        for line in ("Who decided what:", *decisions(result)):
            note(line)
    if result.interrupts:
        for question in result.interrupts:
            show(question)
        how = "run it again" if saved_as is None else f"continue with --session {saved_as} and no prompt,"
        note(f"hookbus: The run waits for an answer, and none was given. To give one, {how} at a terminal.")
        return _WAITING
    if result.stop_reason in ("end_turn", "stop_sequence"):
        return 0
    why = f"{result.reason.message} [{result.reason.code}]" if result.reason else result.stop_reason
    note(f"hookbus: The run ended early: {why}")
    return _FAILED
