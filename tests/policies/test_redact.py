import json
import random
import re

import anyio
import pytest

from actors import Agent, ModelError, tool
from actors.policies import AuditLog, Redact, Retry
from actors.stores import SQLiteStore
from actors.testing import ScriptedModel, call, dispatch, turn
from hookbus import (
    AfterModelCallEvent,
    AfterToolCallEvent,
    BeforeModelCallEvent,
    Document,
    TextDeltaEvent,
    observer,
    open_bus,
)

from .support import once, run

# Joined here, so that no scanner takes this file for a leak.
KEY = "sk-ant-" + "api03-Zq7Zq7Zq7Zq7Zq7Zq7_x"
PEM = "-----BEGIN RSA PRIVATE" + " KEY-----\nMIIB\nZq7=\n-----END RSA PRIVATE KEY-----"
STOCK = Redact(*Redact.KEYS, *Redact.PERSONAL)


async def scrubbed(redact, result):
    return (await dispatch(AfterToolCallEvent(tool_name="t", result=result), redact)).event.result.text


async def streamed(hooks, *turns):
    deltas = []
    result = await run(list(turns), [], [hooks, observer(lambda event: deltas.append(event.text), on=TextDeltaEvent)])
    assert result.text == "".join(deltas)
    return deltas


async def test_a_secret_reaches_no_model_store_or_log(tmp_path):
    @tool
    async def read(fail: bool) -> object:
        """Read."""
        if fail:
            raise OSError(f"bad key {KEY}")
        return {"users": [{KEY: {"note": f"line\n{KEY}"}}]}

    model = ScriptedModel([[call("read", fail=False), call("read", fail=True)], f"It is {KEY}."])
    hooks = [AuditLog(tmp_path / "audit", payloads=True), STOCK]
    async with Agent(model, tools=[read], hooks=hooks, store=SQLiteStore(tmp_path / "db")) as agent:
        result = await agent.invoke([f"Use {KEY}", Document(KEY.encode(), "text/plain", KEY)])
    assert result.text == "It is [redacted]."
    assert json.loads(result.tool_calls[0].result.text) == {"users": [{"[redacted]": {"note": "line\n[redacted]"}}]}
    assert (result.tool_calls[1].result.text, result.tool_calls[1].result.is_error) == (
        "OSError: bad key [redacted]",
        True,
    )
    assert agent.messages[0].content[0] == Document(b"[redacted]", "text/plain", "[redacted]")
    assert KEY not in repr(model.requests)
    assert not [path.name for path in tmp_path.iterdir() if b"Zq7" in path.read_bytes()]


async def test_prompts_that_come_by_other_ways_are_scrubbed_too():
    inner = ScriptedModel(["ok", "ok"])

    def inject(event: BeforeModelCallEvent):
        event.system = f"The key is {KEY}"

    def nag(event: AfterModelCallEvent):
        if event.depth and len(inner.requests) == 1:
            event.follow_up = f"Try {KEY}"

    @tool
    async def ask() -> str:
        """Ask."""
        return (await Agent(inner).invoke(f"Check {KEY}")).text

    await run(once(call("ask")), [ask], [STOCK, inject, nag])
    request = inner.requests[-1]
    assert [request.system, *(m.text for m in request.messages)] == [
        *("The key is [redacted]", "Check [redacted]", "ok", "Try [redacted]")
    ]


@pytest.mark.parametrize("secret", [KEY, PEM, "ann.lee@example.co.uk", "4111 1111 1111 1111"])
async def test_a_secret_split_at_any_offset_is_caught(secret):
    text = f"a {secret} z"
    for chunks in [list(text), *([text[:i], text[i:]] for i in range(1, len(text)))]:
        assert "".join(await streamed(STOCK, turn(chunks=chunks))) == "a [redacted] z"


async def test_text_streams_before_the_reply_ends(autojump_clock):
    seen = []

    class Slow(ScriptedModel):
        async def respond(self, request):
            for piece in ("Hello, ", "the key ", KEY[:9], KEY[9:], " is it"):
                await request.on_text(piece)
                await anyio.sleep(1)
            return await super().respond(request)

    listen = observer(lambda event: seen.append((anyio.current_time(), event.text)), on=TextDeltaEvent)
    await run(Slow([turn()]), [], [Redact(*Redact.KEYS), listen])
    assert [each for each in seen if each[1]] == [(0, "Hello, "), (1, "the key "), (4, "[redacted] is it")]


async def test_a_stream_is_scrubbed_as_its_whole_text_would_be():
    patterns = [
        *(r"ab+", r"a|abc", r"bca", r"a.*c", r"(?s)a.*?cc", r"\bab\b", r"-\bb", r"a\Bb", r"(?<=a-)\w+", r"a(?=bc)"),
        *(r"b(?!-c)", r"^ab", r"(?m)^c+$", r"(?i)AB{2}", r"(\w)\1-", r"c\Z", r"[\b\]$]?cb", r"(?x) c - a  # why"),
    ]
    rng = random.Random(4)
    for _ in range(300):
        chosen = rng.sample(patterns, rng.randint(1, 3))
        chunks = ["".join(rng.choices("aabbcc- \n", k=rng.randint(1, 3))) for _ in range(12)] + ["."]
        whole = await scrubbed(redact := Redact(*chosen, replacement="#"), "".join(chunks))
        async with open_bus() as bus:
            bus.subscribe(redact)
            deltas = [await bus.publish(TextDeltaEvent(text=chunk, final=chunk == ".")) for chunk in chunks]
        assert "".join(delta.text for delta in deltas) == whole, (chosen, chunks)


