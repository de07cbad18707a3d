"""Finding things in the console, and reading them."""

import re

import pytest
from playwright.sync_api import expect

from actors import tool
from actors.journal import Answered
from actors.stores import SQLiteStore
from actors.testing import call
from hookbus import AfterToolCallEvent, BeforeInvocationEvent, guard
from tests.console import shop
from tests.console.pages import CONTRAST, HOSTILE, conversation, go, press, question_of, send
from tests.console.server import TOKEN, Server, elsewhere, finish, journal
from tests.fake_api import FakeAPI, Reply, tool_use
from tests.postgres_server import postgres, postgres_url  # noqa: F401


def test_the_inbox_is_searched_by_any_text_of_a_question(page, store):
    elsewhere(store, "one", {"cents": 5, "to": "Zoë Quill"})
    elsewhere(store, "two", {"cents": 654, "to": "bob"})
    page.click("#to-inbox")
    for typed, found in (("zoe quill", ["one"]), ("654 treasurer bob", ["two"]), ("no such words", [])):
        page.fill("#inbox-find", typed)
        expect(page.locator("#questions h2 a")).to_have_text(found)
    expect(page.locator("#inbox-unmatched")).to_be_visible()


@pytest.mark.parametrize(("on", "typed"), [(BeforeInvocationEvent, "quince"), (AfterToolCallEvent, "refunded 7351")])
def test_the_inbox_is_searched_by_the_prompt_or_the_result_that_a_question_holds(page, store, on, typed):
    review = guard(lambda event: event.interrupt("review") and None, on=on, name="review")
    make_agent = shop.scripted([call("refund", amount=7351)], tools=[shop.refund], hooks=[review])
    elsewhere(store, on.__name__, "A quince, please.", make_agent=make_agent)
    go(page, "/", search=typed)
    expect(page.locator("#questions h2 a")).to_have_text([on.__name__])


def test_sessions_are_found_by_what_was_said_and_an_exact_id_comes_first(page, store):
    for session, prompt in (("walrus", "hello"), ("walrus-2", "hello"), ("zoo", "Where does the Walrus sleep?")):
        elsewhere(store, session, prompt)
    page.click("#to-sessions")
    page.keyboard.press("/")
    page.keyboard.type("walrus")
    expect(page.locator("#listing a")).to_have_text(["walrus", "walrus-2", "zoo"])
    expect(page.locator("#listing .snippet")).to_have_text("You said Where does the Walrus sleep?")
    expect(page.locator("#listing mark")).to_have_text("Walrus")
    finish(SQLiteStore(store).delete("zoo"))
    expect(page.locator("#listing a")).to_have_text(["walrus", "walrus-2"])


def test_the_place_in_a_list_survives_back_and_a_reload(page, store):
    for number in range(8):
        elsewhere(store, f"row-{number}", {"cents": number})
    page.set_viewport_size({"width": 1280, "height": 300})
    for path, part, links in (("/", "#inbox", "h2 a"), ("/sessions", "#sessions", "#listing a")):
        go(page, path, search="row-")
        expect(page.locator(part).locator(links)).to_have_count(8)
        last = page.locator(part).locator(links).last
        last.click()
        expect(page.locator("#session-status")).to_have_text("paused")
        for move in (page.go_back, page.reload):
            move()
            expect(last).to_be_in_viewport()
            expect(page.locator(f"{part} [type=search]")).to_have_value("row-")


def test_a_reply_is_markdown_that_loads_nothing_and_shows_each_address(page, store):
    text = "**bold** <b>raw</b> [bank](https://evil.example/x) ![dot](https://evil.example/d.png) [go](javascript:1)"
    elsewhere(store, "markdown", f"{text}\n\n| a |\n|--:|\n| 1 |")
    turns = conversation(page, "markdown")
    expect(turns.locator(".reply strong")).to_have_text("bold")
    expect(turns.locator(".reply")).to_contain_text("<b>raw</b> bank (https://evil.example/x)")
    expect(turns.locator(".reply td")).to_have_css("text-align", "right")
    assert turns.locator("img, .reply b, .said strong, [href^=javascript]").count() == 0


