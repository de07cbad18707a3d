"""What the stock patterns take and leave, and the ways into a conversation other than a prompt or a result."""

import json
import random
import uuid

import pytest

from actors import Agent
from actors.policies import Redact
from actors.testing import ScriptedModel, dispatch
from hookbus import (
    AfterModelCallEvent,
    BeforeImportEvent,
    BeforeModelCallEvent,
    Message,
    ReasonEvent,
    Text,
    TextDeltaEvent,
    Thinking,
    ThinkingDeltaEvent,
    ToolInputDeltaEvent,
    ToolProgressEvent,
    ToolResult,
    ToolUse,
    open_bus,
)

from .test_redact import KEY, STOCK, scrubbed


def card(prefix, length):
    body = (prefix + "1234567890" * 2)[: length - 1]
    total = sum(sum(divmod(int(digit) * (2 - place % 2), 10)) for place, digit in enumerate(reversed(body)))
    return body + str(-total % 10)


def grouped(number, gap):
    return gap.join(number[place : place + 4] for place in range(0, len(number), 4))


async def pieces(redact, kind, chunks, **fields):
    async with open_bus() as bus:
        bus.subscribe(redact)
        events = [kind(text=chunk, **fields) for chunk in chunks] + [kind(text="", final=True, **fields)]
        return [(await bus.publish(event)).text for event in events]


NETWORKS = [("4", 13), ("4", 16), ("4", 19), ("55", 16), ("2221", 16), ("37", 15), ("301", 14), ("36", 14)]
NETWORKS += [("3589", 16), ("6011", 16), ("644", 16), ("62", 19), ("81", 16), ("5018", 13), ("6759", 18), ("2200", 16)]


@pytest.mark.parametrize(("prefix", "length"), NETWORKS)
async def test_a_card_goes_however_it_is_written_and_an_id_of_its_shape_stays(prefix, length):
    number = card(prefix, length)
    wide = number.translate({ord("0") + digit: 0xFF10 + digit for digit in range(10)})
    for written in (number, wide, *(grouped(number, gap) for gap in " -\u00a0")):
        assert await scrubbed(STOCK, f"卡号{written}です") == "卡号[redacted]です"
        assert "".join(await pieces(STOCK, TextDeltaEvent, f"no. {written}.")) == "no. [redacted]."
    other = number[:-1] + str((int(number[-1]) + 1) % 10)
    assert await scrubbed(STOCK, other) == other


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("4111 1111 1111 1111 123", "[redacted] 123"),
        ("2512 4111 1111 1111 1111", "2512 [redacted]"),
        ("4111111111111111-5555555555554444", "[redacted]-[redacted]"),
        ("BE68 5390 0754 7034 EUR", "[redacted] EUR"),
        ("iban_NO9386011117947、", "iban_[redacted]、"),
        (f"key%3a{KEY} line\\n{KEY} value{KEY}", "key%3a[redacted] line\\n[redacted] value[redacted]"),
        ("redis://:p#ss?@host mysql://u:12345@host", "redis[redacted]host mysql[redacted]host"),
    ],
)
async def test_a_secret_is_found_beside_its_neighbours(text, expected):
    assert await scrubbed(STOCK, text) == expected


async def test_ids_ports_and_words_stay():
    rng = random.Random(1)
    ids = [str(uuid.UUID("".join(rng.choices("0123456789" * 9 + "abcdef", k=32)))) for _ in range(2000)]
    ids += ["ab" + "".join(rng.choices("0123456789" * 3 + "abcdef", k=36)) + "cd" for _ in range(2000)]
    ids += [f"DE{rng.getrandbits(120):030X}" for _ in range(2000)]
    assert (await scrubbed(STOCK, " ".join(ids))).split() == ids
    text = "kiosk-admin-interface-for-the-lobby benchmark_test_SomethingQuiteLong1 http://[::1]:80?to=a@b //x:80,a@b"
    assert await scrubbed(Redact(*Redact.KEYS), text) == text


def test_the_stock_patterns_have_the_name_under_which_sessions_were_stored():
    assert STOCK.name == "Redact(#03675a)"


async def test_a_long_text_is_scrubbed_as_its_short_parts_would_be():
    part = f"Mail ann@example.com, 2512 4111 1111 1111 1111 or {KEY}; PIN 12, not 4111111111111112.\n"
    redact = Redact(*Redact.KEYS, *Redact.PERSONAL, r"(?i)\bpin (\d)\d")
    assert await scrubbed(redact, part * 1000) == await scrubbed(redact, part) * 1000


def nested(text, depth):
    """With escapes that do not double at each level."""
    for _ in range(depth):
        text = '["' + text.replace("\\", "\\u005c").replace('"', "\\u0022") + '"]'
    return text


