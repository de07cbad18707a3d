"""A guard pauses the run before each deletion, until a person has answered."""

import asyncio
import tempfile
from pathlib import Path

from actors import Agent
from actors.files import file_tools
from actors.testing import ScriptedModel, call
from hookbus import BeforeToolCallEvent, Interrupt, Reason, guard


@guard(tools="delete_file")
def confirm(event: BeforeToolCallEvent) -> None:
    # With no answer yet, `interrupt` ends this function and pauses the run. On resume it returns the answer.
    if not event.interrupt("delete", reason=f"Delete {event.input['path']}?", answer_type=bool):
        event.cancel = Reason("declined", "The user wants to keep this file.")


def ask_person(question: Interrupt) -> bool:
    """Stands in for a terminal, a chat message or a web form."""
    answer = "build.log" in question.reason
    print(question.reason, "yes" if answer else "no")
    return answer


async def main() -> None:
    deletions = [call("delete_file", path="build.log"), call("delete_file", path="thesis.tex")]
    model = ScriptedModel([call("list_files"), deletions, "I deleted build.log and kept thesis.tex."])
    with tempfile.TemporaryDirectory() as folder:
        for name in ("build.log", "thesis.tex"):
            Path(folder, name).touch()

        async with Agent(model, tools=file_tools(folder), hooks=[confirm]) as agent:
            result = await agent.invoke("Clear out this folder.")
            while result.interrupts:
                result = await agent.resume({question.id: ask_person(question) for question in result.interrupts})

        print(result.text)
        print("left:", [path.name for path in Path(folder).iterdir()])


if __name__ == "__main__":
    asyncio.run(main())
