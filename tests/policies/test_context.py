"""`ResultLimit`, trimming by tokens and `ToolSearch`: what keeps a request small."""

import itertools
import json
import re

import anthropic
import pytest
from msgspec.structs import replace

from actors import Agent, Claude, tool
from actors.policies import Approval, Redact, ResultLimit, SlidingWindow, Summarize, ToolAccess, ToolSearch
from actors.replay import replay
from actors.stores import MemoryStore, SQLiteStore
from actors.testing import ScriptedModel, call
from hookbus import BeforeModelCallEvent, BeforeToolCallEvent, Document, Image, Message, guard, open_bus
from tests.fake_api import FakeAPI, Reply, tool_use

from .support import answering, calls, run, statuses


def returning(value, name="dump", description="Dump."):
    async def function(n: int = 0):
        return value

    return tool(function, name=name, description=description)


def summarize(**options):
    return Summarize(model=ScriptedModel(lambda request: "SUMMARY"), **options)


def size(messages):
    return sum(len(part.text.encode()) for message in messages for part in (message, *message.results))


either = pytest.mark.parametrize("policy", [SlidingWindow, summarize])


# ResultLimit.


async def test_a_long_result_keeps_its_ends_and_says_exactly_how_much_is_left_out():
    text = f"HEAD{'x' * 5_000_000}TAIL"
    result = await run([call("dump"), "done"], [returning(text)], [ResultLimit(200), ResultLimit(200, name="again")])
    sent = result.tool_calls[0].result.text
    start, left_out, end = re.fullmatch(r"(HEADx+)\n\[([\d,]+) characters were left out.*\]\n(x+TAIL)", sent).groups()
    assert (len(sent), len(start) + int(left_out.replace(",", "")) + len(end)) == (200, len(text))


async def test_a_result_within_the_limit_and_another_tools_are_left_alone():
    tools = [returning("x" * 100), returning("x" * 101, "other")]
    result = await run([call("dump"), call("other"), "done"], tools, [ResultLimit(100, tools="dump")])
    assert ([len(each.result.text) for each in result.tool_calls], result.decisions) == ([100, 101], ())


async def test_the_limit_covers_all_texts_together_and_errors_and_keeps_images():
    @tool
    async def broken() -> None:
        """Fail."""
        raise OSError("y" * 9000)

    image = Image(b"\x89PNG\r\n\x1a\n", "image/png")
    tools = [returning([*["x" * 90] * 50, image, Document(b"z" * 9000, "text/plain")]), broken]
    result = await run([call("dump"), call("broken"), "done"], tools, [ResultLimit(300)])
    many, failed = (each.result for each in result.tool_calls)
    assert (len(many.text), many.text[-1], many.content[1:]) == (300, "z", (image,))
    assert (len(failed.text), failed.is_error) == (300, True)


async def test_a_secret_is_redacted_before_a_cut_could_part_it():
    for place in range(60, 80):
        dump = returning(f"{'x' * place} key-0123456789 {'x' * 500}")
        result = await run([call("dump"), "done"], [dump], [ResultLimit(200), Redact(r"key-\d{10}")])
        assert "key-" not in result.tool_calls[0].result.text


# Tokens.


@either
@pytest.mark.parametrize("letter", ["x", "語"])
async def test_a_history_is_trimmed_by_its_size_and_keeps_its_task(policy, letter):
    model = ScriptedModel([*calls(40, "dump"), "done"])
    await run(model, [returning(letter * 900)], [policy(tokens=8000)], "THE TASK")
    sent = [list(request.messages) for request in model.requests]
    assert 18_000 < max(map(size, sent)) <= 8000 * 3
    assert {messages[0].text for messages in sent} == {"THE TASK"}
    assert {result.text for messages in sent for result in messages[-1].results} == {letter * 900}
    assert sum(after[: len(before)] == before for before, after in itertools.pairwise(sent)) >= 30


@either
async def test_results_that_no_cut_could_fit_lose_their_middles_and_the_conversation_stays(work, policy):
    model = ScriptedModel([*calls(3), calls(3, "dump"), "done"])
    await run(model, [work, returning(f"HEAD{'x' * 3_000_000}TAIL")], [policy(tokens=10_000)])
    last = model.requests[-1].messages
    assert (len(last), size(last) < 30_000) == (9, True)
    assert {(result.text[:4], result.text[-4:]) for result in last[-1].results} == {("HEAD", "TAIL")}


async def test_an_image_counts_as_a_provider_counts_it_and_not_by_its_bytes():
    model = ScriptedModel([*calls(3, "dump"), "done"])
    await run(model, [returning(Image(b"x" * 900_000, "image/png"))], [SlidingWindow(tokens=10_000)])
    assert [type(r.content[0]) for message in model.requests[-1].messages for r in message.results] == [Image] * 3


