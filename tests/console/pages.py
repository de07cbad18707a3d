"""What a person does on the console's pages."""

import signal
from contextlib import contextmanager
from urllib.parse import urlencode

from playwright.sync_api import expect

HOSTILE = '</script><img src=x onerror="window.hit=1"><script>window.hit=1</script><!--<script> $data \u202e'

# The least ratio of contrast, as WCAG defines it, between any text and what lies behind it.
CONTRAST = """() => {
  const pen = document.createElement("canvas").getContext("2d", { willReadFrequently: true });
  const light = (colours) => {
    for (const colour of colours) { pen.fillStyle = colour; pen.fillRect(0, 0, 1, 1); }
    const [r, g, b] = [...pen.getImageData(0, 0, 1, 1).data].map((c) => ((c / 255 + 0.055) / 1.055) ** 2.4);
    return 0.2126 * r + 0.7152 * g + 0.0722 * b + 0.05;
  };
  const behind = (e) => e ? [...behind(e.parentElement), getComputedStyle(e).backgroundColor] : [];
  const texts = [...document.querySelectorAll("header *, section *, aside *")]
    .filter((e) => [...e.childNodes].some((node) => node.data?.trim()));
  const ratios = texts.map((e) => light([getComputedStyle(e).color]) / light(behind(e)));
  return [light(behind(document.body)), Math.min(...ratios.map((ratio) => Math.max(ratio, 1 / ratio)))];
}"""


def go(page, path, **parameters):
    page.goto(f"{page.url.partition('#')[0]}#{path}?{urlencode(parameters)}")


def question_of(page, session):
    """Find a session's question in the inbox."""
    go(page, "/", search=session)
    question = page.locator("#questions .ask", has=page.get_by_role("link", name=session, exact=True))
    expect(question.first).to_be_visible()
    return question


def conversation(page, session):
    go(page, "/session", id=session)
    expect(page.locator("#session-id")).to_have_text(session)
    expect(page.locator("#session-status")).not_to_be_empty()
    return page.locator("#turns")


def trace(page, session):
    go(page, "/session", id=session, tab="trace")
    expect(page.locator("#session-id")).to_have_text(session)
    expect(page.locator("#session-status")).not_to_be_empty()
    return page.locator("#rows")


def expect_state(page, session, name, state):
    """The conversation and the trace say the same of a step."""
    expect(conversation(page, session).locator("summary", has_text=name).first).to_contain_text(state)
    rows = trace(page, session).locator(
        ".row", has=page.locator(f".label b:text-is('{name}'), .label b :text-is('{name}')")
    )
    expect(rows.first.locator(".marks")).to_contain_text(state)


def press(within, name):
    within.get_by_role("button", name=name, exact=True).click()


def send(page, text, key="Enter"):
    page.fill("#prompt", text)
    page.keyboard.press(key)


@contextmanager
def frozen(server):
    """So that no tab hears of what another does before it acts itself."""
    server.process.send_signal(signal.SIGSTOP)
    try:
        yield
    finally:
        server.process.send_signal(signal.SIGCONT)
