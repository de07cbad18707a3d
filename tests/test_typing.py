"""The examples and the manual's programs pass both type checkers, and both catch the usual slips."""

import re
import shutil
import subprocess
import sys

import pytest

from tests.test_docs import PROGRAMS, ROOT

SLIPS = """
from hookbus import Actor, AfterToolCallEvent, BeforeToolCallEvent, Bus, Request, guard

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
"""
CHECKERS = {
    "mypy": ["--strict", "--config-file=", f"--cache-dir={ROOT / '.mypy_cache' / 'examples'}", "."],
    "pyright": ["--pythonpath", sys.executable, "."],
}


@pytest.mark.parametrize("checker", CHECKERS)
def test_only_the_slips_are_errors(checker, tmp_path):
    shutil.copytree(ROOT / "docs" / "examples", tmp_path, dirs_exist_ok=True)
    for name, code in {**PROGRAMS, "slips": SLIPS}.items():
        (tmp_path / f"{name}.py").write_text(code)
    command = [sys.executable, "-m", checker, *CHECKERS[checker]]
    said = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True).stdout
    found = set(re.findall(r"(\w+)\.py:(\d+)\S* (?:- )?error", said))
    expected = {("slips", str(n)) for n, line in enumerate(SLIPS.splitlines(), 1) if line.endswith("# wrong")}
    assert found == expected, said