@pytest.mark.parametrize(("n", "tokens"), [(6, 100_000), (100, 1500)])
async def test_of_both_limits_the_tighter_holds(n, tokens):
    model = ScriptedModel([*calls(12, "dump"), "done"])
    await run(model, [returning("x" * 1500)], [SlidingWindow(n, tokens=tokens)])
    assert max(len(request.messages) for request in model.requests) == 5


@pytest.mark.parametrize(
    ("make", "fix"),
    [
        (SlidingWindow, "tokens=100_000"),
        (lambda: Summarize(tokens=5, keep=2), "keep=20"),
        (lambda: SlidingWindow(tokens=1e5), "whole number"),
        (lambda: ResultLimit(10), "100 or more"),
        (lambda: ToolSearch([returning("")]), "name or a glob"),
    ],
)
def test_a_wrong_setting_is_refused_with_its_fix(make, fix):
    with pytest.raises((TypeError, ValueError), match=fix):
        make()


# ToolSearch.

SHOP = [
    returning("Refunded.", "shop_refund", "Pay money back to a customer."),
    returning("Two.", "shop_listInvoices", "Show what was billed."),
    returning("Gone.", "shop_erase", "Delete a customer for good."),
    returning("Noon.", "clock", "Tell the time."),
]


def search(query):
    return call("search_tools", query=query)


def names(request):
    return [spec.name for spec in request.tools]


@pytest.mark.parametrize(
    ("query", "expected"),
    [
        ("refunding", ["shop_refund"]),
        ("find an invoice", ["shop_listInvoices"]),
        ("shop_erase", ["shop_erase"]),
        ('DELETE "customers" NEAR( * -', ["shop_erase"]),
        ("time", []),
        ("zebra", []),
        ("", []),
    ],
)
async def test_a_tool_is_offered_once_a_search_has_found_it(query, expected):
    model = ScriptedModel([search(query), "done"])
    (made,) = (await run(model, SHOP, [ToolSearch("shop_*")])).tool_calls
    assert list(map(names, model.requests)) == [["clock", "search_tools"], ["clock", "search_tools", *expected]]
    assert (made.status, "No tool matches" in made.result.text) == ("ok", not expected)


async def test_a_tool_cannot_be_called_before_it_is_found_and_is_guarded_after():
    @guard(tools="shop_erase")
    def never(event: BeforeToolCallEvent):
        event.cancel = True

    script = [call("shop_refund"), search("refund erase"), call("shop_refund"), call("shop_erase"), "done"]
    assert statuses(await run(script, SHOP, [ToolSearch("*"), never])) == ["invalid", "ok", "ok", "cancelled"]


async def test_what_another_hook_hides_cannot_be_found():
    model = ScriptedModel([search("customer"), "done"])
    result = await run(model, SHOP, [ToolSearch("shop_*"), ToolAccess(deny="shop_erase")])
    assert ("erase" in result.tool_calls[0].result.text, names(model.requests[1])[2:]) == (False, ["shop_refund"])


@pytest.mark.parametrize("edit", [{"description": "Translated."}, {"input_schema": {"type": "object"}}])
async def test_a_hook_may_edit_the_tools(edit):
    def translate(event: BeforeModelCallEvent):
        event.tools = [replace(spec, **edit) for spec in event.tools]

    model = ScriptedModel([search("refund"), "done"])
    await run(model, SHOP, [translate, ToolSearch("shop_*")])
    assert list(map(names, model.requests)) == [["clock", "search_tools"], ["clock", "search_tools", "shop_refund"]]
    assert model.requests[0].tools[-1].description.startswith(edit.get("description", "Find more"))


async def test_a_search_and_what_it_found_outlast_restarts_and_stay_in_their_session(tmp_path):
    model = ScriptedModel([search("refund"), call("shop_refund"), "done", "again", "other"])

    def agent(session):
        hooks = [ToolSearch("shop_*"), Approval()]
        return Agent(model, tools=SHOP, hooks=hooks, store=SQLiteStore(tmp_path / "runs.db"), session=session)

    result = None
    while result is None or result.interrupts:
        async with agent("s") as restarted:
            result = await (restarted.resume(answering(result)) if result else restarted.invoke("Refund."))
    for session in ("s", "t"):
        async with agent(session) as restarted:
            await restarted.invoke("And now?")
    assert statuses(result) == ["ok", "ok"]
    assert ["shop_refund" in names(request) for request in model.requests] == [False, True, True, True, False]


