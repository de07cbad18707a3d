"""The prompt box and the queue lose nothing and repeat nothing."""

import json
import re

import pytest
from playwright.sync_api import expect

from actors.journal import Answered, Ended, Prompted, Started
from tests.console.pages import conversation, expect_state, go, press, question_of, send, trace
from tests.console.server import elsewhere, journal


@pytest.fixture
def done(tmp_path):
    """The file for which `work` waits."""
    yield tmp_path / "done"
    (tmp_path / "done").touch()


def start_work(page, session, done, *queued):
    turns = conversation(page, session)
    send(page, f"work {done}")
    expect(turns.locator(".running")).to_contain_text("half way")
    for text in queued:
        send(page, text)
        expect(page.locator("#queued .said").last).to_contain_text(f"dana · waiting its turn{text}")
    return turns


def prompts(store, session):
    return [entry.message.text for entry in journal(store, session, Prompted)]


def test_a_conversation_streams_stops_and_is_steered(page, store, done):
    page.click("#new-session")
    session, place = page.inner_text("#session-id"), page.locator("#send").bounding_box()
    send(page, "ramble")
    expect(page.locator("#draft")).to_have_text("Once upon a time")
    page.reload()
    expect(page.locator("#draft")).to_have_text("Once upon a time")
    assert page.locator("#send").bounding_box() == place  # Steer has not taken it.
    press(page, "Stop")
    expect(page.locator("#turns")).to_contain_text(re.compile(r"ramble.*Once upon a time.*Stopped by dana", re.DOTALL))
    expect(page.locator("#draft")).to_be_hidden()
    start_work(page, session, done)
    send(page, "no, this", "Control+Enter")
    expect(page.locator("#queued")).to_contain_text("dana · steering")
    done.touch()
    expect(page.locator("#turns")).to_contain_text(re.compile("Steered by dana.*You said no, this", re.DOTALL))
    expect(page.locator("#session-status")).to_have_text("done")
    expect(page.locator("#queued")).to_be_empty()
    assert [ended.stop_reason for ended in journal(store, session, Ended)] == ["cancelled", "steered", "end_turn"]
    assert {started.by for started in journal(store, session, Started)} == {"dana"}


def test_a_queued_prompt_outlasts_a_dropped_connection_and_a_reload_and_runs_once(page, lee, store, done):
    turns = start_work(page, "queue", done, "second", "third")
    page.evaluate("() => link.connect()")  # It closes the socket that it had.
    conversation(lee, "queue")
    for reload in (False, True):
        if reload:
            page.reload()
        for tab in (page, lee):
            expect(tab.locator("#queued p")).to_have_text(["second", "third"])
            expect(tab.locator("#prompt")).to_have_value("")
    press(page.locator("#queued .said").last, "Take back")
    expect(page.locator("#prompt")).to_have_value("third")
    done.touch()
    expect(turns).to_contain_text("You said second")
    expect(page.locator("#queued")).to_be_empty()
    assert prompts(store, "queue")[1:] == ["second"]


def test_a_prompt_that_a_stop_dropped_stays_with_the_reason_and_can_be_sent_again(page, lee, store, done):
    turns = start_work(page, "dropped", done, "second")
    conversation(lee, "dropped")
    press(lee, "Stop")
    expect(page.locator("#queued")).to_contain_text("not sentsecondlee stopped the run before its turn came.")
    expect(turns.locator("summary")).to_contain_text(re.compile(r"cut short[\d.]+ m?s"))
    press(page, "Send again")
    expect(turns).to_contain_text("You said second")
    expect(page.locator("#queued")).to_be_empty()
    assert prompts(store, "dropped")[1:] == ["second"]


def test_a_prompt_that_a_pause_dropped_stays_with_the_reason(page, done):
    start_work(page, "overtaken", done, "ship", "third")
    done.touch()
    expect(page.locator("#queued")).to_contain_text("not sentthirdThe run before it is paused")
    expect(page.locator("#queued")).not_to_contain_text("resume(")