def test_json_is_indented_and_a_long_text_has_a_way_to_its_rest(page, store):
    @tool
    async def fetch(long: bool) -> str:
        """Fetch."""
        return "x" * 25_000 + "THE END" if long else '{"id":9007199254740993,"tags":["**a**"]}'

    turns = [[call("fetch", long=False), call("fetch", long=True)], "Done."]
    elsewhere(store, "texts", "Go.", make_agent=shop.scripted(turns, tools=[fetch]))
    short, long = conversation(page, "texts").locator("details").all()
    for each in (short, long):
        each.locator("summary").click()
    assert short.locator("pre").last.inner_text() == '{\n  "id": 9007199254740993,\n  "tags": [\n    "**a**"\n  ]\n}'
    press(long, "Show the other 5,007 characters")
    expect(long).to_contain_text("THE END")


def test_every_part_keeps_hostile_text_as_text_fits_a_phone_and_is_legible(page, store):
    session = HOSTILE[:-2]
    elsewhere(store, session, HOSTILE, {"cents": 1, "to": HOSTILE + "\u200b" + "x" * 300})
    expect(question_of(page, session)).to_contain_text("\\u202e\\u200b")
    page.set_viewport_size({"width": 390, "height": 800})
    steps = [
        (lambda: None, "#inbox .ask dd"),
        (lambda: page.click("#to-sessions"), "#listing tr"),
        (lambda: page.get_by_role("link", name=session).click(), "#asks .ask"),
        (lambda: page.click("#to-trace"), "#rows .row"),
    ]
    for move, landmark in steps:
        move()
        expect(page.locator(landmark).first).to_be_visible()
        assert (page.locator("img").count(), page.locator("script").count()) == (0, 1)
        assert page.evaluate("() => [...document.querySelectorAll('html, .scrolls')].every(e => e.scrollWidth <= 390)")
        for scheme in ("dark", "light"):
            page.emulate_media(color_scheme=scheme)
            background, contrast = page.evaluate(CONTRAST.replace("header *, section *, aside *", "#console *"))
            assert (background > 0.5) == (scheme == "light") and contrast >= 4.5
    assert page.evaluate("() => window.hit") is None


def test_the_token_leaves_the_address_and_without_it_the_page_shows_nothing(lee, store, server):
    elsewhere(store, "secret", {"cents": 5})
    lee.goto(f"{server.url}/#token={TOKEN}")
    lee.wait_for_url(f"{server.url}/#/")
    assert lee.context.cookies() == []
    question_of(lee, "secret")
    lee.click("#sign-out")
    lee.fill("#token", "wrong")
    lee.keyboard.press("Enter")
    expect(lee.locator("#gate")).to_contain_text("does not take that token")
    assert "secret" not in lee.content()
    lee.fill("#token", TOKEN)
    lee.keyboard.press("Enter")
    question_of(lee, "secret")


ON_CLAUDE = """
from actors import Agent
from actors.claude import Claude
from actors.policies import Approval
from tests.console.shop import pay

def make_agent(store, session):
    model = Claude(base_url={url!r}, api_key="dummy")
    return Agent(model, tools=[pay], hooks=[Approval()], store=store, session=session)
"""


def test_a_console_on_postgresql_streams_a_providers_reply(tabs, tmp_path, postgres_url):  # noqa: F811
    script = [
        Reply("On it.", tool_use("pay", cents=5)),
        "Paid the **plumber**.",
        Reply("Once upon a time " * 9, fault="stall"),
    ]
    with FakeAPI(script) as api:
        (tmp_path / "desk.py").write_text(ON_CLAUDE.format(url=api.url))
        server = Server(f"{tmp_path / 'desk.py'}:make_agent", "--store", postgres_url, "--token", TOKEN)
        try:
            page = tabs("kim", server)
            turns = conversation(page, "s")
            send(page, "Pay him.")
            press(page, "Approve")
            expect(turns.locator("strong")).to_have_text("plumber")
            send(page, "Tell a story.")
            expect(page.locator("#draft")).to_contain_text("Once upon a time")
            press(page, "Stop")
            expect(turns).to_contain_text(re.compile("Once upon a time.*Stopped by kim", re.DOTALL))
            go(page, "/sessions", search="plumb")
            expect(page.locator("#listing .snippet")).to_have_text("Paid the **plumber**.")
        finally:
            stopped = server.stop()
    page.close()
    assert stopped == (0, "Stopped.\n")  # A tab that is still open causes no complaint.
    assert [answer.by for answer in journal(postgres_url, "s", Answered)] == ["kim"] and api.refusals == []