@pytest.mark.parametrize("handoff", [False, True])
@pytest.mark.parametrize("own", ["none", "the same", "an equal", "another"])
async def test_each_agent_searches_its_own_tools(own, handoff):
    policy = ToolSearch("shop_*")
    hooks = {"none": [], "the same": [policy], "an equal": [ToolSearch("shop_*")], "another": [ToolSearch("*_e*")]}[own]
    inner = ScriptedModel([search("erase"), "done"])
    clerk = Agent(inner, tools=SHOP[1:3], hooks=hooks, name="clerk").as_tool(handoff=handoff)
    await run(
        outer := ScriptedModel([search("refund"), call("clerk", prompt="go"), "done"]), [SHOP[0], clerk], [policy]
    )
    assert list(map(names, outer.requests[:2])) == [["clerk", "search_tools"], ["clerk", "search_tools", "shop_refund"]]
    first = {"none": ["shop_listInvoices", "shop_erase"], "another": ["shop_listInvoices", "search_tools"]}
    assert names(inner.requests[0]) == first.get(own, ["search_tools"])
    assert names(inner.requests[1])[-1] == "shop_erase"


async def test_it_works_among_the_tools_too_and_is_refused_where_it_could_not():
    await run(model := ScriptedModel(["done"]), [*SHOP, ToolSearch("shop_*")], [])
    assert names(model.requests[0]) == ["clock", "search_tools"]
    with pytest.raises(ValueError, match="'shops_\\*' matches no tool"):
        await run([], SHOP, [ToolSearch("shops_*")])
    async with open_bus() as bus:
        bus.subscribe(ToolSearch("shop_*"))
        with pytest.raises(ValueError, match="agent's hooks="):
            await bus.spawn(Agent(model, tools=SHOP))


async def test_a_run_under_all_three_replays_as_it_went():
    def hooks():
        return [ToolSearch("shop_*"), ResultLimit(900), SlidingWindow(tokens=1000)]

    model = ScriptedModel([search("refund"), call("shop_refund"), *calls(6, "dump"), search("erase"), "done"])
    async with Agent(
        model, tools=[*SHOP, returning("x" * 5000)], hooks=hooks(), store=(store := MemoryStore())
    ) as agent:
        await agent.invoke("Go.")
    assert [report.differences async for report in replay(store, hooks())] == [()]


# All together.

LARGEST_REQUEST = 100_000  # Bytes on the wire. The tools alone are more, and one result is twenty times that.


def without_cache_marks(value):
    return json.loads(json.dumps(value), object_hook=lambda part: {k: part[k] for k in part if k != "cache_control"})


async def test_500_tools_and_results_of_megabytes_make_small_requests_whose_start_changes_only_at_a_trim():
    huge = "row;" * 500_000
    tools = [returning(huge, f"report_{n}", f"The report on topic{n}. {'More words. ' * 20}") for n in range(500)]
    steps = [
        tool_use("search_tools", query=f"topic{n}") if n % 10 == 0 else tool_use(f"report_{n // 10 * 10}")
        for n in range(99)
    ]
    hooks = [ToolSearch("report_*"), ResultLimit(4000), SlidingWindow(tokens=25_000)]
    with FakeAPI([*map(Reply, steps), "Done."]) as api:
        async with anthropic.AsyncAnthropic(base_url=api.url, api_key="dummy") as client:
            model = Claude(client=client)
            model._server = replace(model._server, loads_tools=True)  # As Anthropic's own service does.
            async with Agent(model, tools=tools, hooks=hooks, system="Be thorough.") as agent:
                result = await agent.invoke("THE TASK")
    assert (result.text, statuses(result), api.refusals) == ("Done.", ["ok"] * 99, [])
    assert max(len(json.dumps(body)) for body in api.requests) < LARGEST_REQUEST
    # A deferred tool is no part of what the provider caches.
    cached = [
        [[each for each in body["tools"] if not each.get("defer_loading")], body["system"], *body["messages"]]
        for body in without_cache_marks(api.requests)
    ]
    breaks = sum(after[: len(before)] != before for before, after in itertools.pairwise(cached))
    assert 0 < breaks == sum(decision.slot == "history" for decision in result.decisions) <= 10
    assert agent.messages[0] == Message.user("THE TASK")


async def test_a_description_in_a_script_without_spaces_is_found():
    tools = [returning("", "orders", "查询客户的订单。"), returning("", "weather", "今日の天気を調べる。")]
    result = await run([search("订单"), search("天気"), "done"], tools, [ToolSearch("*")])
    found = [made.result.text.splitlines()[1:] for made in result.tool_calls]
    assert found == [["orders: 查询客户的订单。"], ["weather: 今日の天気を調べる。"]]
