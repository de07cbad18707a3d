"""The suite works. Its times are not judged here."""

import importlib.util
import json
import os
import subprocess
import sys
from pathlib import Path

import pytest

PEERS = ("strands", "pluggy", "blinker", "pyee", "autogen_core", "pykka", "pydantic_ai", "agents", "langchain")


def bench(*arguments, prelude="pass"):
    code = f"import runpy, sys; {prelude}; runpy.run_module('benchmarks', run_name='__main__')"
    command = [sys.executable, "-c", code, "--quick", *map(str, arguments)]
    return subprocess.run(command, cwd=Path(__file__).parent.parent, capture_output=True, text=True)


def test_every_case_runs_and_is_written_as_json(tmp_path):
    done = bench("--json", tmp_path / "run.json")
    assert done.returncode == 0, done.stderr
    outcomes = {outcome["key"]: outcome for outcome in json.loads((tmp_path / "run.json").read_text())["outcomes"]}
    assert outcomes.keys() >= {"sync-0", "sync-1", "sync-10", "sync-100", "ask", "turn", "claude", "memory", "import"}
    timed = [outcome for outcome in outcomes.values() if outcome["unit"] in ("µs", "ms")]
    assert all(figure["median"] > 0 for outcome in timed for figure in outcome["figures"].values())
    if all(map(importlib.util.find_spec, PEERS)):
        assert not any(outcome["skipped"] for outcome in outcomes.values())


def test_a_missing_peer_is_named_and_skipped():
    done = bench("sync-1", prelude="sys.modules['pluggy'] = None")
    assert done.returncode == 0, done.stderr
    assert ["pluggy", "skipped:", "not", "installed"] in [line.split() for line in done.stdout.splitlines()]


@pytest.mark.parametrize(("factor", "code"), [(1e-6, 1), (1e6, 0)])
def test_a_ratio_that_is_worse_than_before_fails_the_run(tmp_path, factor, code):
    path = tmp_path / "earlier.json"
    bench("bystanders", "--json", path)
    earlier = json.loads(path.read_text())
    earlier["outcomes"][0]["figures"]["other tools"]["samples"][0] *= factor
    earlier["outcomes"][0]["figures"]["other events"]["samples"][0] *= 1e6
    path.write_text(json.dumps(earlier))
    done = bench("bystanders", "--compare", path)
    assert (done.returncode, done.stdout.count("REGRESSED bystanders: other tools")) == (code, code)


def test_a_contender_that_skips_its_work_is_caught():
    done = bench("sync-1", prelude="import hookbus; hookbus.Bus.subscribe = lambda *args: None")
    assert done.returncode == 1
    assert "The work was not done" in done.stderr


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [(["snyc-1"], "no case is named 'snyc-1'"), (["--compare", os.devnull], "is not a file that --json wrote")],
)
def test_a_wrong_argument_is_refused_before_anything_runs(arguments, cause):
    done = bench(*arguments)
    assert (done.returncode, done.stdout) == (2, "")
    assert cause in done.stderr


def test_a_comparison_with_nothing_in_common_fails(tmp_path):
    path = tmp_path / "earlier.json"
    path.write_text(json.dumps({"machine": "", "versions": {}, "outcomes": []}))
    done = bench("bystanders", "--compare", path)
    assert (done.returncode, "NOTHING COMPARED" in done.stdout) == (1, True)


def counts(*arguments, prelude="pass"):
    code = f"import runpy; {prelude}; runpy.run_module('benchmarks.counts', run_name='__main__')"
    command = [sys.executable, "-c", code, *map(str, arguments)]
    return subprocess.run(command, cwd=Path(__file__).parent.parent, capture_output=True, text=True)


def test_counts_pass_their_own_baseline_and_fail_when_dispatch_does_more_or_a_case_is_missing(tmp_path):
    path = tmp_path / "baseline.json"
    assert counts("--baseline", path, "--update").returncode == 0
    assert counts("--baseline", path).returncode == 0
    baseline = json.loads(path.read_text())
    del baseline["ask"]
    path.write_text(json.dumps(baseline))
    done = counts("--baseline", path, prelude="import hookbus; hookbus._routes._ALWAYS_TIMED = 10**9")
    verdicts = {line[:24].strip(): line[24:] for line in done.stdout.splitlines()}
    assert done.returncode == 1
    assert "REGRESSED" in verdicts["10 sync hooks"]
    assert "NO BASELINE" in verdicts["ask"]
    assert "REGRESSED" not in verdicts["tell"]
