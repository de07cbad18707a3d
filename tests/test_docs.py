"""The manual's programs run and type-check, and its links lead somewhere."""

import os
import re
import subprocess
import sys
from pathlib import Path

import pytest

from tests.fake_api import FakeAPI, Reply, tool_use

ROOT = Path(__file__).parent.parent
PAGES = [ROOT / "README.md", ROOT / "CHANGELOG.md", *sorted((ROOT / "docs").rglob("*.md"))]


def programs(page):
    """A page's whole programs. Fragments are fenced as `py`."""
    return re.findall(r"^```python\n(.*?)^```", page.read_text(), re.DOTALL | re.MULTILINE)


PROGRAMS = {
    re.sub(r"\W", "_", f"{page.relative_to(ROOT).with_suffix('')}_{number}"): code
    for page in PAGES
    for number, code in enumerate(programs(page), 1)
}


def run(code, folder, typed="", **environment):
    (folder / "program.py").write_text(code)
    environment = {**os.environ, "PYTHONPATH": str(ROOT), **environment}
    command = [sys.executable, "program.py"]
    done = subprocess.run(command, cwd=folder, env=environment, input=typed, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    return done.stdout


@pytest.mark.parametrize("name", [name for name in PROGRAMS if name != "README_1"])
def test_a_program_in_the_manual_runs(name, tmp_path):
    run(PROGRAMS[name], tmp_path)


@pytest.mark.parametrize(("typed", "status"), [("y\n", "ok"), ("n\n", "cancelled")])
def test_the_readmes_agent_deletes_only_when_told_to(tmp_path, typed, status):
    (tmp_path / "old.log").touch()
    with FakeAPI([Reply(tool_use("delete_file", path="old.log")), "Finished."]) as api:
        said = run(PROGRAMS["README_1"], tmp_path, typed, ANTHROPIC_BASE_URL=api.url, ANTHROPIC_API_KEY="dummy")
    assert f"delete_file {status}" in said
    assert said.endswith("Finished.\n")
    assert (tmp_path / "old.log").exists() == (status == "cancelled")


@pytest.mark.parametrize("page", PAGES, ids=lambda page: str(page.relative_to(ROOT)))
def test_links_lead_somewhere(page):
    prose = re.sub(r"```.*?```|`[^`\n]*`", "", page.read_text(), flags=re.DOTALL)
    for path, anchor in re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", prose):
        target = page.parent / path if path else page
        assert target.exists(), path
        if anchor:
            headings = re.findall(r"^#+ (.*)", target.read_text(), re.MULTILINE)
            assert anchor in [re.sub(r"[^\w -]", "", title).replace(" ", "-").lower() for title in headings]
