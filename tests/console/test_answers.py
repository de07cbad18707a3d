"""Answering in Chromium: what a card does is what it says."""

import re

import pytest
from playwright.sync_api import expect

from actors.journal import Answered, CallEnded, Ended
from tests.console.pages import conversation, frozen, press, question_of, trace
from tests.console.server import elsewhere, journal


def test_a_question_from_another_process_is_approved_by_keyboard(page, store):
    elsewhere(store, "approve", {"cents": 5})
    question = question_of(page, "approve")
    for shown in ("asked by treasurer", "Allow this call to pay?", "cents5toann", "I will pay.", "Expires in 59 min"):
        expect(question).to_contain_text(shown)
    page.locator("#inbox h1").focus()
    for key in ["j", *["Tab"] * 6, "Enter"]:  # The session, the note, Refuse, Edit, Always approve, Approve.
        page.keyboard.press(key)
    expect(question.get_by_role("status")).to_have_text("✓ Approved by dana✓ ran")
    expect(question).to_be_focused()
    assert [(answer.value, answer.by) for answer in journal(store, "approve", Answered)] == [(True, "dana")]


def test_an_edit_changes_only_what_was_edited_and_a_bad_one_changes_nothing(page, store):
    elsewhere(store, "edit", {"cents": 500, "to": "a\r\nb", "account": 2**62 + 1})
    question = question_of(page, "edit")
    expect(question).to_contain_text(str(2**62 + 1))
    press(question, "Edit")
    for typed, complaint in (("5 dollars", "^cents is not JSON"), ('"five"', "^cents does not fit.*still waiting.$")):
        question.get_by_label("cents").fill(typed)
        press(question, "Approve")
        expect(question.get_by_role("alert")).to_have_text(re.compile(complaint))
    question.get_by_label("cents").fill("300")
    press(question, "Approve")
    expect(question).to_contain_text("Approved with an edit by dana")
    expect(question.locator("dd").first).to_have_text("300")
    assert journal(store, "edit", Answered)[0].input == {"cents": 300, "to": "a\r\nb", "account": 2**62 + 1}


def test_only_an_approval_carries_an_edit(page, store):
    elsewhere(store, "deny", "refund")
    question = question_of(page, "deny")
    press(question, "Edit")
    question.get_by_label("amount").fill("80")
    expect(question.get_by_role("button", name="deny")).to_be_disabled()
    press(question, "Refuse")
    expect(question.get_by_role("status")).to_have_text("✕ Refused by dana• not run")
    assert [(answer.value, answer.input) for answer in journal(store, "deny", Answered)] == [(False, None)]


@pytest.mark.parametrize("prompt", ["ship", "book"])
def test_a_typed_question_can_be_refused(page, store, prompt):
    elsewhere(store, f"no-{prompt}", prompt)
    press(question := question_of(page, f"no-{prompt}"), "Refuse")
    expect(question.get_by_role("status")).to_have_text("✕ Refused by dana! cut short")
    assert [answer.value for answer in journal(store, f"no-{prompt}", Answered)] == [False]


def test_a_refusals_note_reaches_the_model(page, store):
    elsewhere(store, "noted", {"cents": 5})
    question = question_of(page, "noted")
    question.get_by_label("Note for the model").fill("Ann was paid on Monday.")
    height = question.bounding_box()["height"]
    press(question, "Refuse")
    expect(question).to_contain_text("Refused by dana")
    assert question.bounding_box()["height"] == pytest.approx(height, abs=1)  # No other card has moved.
    expect(conversation(page, "noted").locator(".reply").last).to_contain_text("Ann was paid on Monday.")


def test_a_note_that_was_typed_before_stop_is_its_reason(page, store):
    elsewhere(store, "halted", "ship")
    question = question_of(page, "halted")
    question.get_by_label("Note for the model").fill("Wrong customer.")
    press(question, "Stop the run")
    expect(question.get_by_role("status")).to_contain_text(re.compile("Closed without an answer.*stopped by dana"))
    expect(conversation(page, "halted")).to_contain_text("Stopped by dana. Wrong customer.")