async def test_json_in_strings_is_read_twenty_levels_down_and_withheld_below_that():
    clean = await scrubbed(Redact("Zoë"), nested(r'"Zo\u00eb is here"', 15))
    assert len(clean) < 10_000
    for _ in range(15):
        [clean] = json.loads(clean)
    assert clean == '"[redacted] is here"'
    clean = await scrubbed(Redact("Zoë"), nested(r'"Zo\u00eb"', 200))
    assert "[redacted]" in clean and "Zo" not in clean


async def test_a_passage_that_is_unchanged_keeps_its_citations_which_are_scrubbed_too():
    def cited(text, quote):
        return Text(text, {"citations": [{"cited_text": quote, "encrypted_index": "+12345678901"}]})

    blocks = [
        Text("Ask ann@exa"),
        cited("mple.com, who knows.", "a"),
        cited(" Or Bo.", "bo@example.com"),
        cited(" Or Cy.", "c"),
    ]
    event = (await dispatch(AfterModelCallEvent(message=Message.assistant(*blocks)), STOCK)).event
    assert event.message == Message.assistant(
        "Ask [redacted], who knows.", cited(" Or Bo.", "[redacted]"), cited(" Or Cy.", "c")
    )


async def test_an_imported_history_is_scrubbed_in_every_part():
    def history(word, *thinking):
        return [
            Message.user(word),
            Message.assistant(*thinking, word, ToolUse("c1", "t", {"to": [word]})),
            Message.user(ToolResult.of(word, call_id="c1")),
        ]

    async with open_bus() as bus:
        bus.subscribe(STOCK)
        event = await bus.publish(BeforeImportEvent(messages=history(KEY, Thinking({"thinking": KEY}))))
    assert event.messages == history("[redacted]")


@pytest.mark.parametrize("kind", [ReasonEvent, ToolProgressEvent])
async def test_reasons_notes_and_progress_are_scrubbed(kind):
    async with open_bus() as bus:
        bus.subscribe(STOCK)
        assert (await bus.publish(kind(text=f"Got {KEY}"))).text == "Got [redacted]"


async def test_a_calls_input_is_scrubbed_as_it_streams_with_its_escapes_undone():
    text = json.dumps({"to": "Zoë 🙂", "body": 'a "b"\nACCT-12\\', "pin": 1234, "Zoë": ""})
    redact = Redact("Zoë", r"\bACCT-\d+", r"1234", replacement="0")
    for chunks in [text, *([text[:cut], text[cut:]] for cut in range(len(text)))]:
        shown = "".join(await pieces(redact, ToolInputDeltaEvent, chunks, call_id="c"))
        assert json.loads(shown) == {"to": "0 🙂", "body": 'a "b"\n0\\', "pin": 0, "0": ""}
    assert await pieces(redact, ToolInputDeltaEvent, ['{"a": "so f', "ar"]) == ['{"a": "so f', "ar", ""]


async def test_each_kind_call_and_attempt_streams_apart():
    streams = [(TextDeltaEvent, {}), (TextDeltaEvent, {"attempt": 2}), (ThinkingDeltaEvent, {})]
    streams += [(ToolInputDeltaEvent, {"call_id": "a"}), (ToolInputDeltaEvent, {"call_id": "b"})]
    async with open_bus() as bus:
        bus.subscribe(STOCK)
        for piece, final, shown in ((KEY[:9], False, ""), (KEY[9:], True, "[redacted]")):
            for kind, fields in streams:
                assert (await bus.publish(kind(text=piece, final=final, **fields))).text == shown


async def test_a_prompt_that_a_hook_puts_among_those_already_read_is_read():
    def edit(event: BeforeModelCallEvent):
        if len(event.messages) == 5:
            event.messages = [*event.messages[:2], Message.user(KEY), *event.messages[3:]]

    model = ScriptedModel(lambda request: "ok")
    async with Agent(model, hooks=[STOCK, edit]) as agent:
        for prompt in "abcd":
            await agent.invoke(prompt)
    assert [request.messages[2].text for request in model.requests[1:]] == ["b", "[redacted]", "b"]


@pytest.mark.parametrize("unit", ["-----BEGIN PRIVATE" + " KEY-----\n", "AB12 ", "BE68 5390 0754 7034 and "])
async def test_a_long_stream_that_keeps_looking_like_a_match_is_scrubbed_as_a_whole_text_is(unit):
    text = unit * 600 + KEY
    chunks = [text[start : start + 8] for start in range(0, len(text), 8)]
    assert "".join(await pieces(STOCK, TextDeltaEvent, chunks)) == await scrubbed(STOCK, text)
