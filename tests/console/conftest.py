"""One Chromium, one `hookbus serve` and two people's tabs, for all the tests of the pages."""

import shutil

import pytest

from tests.console import shop
from tests.console.server import PATIENCE, TOKEN, Server
from tests.needs import missing

FLAGS = "--disable-gpu --disable-quic --no-first-run --disable-background-networking --disable-component-update"


@pytest.fixture(scope="package")
def browser():
    from playwright.sync_api import expect, sync_playwright

    if not (chromium := shutil.which("chromium")):
        missing("There is no chromium on PATH")
    expect.set_options(timeout=PATIENCE * 1000)
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=chromium, args=[*FLAGS.split(), "--disable-sync"])


@pytest.fixture(scope="package")
def store(tmp_path_factory):
    return tmp_path_factory.mktemp("console") / "runs.db"


@pytest.fixture(scope="package")
def server(store):
    brief = store.with_name("brief.py")  # A crash shows once the lease has lapsed.
    brief.write_text(f"from actors.stores import SQLiteStore\nstore = SQLiteStore({str(store)!r}, lease_time=4)")
    server = Server(f"{shop.__file__}:make_agent", "--store", f"{brief}:store", "--token", TOKEN)
    yield server
    code, log = server.stop()
    assert code == 0 and log.endswith("Stopped.\n") and TOKEN not in log


@pytest.fixture(scope="package")
def tabs(browser, server):
    """Opens a tab as someone in Tokyo. None may fail, or reach for anything but a console."""
    trouble = []

    def open_tab(name, server=server):
        page = browser.new_page(viewport={"width": 1280, "height": 900}, timezone_id="Asia/Tokyo", locale="en-GB")
        page.on("pageerror", trouble.append)
        page.on("console", lambda message: "WebSocket" in message.text or trouble.append(message.text))
        page.on("request", lambda request: request.url == f"{server.url}/" or trouble.append(request.url))
        page.goto(f"{server.url}/#token={TOKEN}")
        page.fill("#name", name)
        return page

    yield open_tab
    assert trouble == []


@pytest.fixture(scope="package")
def dana(tabs):
    return tabs("dana")


@pytest.fixture(scope="package")
def lee(tabs):
    return tabs("lee")


@pytest.fixture
def page(dana):
    dana.set_viewport_size({"width": 1280, "height": 900})
    return dana