def test_a_typed_question_is_a_form_and_a_wrong_date_is_no_answer(page, store):
    elsewhere(store, "form", "book")
    question = question_of(page, "form")
    expect(question).not_to_contain_text("properties")
    question.get_by_label("guests").fill("2")
    question.get_by_label("room").select_option("double")
    question.get_by_label("names 1").fill("Ann")
    question.get_by_label("day").fill("20266-03-02")
    press(question, "Answer")
    expect(question.get_by_role("alert")).to_have_text(re.compile("^day does not fit.*still waiting.$"))
    assert journal(store, "form", Answered) == []
    question.get_by_label("day").fill("2026-03-02")
    press(question, "Answer")
    expect(question.get_by_role("status")).to_contain_text("ran")
    booked = "Booking(day=datetime.date(2026, 3, 2), guests=2, room='double', names=['Ann'])"
    assert journal(store, "form", CallEnded)[0].result.text == booked


def test_a_question_that_is_asked_again_says_why(page, store):
    elsewhere(store, "unlucky", "stay")
    questions = question_of(page, "unlucky")
    questions.get_by_label("nights").fill("13")
    press(questions, "Answer")
    expect(questions.nth(1)).to_contain_text("The last answer was not accepted: stay: We never book 13 nights")
    expect(questions.nth(1)).not_to_contain_text("$.")
    expect(questions.first.get_by_role("status")).to_contain_text("asked again")


def test_a_choice_has_buttons_and_an_expired_question_has_none(page, store):
    elsewhere(store, "choice", "ship")
    elsewhere(store, "late", "hurry")
    press(question := question_of(page, "choice"), "fast")
    expect(question).to_contain_text("Answered by dana: fast")
    question = question_of(page, "late")
    expect(question.get_by_role("button")).to_have_text(["Let the run go on"])
    expect(trace(page, "late").locator(".row", has_text="quick")).to_contain_text("expired")
    expect(page.locator("#waiting")).to_be_hidden()
    press(question_of(page, "late"), "Let the run go on")
    expect(question.get_by_role("status")).to_contain_text(re.compile("Nobody answered in time.*not run"))
    expect(conversation(page, "late").locator("summary")).to_contain_text("expired")


def test_of_two_approvals_that_cross_one_wins_and_the_other_is_told(page, lee, store, server):
    elsewhere(store, "duel", {"cents": 5})
    people = {"dana": page, "lee": lee}
    for tab in people.values():
        conversation(tab, "duel")
    with frozen(server):
        for tab in people.values():
            press(tab, "Approve")
    expect(page.locator("#turns")).to_contain_text("Heard: paid")
    (answer,) = journal(store, "duel", Answered)
    winner, (loser,) = people.pop(answer.by), people.values()
    expect(loser.locator("#composer-problem")).to_contain_text("Someone else answered first")
    expect(winner.locator("#composer-problem")).to_be_hidden()


@pytest.mark.parametrize("order", [1, -1])
def test_of_an_answer_and_a_stop_that_cross_only_one_takes_effect(page, lee, store, server, order):
    elsewhere(store, session := f"crossed{order}", "ship")
    cards = {"fast": question_of(page, session), "Stop the run": question_of(lee, session)}
    with frozen(server):
        for button, card in [*cards.items()][::order]:
            press(card, button)
    for card in cards.values():
        expect(card.get_by_role("status")).to_contain_text(re.compile("ran|stopped by lee"))
    answers, (ended,) = journal(store, session, Answered), journal(store, session, Ended)
    assert ended.stop_reason == ("end_turn" if answers else "cancelled")
    winner, loser = [*cards.values()][:: 1 if answers else -1]
    expect(loser.get_by_role("alert")).to_contain_text("Someone else")
    expect(winner.get_by_role("alert")).to_be_hidden()