async def test_a_match_may_be_of_any_length():
    chunks = ["x <<", *["secret " * 3] * 3000, ">> y"]
    assert "".join(await streamed(Redact(r"(?s)<<.*?>>"), turn(chunks=chunks))) == "x [redacted] y"


async def test_what_a_failed_attempt_held_back_does_not_join_the_next(autojump_clock):
    broken = turn(chunks=[KEY[:12]], error=ModelError("lost", retryable=True))
    assert "".join(await streamed([STOCK, Retry()], broken, "Hello.")) == "Hello."


async def test_replies_that_stream_at_once_stay_apart():
    class Taking(ScriptedModel):
        async def respond(self, request):
            for piece in request.messages[0].text + KEY:
                await request.on_text(piece)
                await anyio.sleep(0)
            return await super().respond(request)

    async def one(n):
        assert (await run(Taking([turn()]), [], [STOCK], f"{n}: ")).text == f"{n}: [redacted]"

    async with anyio.create_task_group() as group:
        for n in range(5):
            group.start_soon(one, n)


async def test_two_instances_and_a_hook_that_holds_the_stream_back_work_together():
    def hold(event: AfterModelCallEvent):
        pass

    for extra in ([], [hold]):
        hooks = [Redact("cat"), Redact("dog", replacement="***"), *extra]
        assert "".join(await streamed(hooks, turn(chunks="a cat, a dog"))) == "a [redacted], a ***"


@pytest.mark.parametrize(
    ("patterns", "result", "expected"),
    [
        (["abcd", "cdef"], "xabcdefx", "x[redacted]x"),
        (["cd", "abcdef"], "xabcdefx", "x[redacted]x"),
        ([r"[a-z]{8}"], "password [redacted]", "[redacted] [redacted]"),
        ([re.compile("pin", re.I)], "PIN", "[redacted]"),
        ([r"token=\S+"], {"a": "token=1", "b": 2}, '{"a":"[redacted]","b":2}'),
        ([r"^\d{4}$"], ["1234", "12345"], '["[redacted]","12345"]'),
        ([re.escape('p"a\\s\ns')], {"k": 'p"a\\s\ns'}, '{"k":"[redacted]"}'),
        (["Zoë"], json.dumps({"body": json.dumps(["Zoë"])}), r'{"body": "[\"[redacted]\"]"}'),
        ([r'"pin":\d+'], {"pin": 1234}, "{[redacted]}"),
        (["secret"], '[broken "\\q secret', '[broken "\\q [redacted]'),
    ],
)
async def test_matches(patterns, result, expected):
    assert await scrubbed(Redact(*patterns), result) == expected


async def test_the_stock_patterns_catch_their_kinds_and_spare_ordinary_text():
    for secret in (
        *("AKIA" + "A2" * 8, "AIza" + "b" * 35, "ghp_" + "c" * 36, "github_pat_" + "d" * 30, "glpat-" + "e" * 20),
        *("xoxb-" + "1-" * 9, "sk_live_" + "f" * 24, "sk-" + "g" * 48, ".".join(["eyJ" + "h" * 12] * 3)),
        *("Bearer " + "i" * 30, "AWS_SECRET_ACCESS_KEY=" + "j" * 40, PEM[:40], "josé@example.com", "078-05-1120"),
        *("3782 822463 10005", "+44 20 7946 0958", "(202) 555-0143", "GB82 WEST 1234 5698 7654 32"),
    ):
        assert await scrubbed(STOCK, f"see {secret}") == "see [redacted]"
    assert await scrubbed(STOCK, "postgres://ann:pw@db/x") == "postgres[redacted]db/x"
    plain = "task-management-system-overview 2026-01-15T10:00:00+01:00 0.4111111111111111 1767225600000 http://a:80/b"
    assert await scrubbed(STOCK, plain) == plain


async def test_ten_megabytes_are_read_to_the_end():
    rows = [{"id": n, "text": "word " * 200} for n in range(10_000)]
    text = await scrubbed(Redact(*Redact.KEYS), [*rows, {"last": KEY}])
    assert json.loads(text) == [*rows, {"last": "[redacted]"}]


def test_a_pattern_is_not_in_the_name_or_in_an_error():
    assert "hunter2" not in repr(Redact("hunter2"))
    with pytest.raises(ValueError, match="Pattern 2") as caught:
        Redact("a", "hunter2(")
    assert "hunter2" not in str(caught.value)


@pytest.mark.parametrize(("last", "rewritten"), [("noon.", False), ("ann@example.com.", True)])
async def test_holding_text_back_is_no_decision(last, rewritten):
    result = await run([turn(chunks=["Sent", " to", f" {last}"])], [], [STOCK])
    assert [decision.slot for decision in result.decisions] == ["text"] * rewritten
