"""What each example prints. Those of a bridge or a whole application are run beside that part's other tests."""

import asyncio
import logging
import re
import runpy
import textwrap
from pathlib import Path

import pytest
import trio.testing

import hookbus
from tests import loops

TESTS = Path(__file__).parent
EXAMPLES = TESTS.parent / "docs/examples"

PRINTS = {
    "triage.py": """
        workshop: Bring it on Tuesday.
        billing waits for approval: Allow this call to refund?
        billing waits for review: You have 40 euros back.
        billing: You have 40 euros back.
        workshop: We open at nine.
        billing was last told: You deal with payments. Ines has 40 euros of credit.
    """,
    "from_anvia.py": "['no_refund_right']",
    "from_seepient.py": """
        calling deploy {'target': 'staging'}
        deploy took 0 s: staging is up
        step: tool_call
        step: text
        end_turn 2 0
        It is deployed.
    """,
    "from_strands_typescript.py": """
        [removed]
        $1.50 now, $1.50 in the session
        The budget of $1 is spent.
    """,
    "from_syntic.py": """
        cancelled: That folder is closed.
        I could not save it.
    """,
    "transaction.py": """
        ok: Moved 30 from ann to bob.
        error: LookupError: There is no account named eve.
        error: IntegrityError: CHECK constraint failed: balance >= 0
        balances: {'ann': 70, 'bob': 30}
    """,
    "writer_and_critic.py": """
        writer to critic: Draft 1
        critic to writer: Shorter, please.
        ...
        writer to critic: Draft 10
        critic to writer: Approved.
        20 messages
        the session 'writer' holds 42 messages
        the session 'critic' holds 40 messages
    """,
    "ticket_pool.py": """
        1000 tickets: {'billing': 250, 'engineering': 500, 'shipping': 250}
        at 250 model calls a second, the last began after 3 s
    """,
    "supervised_tree.py": """
        connection 1 is open
        the cache is empty
        figs cost 4
        connection 1 is closed
        Connection failed with ConnectionResetError; restarting: True
        connection 2 is open
        the cache is empty
        pears cost 5
        1 request failed
        connection 2 is closed
    """,
    "alerts.py": """
        warning: back_up took 0.3 s
        critical: migrate [tool_error] PermissionError
        critical: main-model [authentication] ModelError
        failed: The key was revoked.
    """,
    "analytics.py": """
        both runs are done: 600 tokens in, 45 out
        tool_used {'tool': 'forecast', 'status': 'ok', 'characters': 15}
        run_ended {'how': 'end_turn', 'tokens': 430}
        run_ended {'how': 'end_turn', 'tokens': 215}
    """,
    "audit_trail.py": """
        ok: paid 80 to NL02-7731
        cancelled: Payments are capped at 500 euros.
        cancelled: Refused, because the observer 'Trail.record' failed (OSError).
        {"tool": "pay", "allowed": true, "decisions": {}}
        {"tool": "pay", "allowed": false, "decisions": {"cap": "over_cap"}}
    """,
    "blocking.py": """
        drop_table cancelled: Refused by policy.
        write_file cancelled: The secrets folder is read-only. Write somewhere else.
        write_file ok: wrote 12 characters to app.toml
        decided by never_drop [cancelled]
        decided by protect_secrets [protected_path]
    """,
    "business_rules.py": """
        {'country': 'DE', 'discount': 20}: 160.0
        {'country': 'US', 'discount': 0}: We sell in DE and FR only.
        {'country': 'FR', 'discount': 0}: The call ran, but its result was withheld. The price list is wrong.
    """,
    "context_injection.py": """
        You get 25 days.
        refused: Ask Payroll about salaries. [off_topic]
        system: You answer staff questions. The user works in Lisbon.
        prompt: How much PTO do I get? (PTO means paid time off.)
    """,
    "cost_tracking.py": """
        $0.18 now, $0.18 in the session
        It balances.
        $0.36 now, $0.54 in the session
        stopped after 2 tool calls: The budget of $0.50 is spent. [over_budget]
        $0.00 now, $0.54 in the session
        stopped after 0 tool calls: The budget of $0.50 is spent. [over_budget]
    """,
    "delete_approval.py": """
        Delete build.log? yes
        Delete thesis.tex? no
        I deleted build.log and kept thesis.tex.
        left: ['thesis.tex']
    """,
    "limiters.py": """
        What causes tides?
          ok: found tides
          ok: found moon
          cancelled: You have had your 2 calls to search. Do not retry.
          ok: read page 1
          cancelled: You have had your 3 calls. Answer with what you have.
        And waves?
          ok: found wind
    """,
    "own_actors.py": """
        6 units: sold at 18.00
        5 units: 14.40 is below cost
        5 units: out of stock
        4 units: sold at 20.00
    """,
    "redaction.py": """
        the log has: host=db1 password=[hidden] pool=8
        the log has: ConnectionError: no answer from host=db1 password=[hidden]
        the model has: host=db1 password=[hidden] pool=8 (is_error=False)
        the model has: ConnectionError: no answer from host=db1 password=[hidden] (is_error=True)
    """,
    "request_policy.py": """
        guest: Cancelling is not available. ['role_cannot_cancel']
        ben: PermissionError: That booking is someone else's. []
        ana: cancelled B7 []
    """,
    "session_resources.py": """
        database opened
        session monday began
        session monday ended with ['Call Ana']
        database closed
        failed: The provider is down.
    """,
    "several_agents.py": """
        assistant (depth 1) send_mail cancelled: 1
        manager (depth 0) assistant ok: 1
        support (depth 0) send_mail cancelled: 1
        support (depth 0) send_mail ok: 2
    """,
    "sliding_window.py": """
        messages in each request: [1, 3, 5, 7, 9, 5, 7, 9, 5, 7, 9]
        the last request begins: When does the contract renew?
        It renews in May.
    """,
    "stacked_policies.py": """
        the supervisor is asked about 900 euros
        offered: ['look_up', 'credit']
        ok: Ana has the account [redacted]
        cancelled: The reviewer refused this call. Do not try it again.
        ok: credited 20
        ok: credited 30
        cancelled: The limit of 2 calls to credit is reached. Do not try again: go on with what you have.
    """,
    "step_callbacks.py": """
        step: ['restart']
        error: hook_error in broken: ConnectionError('The dashboard is down.')
        error: tool_error in restart: LookupError('There is no service named mail.')
        step: I found no mail service.
        finish: end_turn, 1 call, 680 tokens
    """,
    "streaming.py": """
        git fetch: Only git log and git status may run.
        git log: 3 commits
        Three commits are new. [end_turn]
    """,
    "testing_a_guard.py": """
        passed: test_a_small_order_goes_through
        passed: test_a_large_order_reaches_the_buyer
        passed: test_a_declined_order_gives_a_safe_reason
        passed: test_a_runaway_order_never_runs_and_ends_the_run
    """,
    "three_states.py": """
        120 bolts.
          invocation_state: {'ticket': 'T-1', 'items': ['bolts']}
          state: {'lookups': 1}
          messages: 4
        45 nuts.
          invocation_state: {'ticket': 'T-2', 'items': ['nuts']}
          state: {'lookups': 2}
          messages: 8
    """,
}
TIMED = {"alerts.py", "analytics.py", "ticket_pool.py"}


