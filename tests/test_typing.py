"""The examples and the manual's programs pass both type checkers, and both catch the usual slips."""

import inspect
import re
import shutil
import subprocess
import sys

import pytest

from actors import Agent, _typing, query
from tests.test_docs import PROGRAMS, ROOT

SLIPS = """
from pydantic import BaseModel

from actors import Agent, BlockingAgent, Claude, ToolContext, query, tool
from hookbus import Actor, AfterToolCallEvent, BeforeToolCallEvent, Bus, Request, guard

class Triage(BaseModel):
    urgent: bool

class Total(Request[int], frozen=True): ...

@guard(priorty=1)  # wrong
def misspelt(event: BeforeToolCallEvent) -> None: ...

def before(event: BeforeToolCallEvent) -> None:
    event.cancel = "no"
    event.cancle = True  # wrong
    event.cancel = 1.5  # wrong
    event.tool_name = "other"  # wrong
    event.input["path"] = "other"  # wrong
    event.interrupt("sure", answer_type=bool).upper()  # wrong

def after(event: AfterToolCallEvent) -> None:
    event.result = "text"
    print(event.result.text)

async def ask(bus: Bus, actor: Actor) -> str:
    return await bus.ask(actor, Total())  # wrong

@tool(timout=5)  # wrong
def slow(context: ToolContext) -> None:
    context.progress(3)  # wrong

class Deps:
    customer: str

@tool
def balance(context: ToolContext[Deps], untyped: ToolContext) -> int:
    print(context.context.customer.upper(), untyped.context.anything)
    print(context.context.custmer)  # wrong
    print(ToolContext[Deps](context=3))  # wrong
    return context.context.customer  # wrong

async def run(agent: Agent, blocking: BlockingAgent) -> None:
    Agent("claude-sonnet")  # wrong
    Agent(Claude(), sytem="Be brief.")  # wrong
    BlockingAgent(Claude(), max_turn=3)  # wrong
    BlockingAgent(Claude(), max_turns="3")  # wrong
    await query("Hi.", system_prompt="Be brief.")  # wrong
    await agent.invoke("Hi.", ouput=Triage)  # wrong
    await agent.resume({}, retire=["old"])  # wrong
    agent.stream("Hi.", contxt=1)  # wrong
    blocking.invoke("Hi.", hook=[before])  # wrong
    blocking.stream(answer={})  # wrong
    blocking.as_tool(descripton="Helps.")  # wrong
    print(agent.invoke("Hi.").text)  # wrong
    await blocking.invoke("Hi.")  # wrong
    print((await agent.invoke("Hi.")).txt)  # wrong
    print((await agent.invoke("Hi.", output=Triage)).output.urgnt)  # wrong
"""
OUTPUTS = """
from typing import Any, Literal, assert_type

from pydantic import BaseModel

from actors import Agent, BlockingAgent, query

class Triage(BaseModel): ...
class Refusal(BaseModel): ...

async def run(agent: Agent, blocking: BlockingAgent) -> None:
    assert_type((await agent.invoke("Hi.")).output, Any)
    assert_type((await agent.invoke("Hi.", output=Triage, context=1)).output, Triage)
    assert_type((await agent.invoke("Hi.", output=list[Triage])).output, list[Triage])
    assert_type((await agent.invoke("Hi.", output=Triage | Refusal)).output, Triage | Refusal)
    assert_type((await agent.invoke("Hi.", output=Literal["a", "b"])).output, Literal["a", "b"])
    assert_type((await agent.resume({}, output=Triage)).output, Triage)
    assert_type((await query("Hi.", output=Triage, system="Be brief.")).output, Triage)
    assert_type(blocking.invoke("Hi.", output=Triage).output, Triage)
    assert_type(blocking.resume(output=Triage).output, Triage)
    async with agent.stream("Hi.", output=Triage) as events:
        assert_type(events.result.output, Triage)
    with blocking.stream(answers={}, output=Triage) as blocked:
        assert_type(blocked.result.output, Triage)
"""
CHECKERS = {
    "mypy": ["--strict", "--config-file=", f"--cache-dir={ROOT / '.mypy_cache' / 'examples'}", "."],
    "pyright": ["--pythonpath", sys.executable, "."],
}


@pytest.mark.parametrize("checker", CHECKERS)
def test_only_the_slips_are_errors(checker, tmp_path):
    shutil.copytree(ROOT / "docs" / "examples", tmp_path, dirs_exist_ok=True)
    for name, code in {**PROGRAMS, "slips": SLIPS, "outputs": OUTPUTS}.items():
        (tmp_path / f"{name}.py").write_text(code)
    command = [sys.executable, "-m", checker, *CHECKERS[checker]]
    said = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True).stdout
    found = set(re.findall(r"(\w+)\.py:(\d+)\S* (?:- )?error", said))
    expected = {("slips", str(n)) for n, line in enumerate(SLIPS.splitlines(), 1) if line.endswith("# wrong")}
    assert found == expected, said


@pytest.mark.parametrize(
    ("declared", "functions", "apart"),
    [
        (_typing.AgentOptions, [Agent.__init__], {"model", "hooks"}),
        (_typing.InvokeOptions, [Agent.invoke], {"prompt", "output"}),
        (_typing.ResumeOptions, [Agent.resume], {"answers", "output"}),
        (_typing.StreamOptions, [Agent.invoke, Agent.resume, Agent.stream], {"prompt", "output", "options"}),
        (_typing.QueryOptions, [query, Agent.__init__], {"prompt", "output", "options"}),
        (_typing.DelegateOptions, [Agent.as_tool], set()),
    ],
)
def test_the_options_that_checkers_know_are_those_that_are_taken(declared, functions, apart):
    taken = {name for function in functions for name in inspect.signature(function).parameters}
    assert declared.__optional_keys__ == taken - {"self", *apart}
