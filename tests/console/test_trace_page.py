"""The page of `hookbus trace --html`, in headless Chromium, from a file and with no network."""

import runpy
from pathlib import Path

import pytest
from trio.testing import MockClock

from actors import Agent, Answer
from actors.cli import main
from actors.policies import Approval
from actors.stores import SQLiteStore, read_entries
from actors.testing import ScriptedModel, call, turn
from hookbus import BeforeToolCallEvent, Usage, guard
from tests.console.pages import CONTRAST, HOSTILE
from tests.console.server import apart, finish
from tests.loops import run
from tests.replay.support import record


@pytest.fixture(scope="module")
def tab(browser):
    """One for all the tests, since a window costs Chromium more than a test does."""
    trouble, page = [], browser.new_page(offline=True)
    page.on("pageerror", trouble.append)
    page.on("console", lambda message: trouble.append(message.text))
    page.on("request", lambda request: request.url.endswith("/run.html") or trouble.append(request.url))
    return page, trouble


@pytest.fixture
def visit(tab, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    page, trouble = tab
    trouble.clear()
    page.set_viewport_size({"width": 1360, "height": 900})

    def visit(session):
        assert apart(main, ["trace", "runs.db", session, "--html", "run.html"]) == 0
        page.goto((tmp_path / "run.html").as_uri())
        return page

    yield visit
    assert trouble == []


@pytest.fixture
def desk(visit):
    example = runpy.run_path(str(Path(__file__).parents[2] / "docs/examples/support_desk.py"))
    apart(lambda: run("asyncio", example["main"], clock=MockClock(autojump_threshold=0)))
    return visit("ticket-4711")


def save(*args, session="s", **options):
    async def in_one_commit():
        entries = [entry async for entry in read_entries(await record(*args, session=session, **options), session)]
        async with SQLiteStore("runs.db").lease(session, lambda reason: None) as lease:
            await lease.append(0, entries, "idle")

    finish(in_one_commit())


def words(page, selector):
    return [" ".join(text.split()) for text in page.locator(selector).all_inner_texts()]


def press(page, *keys):
    for key in keys:
        page.keyboard.press(key)
    return page.inner_text("#details .name")


def test_the_first_screen_says_who_decided_what_and_where_the_time_went(desk):
    assert words(desk, "#deciders button") == [
        "✕ 1 blocked customers_only send_email",
        "✎ 1 rewritten hide_cards find_order",
        "✓ 1 approved dana refund",
        "• 1 retried retry track_parcel",
    ]
    assert words(desk, "#legend div")[:3] == ["Models 850 ms", "Tools 1.4 s", "Awaiting answers 2.0 s"]
    wait, track = desk.locator(".bar.shortened").bounding_box(), desk.locator(".track").first.bounding_box()
    assert wait["width"] < track["width"] / 3  # It is over half of the run.


def test_a_filter_keeps_a_steps_ancestors_and_a_click_opens_its_details(desk):
    desk.click("#filters >> text=Failed")
    assert words(desk, ".label b") == ["support", "shipping", "shipping", "track_parcel"]
    desk.click("#deciders >> text=dana")
    desk.click(".label >> text=refund")
    assert "Refunded $420 on A-1042." in desk.inner_text("#details")
    desk.fill("#search", "no such text")
    assert (words(desk, "#count"), words(desk, "[role=treeitem]")) == (["0 of 18 steps"], [])


def test_the_keyboard_reaches_everything(desk):
    assert press(desk, "Home", "n") == "find_order"
    assert press(desk, "n", "n", "p") == "track_parcel"
    assert press(desk, "ArrowLeft", "ArrowLeft") == "shipping" and desk.locator("[role=treeitem]").count() == 13
    assert press(desk, "ArrowRight", "ArrowRight") == "prompt"
    assert desk.get_attribute("#list", "aria-activedescendant") == desk.get_attribute("[aria-selected=true]", "id")
    assert press(desk, "/", *"outside", "Enter", "Enter") == "send_email"
    assert (desk.locator(":focus").get_attribute("id"), words(desk, "#count")) == ("details", ["1 of 18 steps"])
    assert press(desk, "Escape", "Escape", "End") == "claude-sonnet-4-5"
    assert press(desk, "/", "Tab", "Tab", "Tab", "Enter") == "find_order"  # The filter "Rewritten".


def test_light_and_dark_are_both_legible(desk):
    for scheme in ("light", "dark"):
        desk.emulate_media(color_scheme=scheme)
        background, contrast = desk.evaluate(CONTRAST)
        assert (background > 0.5) == (scheme == "light") and contrast >= 4.5


def test_hostile_text_stays_text(visit):
    refuse = guard(lambda event: event.stop(HOSTILE), on=BeforeToolCallEvent, name=HOSTILE, tools="refund")
    script = [
        turn(HOSTILE, calls=[call(HOSTILE, **{HOSTILE: 1}), call("echo", text=HOSTILE), call("refund", amount=1)])
    ]
    save(script, [refuse, Approval(name=f"{HOSTILE}2")], prompt=HOSTILE, session=HOSTILE[:-2], name=HOSTILE[:-2])
    page = visit(HOSTILE[:-2])
    for row in range(page.locator("[role=treeitem]").count()):
        page.locator("[role=treeitem]").nth(row).click()
        assert (page.locator("img").count(), page.locator("script").count()) == (0, 2)
    page.click(".label >> text=echo")
    assert words(page, "pre")[-1] == HOSTILE.replace("\u202e", "\\u202e")
    assert page.inner_text("h1") == HOSTILE[:-2] and page.evaluate("() => window.hit") is None


def test_ten_thousand_steps_are_drawn_a_screen_at_a_time(visit):
    @guard
    def needle(event: BeforeToolCallEvent):
        event.cancel = event.input["amount"] == 7777

    batches = [[call("refund", amount=n) for n in range(start, start + 500)] for start in range(0, 10_000, 500)]
    save([*batches, "Done."], [needle])
    page = visit("s")
    assert words(page, "#count") == ["10,023 steps"]
    assert press(page, "n") == "refund" and "7777" in words(page, "[aria-selected=true]")[0]
    assert press(page, "End") == "scripted" and page.locator("*").count() < 1000
    page.fill("#search", "refunded 9999")
    assert words(page, "#count") == ["1 of 10,023 steps"] and "9999" in page.inner_text("#details")


def test_a_paused_session_says_who_asks_what_since_when(visit):
    save([call("refund", amount=1)], [Approval(name="boss")], answer=None)
    page = visit("s")
    assert words(page, "#waiting")[0].startswith("? Waiting boss asks about refund Allow this call to refund? since ")
    assert page.inner_text("#details .name") == "approval" and "0.0 ms" not in words(page, "#legend .question b")


def test_a_refusal_and_an_edit_are_counted_once(visit):
    def answer(question):
        return question.input["amount"] == 1 and Answer(True, input={"amount": 5})

    save([call("refund", amount=1), call("refund", amount=2), "Done."], [Approval()], answer=answer)
    assert words(visit("s"), "#deciders button") == ["✕ 1 refused dana refund", "✓ 1 approved dana refund"]


def test_search_finds_what_the_screen_shows_and_never_hides_what_a_card_selects(desk):
    for phrase in ("blocked by", "Asked  by big_refunds", "to: sales@example.net, text", "60 ms"):
        desk.fill("#search", phrase)
        assert words(desk, "#count") == ["1 of 18 steps"], phrase
    desk.click("#deciders >> text=dana")
    assert (desk.input_value("#search"), words(desk, ".label b")[-1]) == ("", "approval")


def test_each_row_and_each_model_has_its_cost(desk):
    assert words(desk, "#rows .cost")[:4] == ["$0.0408", "", "$0.0072", ""]
    assert words(desk, "#models button") == [
        "claude-sonnet-4-5 $0.0360 5 calls, 9,600 tokens",
        "claude-haiku-4-5 $0.0048 2 calls, 3,840 tokens",
    ]


def test_on_a_phone_a_bar_has_most_of_the_width(desk):
    desk.set_viewport_size({"width": 390, "height": 800})
    assert desk.evaluate("() => document.querySelector('.track').offsetWidth") > 240
    assert desk.evaluate("() => document.documentElement.scrollWidth") == 390


def test_details_start_from_their_top_and_right_to_left_text_keeps_its_place(visit):
    save([call("echo", text="line\n" * 300), call("echo", text="row\n" * 300), call("echo", שם="דנה", גיל=41), "Done."])
    page = visit("s")
    page.locator(".label >> text=echo").first.click()
    page.evaluate("() => { document.getElementById('details').scrollTop = 500 }")
    page.locator(".label >> text=echo").nth(1).click()
    assert page.evaluate("() => document.getElementById('details').scrollTop") == 0
    places = [page.locator(f".label >> text={word}").bounding_box()["x"] for word in ("שם", "דנה", "גיל", "41")]
    assert places == sorted(places)


def test_the_dearest_model_comes_first_and_a_card_says_what_it_hides(visit):
    def delegate(id):
        return Agent(ScriptedModel([turn("Hi.", usage=Usage(1000))], id=id), name=id.split("-")[1]).as_tool()

    names = ["claude-haiku-4-5", "claude-opus-4-1", "claude-sonnet-4-5"]
    calls = [call(name.split("-")[1], prompt="Go.") for name in names]
    save([*calls, "Done."], tools=[delegate(name) for name in names])
    page = visit("s")
    assert words(page, "#models .clip") == ["claude-opus-4-1", "claude-sonnet-4-5"]
    page.click("#models >> text=/Show \\d more/")
    assert "claude-haiku-4-5" in words(page, "#models .clip")