def run(name):
    runpy.run_path(str(EXAMPLES / name), run_name="__main__")


@pytest.fixture
def exact_time(monkeypatch):
    """Sleeps take just their time, however busy the machine is. Not for threads, which a mock clock does not await."""

    async def pinned(main):
        hookbus.set_now(0)
        await main

    clock = trio.testing.MockClock(autojump_threshold=0)
    monkeypatch.setattr(asyncio, "run", lambda main: loops.run("asyncio", pinned, main, clock=clock))


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("name", PRINTS)
def test_an_example_prints_its_outcome(name, capsys, request):
    if name in TIMED:
        request.getfixturevalue("exact_time")
    run(name)
    assert capsys.readouterr().out.strip() == textwrap.dedent(PRINTS[name]).strip()


def test_the_logging_plugin_times_the_call_and_the_invocation(exact_time, caplog):
    with caplog.at_level(logging.INFO):
        run("logging_plugin.py")
    assert caplog.messages == [
        "planner began",
        "find_train called with {'to': 'Ghent'}",
        "find_train ended (ok) in 0.2 s",
        "planner ended (end_turn) in 0.2 s",
    ]


def shipped():
    files = (path for path in EXAMPLES.iterdir() if path.name != "README.md")
    return sorted(path for path in files if not path.name.startswith((".", "__")))


def test_every_example_is_named_by_a_test():
    tests = "\n".join(path.read_text(encoding="utf-8") for path in TESTS.rglob("*.py"))
    assert [path.name for path in shipped() if not re.search(rf"""["'/]{re.escape(path.name)}["'/]""", tests)] == []


def test_the_index_links_every_example_and_nothing_else():
    linked = re.findall(r"^\| \[.+?\]\(([^/)]+)", (EXAMPLES / "README.md").read_text(encoding="utf-8"), re.MULTILINE)
    assert sorted(linked) == [path.name for path in shipped()]
