"""`hookbus demo`: a scripted model, the real file tools, and three subscribers."""

from __future__ import annotations

import sys
import tempfile
from contextlib import suppress
from pathlib import Path

import click

from hookbus import BeforeToolCallEvent, Interrupt, Reason, Subscribable, guard

from ..agent import Agent
from ..files import file_tools
from ..policies import Redact
from ..stores import open_store
from ..testing import ScriptedModel, call, turn
from ._dialogue import Narrator, answer, ask_the_user, decisions, describe
from ._options import save_option
from ._terminal import attended

_FILES = {".env": "API_TOKEN=sk-demo-4f9a1c77\n", "old.log": "Nothing of note.\n"}
_PROMPT = "Switch debugging on, and clear out the old log."


@guard(tools="write_file")
def protect_env(event: BeforeToolCallEvent) -> None:
    if event.input["path"].lower() == ".env":
        event.cancel = Reason("protected_file", "The file .env may not be changed.")


@click.command
@save_option
async def demo(store: str | None) -> None:
    """See a secret redacted, a write blocked and a deletion approved.

    It plays a scripted run on a scratch folder, and needs no key.
    """
    saving = None if store is None else open_store(store)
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
        redact = Redact(r"sk-[\w-]+", replacement="[redacted]", name="redact_secrets")
        hooks: list[Subscribable] = [redact, protect_env, ask_the_user, Narrator(sys.stdout)]
        async with Agent(model, tools=file_tools(folder), hooks=hooks, name="demo", store=saving) as agent:
            result = await agent.invoke(_PROMPT)
            while result.interrupts:
                answers = {question.id: await _answer(agent, question) for question in result.interrupts}
                result = await agent.resume(answers, by="you" if attended() else "the demo")
        print("\nWho decided what:", *decisions(result), sep="\n")
        leaked = any("sk-demo" in repr(list(request.messages)) for request in model.requests)
        print("\nChecked afterwards:")
        print(f"  the model {'saw' if leaked else 'never saw'} the secret")
        print(f"  .env is {'unchanged' if (folder / '.env').read_text() == _FILES['.env'] else 'changed'}")
        print(f"  old.log is {'still there' if (folder / 'old.log').exists() else 'gone'}")
    if store is not None:
        print(f"\nSaved as session {agent.session_id}.")


async def _answer(agent: Agent, question: Interrupt) -> object:
    if not attended():
        subject = describe(question.tool_name or "", question.input or {})
        print(f"  The run is paused. Allow {subject}? yes (no terminal, so the demo answers for you)")
        return True
    with suppress(EOFError):
        return await answer(agent, question)
    return False