def test_after_a_crash_the_pages_catch_up_and_keep_what_was_typed(page, lee, store, server, done):
    elsewhere(store, "restart", {"cents": 5})
    question = question_of(lee, "restart")
    question.get_by_label("Note for the model").fill("Typed before.")
    start_work(page, "killed", done, "second")
    server.kill()
    expect(lee.locator("#connection")).to_have_text("Reconnecting")
    press(question, "Approve")
    expect(question).to_contain_text("nothing was sent")
    server.start()
    expect(lee.locator("#trouble")).to_be_hidden()
    press(question, "Approve")
    expect(question).to_contain_text("Approved by lee")
    assert [answer.note for answer in journal(store, "restart", Answered)] == ["Typed before."]

    expect(page.locator("#queued")).to_contain_text("not sentsecondThe server does not have this prompt")
    expect(page.locator("#session-status")).to_have_text("crashed")
    expect_state(page, "killed", "work", "outcome unknown")
    conversation(page, "killed")
    press(page, "Go on")
    expect(page.locator("#session-status")).to_have_text("done")
    assert len(prompts(store, "killed")) == 1


def test_a_draft_survives_a_reload_and_back(page):
    conversation(page, "drafted")
    page.fill("#prompt", "Half a thought")
    page.reload()
    expect(page.locator("#prompt")).to_have_value("Half a thought")
    conversation(page, "another")
    expect(page.locator("#prompt")).to_have_value("")
    page.go_back()
    expect(page.locator("#prompt")).to_have_value("Half a thought")


def test_an_edit_and_a_half_filled_form_survive_a_reload(page, store):
    elsewhere(store, "half-edited", {"cents": 500})
    press(question := question_of(page, "half-edited"), "Edit")
    question.get_by_label("cents").fill("80")
    page.reload()
    expect(question.get_by_label("cents")).to_have_value("80")
    expect(question.get_by_role("button", name="Always approve")).to_be_disabled()
    press(question, "Undo edit")
    page.reload()
    press(question, "Edit")
    expect(question.get_by_label("cents")).to_have_value("500")

    elsewhere(store, "half-filled", "book")
    press(question := question_of(page, "half-filled"), "Add one more")
    question.get_by_label("room").select_option("double")
    for label, text in {"day": "2026-03-02", "guests": "2", "names 2": "Bo"}.items():
        question.get_by_label(label).fill(text)
    page.reload()
    press(question, "Answer")
    expect(question.get_by_role("status")).to_contain_text("ran")
    booking = {"day": "2026-03-02", "guests": 2, "room": "double", "names": ["Bo"]}
    assert json.loads(json.dumps(journal(store, "half-filled", Answered)[0].value)) == booking


def test_a_prompt_over_the_limit_stays_in_its_box(page, store):
    conversation(page, "too-long")
    page.evaluate("""() => {
      $("prompt").hidden = true; // Laying the text out would take seconds.
      setDraft($("prompt"), "x".repeat(6e6));
      $("send").click();
    }""")
    expect(page.locator("#composer-problem")).to_have_text("This is over 1 MiB, so it was not sent.")
    assert page.evaluate("""() => $("prompt").value.length""") == 6e6
    page.reload()


def test_a_name_with_a_full_width_space_works(lee):
    lee.click("#to-inbox")
    lee.fill("#name", "山田\u3000太郎")
    turns = conversation(lee, "named")
    send(lee, "hello")
    expect(turns).to_contain_text("You said hello")
    assert turns.locator("small").text_content().startswith("山田\u3000太郎")
    lee.fill("#name", "lee")


def test_an_old_link_does_not_sign_a_good_tab_out(page, server):
    page.goto(f"{server.url}/#token=old")
    go(page, "/sessions")
    turns = conversation(page, "still-in")
    send(page, "hello")
    expect(turns).to_contain_text("You said hello")
    page.reload()
    expect(turns).to_contain_text("You said hello")


def test_a_live_trace_keeps_a_click_that_is_under_way_and_the_keyboards_place(page, done):
    start_work(page, "live", done)
    rows = trace(page, "live")
    page.locator("#models button").focus()
    model = page.locator("#models button").element_handle()
    rows.locator(".row", has_text="prompt").hover()
    done.touch()
    expect(page.locator("#session-status")).to_have_text("done")
    assert model.evaluate("button => button === document.activeElement")
    page.keyboard.press("Tab")
    expect(page.locator("#search")).to_be_focused()
    page.mouse.down()
    page.evaluate("""() => link.command("live", '{"type": "prompt", "text": "more"}')""")
    expect(rows).to_contain_text("You said more")
    page.mouse.up()
    expect(page.locator("#details .name")).to_have_text("prompt")
