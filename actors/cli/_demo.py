"""`hookbus demo`: a scripted model, the real file tools, and three subscribers."""

from __future__ import annotations

import argparse
import re
import sys
import tempfile
from contextlib import suppress
from pathlib import Path

from hookbus import AfterToolCallEvent, BeforeToolCallEvent, Interrupt, Reason, Subscribable, guard, hook

from ..agent import Agent
from ..files import file_tools
from ..stores import open_store
from ..testing import ScriptedModel, call, turn
from ._dialogue import Narrator, answer, ask_the_user, decisions, describe
from ._terminal import Commands, attended

_FILES = {".env": "API_TOKEN=sk-demo-4f9a1c77\n", "old.log": "Nothing of note.\n"}
_PROMPT = "Switch debugging on, and clear out the old log."


def register(commands: Commands) -> None:
    summary = "see a write blocked, a secret redacted and a deletion approved, with no key"
    parser = commands.add_parser(
        "demo", help=summary, description=f"Play a scripted run on a scratch folder: {summary}."
    )
    parser.add_argument("--store", help="save the session here: a SQLite file or a postgresql:// URL")
    parser.set_defaults(run=_demo)


@hook
def redact_secrets(event: AfterToolCallEvent) -> None:
    if (text := re.sub(r"sk-[\w-]+", "[redacted]", event.result.text)) != event.result.text:
        event.result = text


@guard(tools="write_file")
def protect_env(event: BeforeToolCallEvent) -> None:
    if event.input["path"].lower() == ".env":
        event.cancel = Reason("protected_file", "The file .env may not be changed.")


async def _demo(args: argparse.Namespace) -> int:
    store = None if args.store is None else open_store(args.store)
    model = ScriptedModel(
        [
            turn(text="I'll look at the settings first.", calls=[call("read_file", path=".env")]),
            turn(text="Now I'll switch debugging on.", calls=[call("write_file", path=".env", content="DEBUG=1\n")]),
            turn(text="That was refused. On to the log.", calls=[call("delete_file", path="old.log")]),
            "That is all I can do.",
        ]
    )
    with tempfile.TemporaryDirectory(prefix="hookbus-demo-") as scratch:
        folder = Path(scratch)
        for name, content in _FILES.items():
            (folder / name).write_text(content)
        print("The model is SCRIPTED: no key, no network. The tools, the hooks and the scratch folder are real.")
        print(f"\n> {_PROMPT}\n")
        hooks: list[Subscribable] = [redact_secrets, protect_env, ask_the_user, Narrator(sys.stdout)]
        async with Agent(model, tools=file_tools(folder), hooks=hooks, name="demo", store=store) as agent:
            result = await agent.invoke(_PROMPT)
            while result.interrupts:
                answers = {question.id: await _answer(question) for question in result.interrupts}
                result = await agent.resume(answers, by="you" if attended() else "the demo")
        print("\nWho decided what:", *decisions(result), sep="\n")
        leaked = any("sk-demo" in repr(list(request.messages)) for request in model.requests)
        print("\nChecked afterwards:")
        print(f"  the model {'saw' if leaked else 'never saw'} the secret")
        print(f"  .env is {'unchanged' if (folder / '.env').read_text() == _FILES['.env'] else 'changed'}")
        print(f"  old.log is {'still there' if (folder / 'old.log').exists() else 'gone'}")
    if store is not None:
        print(f"\nSaved as session {agent.session_id}.")
    return 0


async def _answer(question: Interrupt) -> object:
    if not attended():
        subject = describe(question.tool_name or "", question.input or {})
        print(f"  The run is paused. Allow {subject}? yes (no terminal, so the demo answers for you)")
        return True
    with suppress(EOFError):
        return await answer(question)
    return False
