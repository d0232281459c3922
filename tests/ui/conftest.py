import shutil
from contextlib import ExitStack

import pytest

from perdure import SqlStore
from support.needs import unavailable
from support.pages import signed_in
from support.processes import PATIENCE
from ui.hosting import PREFIX, application, serving


@pytest.fixture
def client(store):
    with signed_in(store) as client:
        yield client


@pytest.fixture(scope="module")
def browser():
    if not (chromium := shutil.which("chromium")):
        unavailable("chromium is not installed")
    from playwright.sync_api import expect, sync_playwright

    expect.set_options(timeout=PATIENCE * 1000)
    quiet = ["--disable-gpu", "--disable-quic", "--disable-background-networking", "--disable-component-update"]
    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=chromium, args=quiet)
        yield browser
        browser.close()


class Site:
    """An application on PostgreSQL, with the inbox behind its login."""

    def __init__(self, url, browser, stack):
        self.url, self._browser, self._stack = url, browser, stack
        self.store = stack.enter_context(SqlStore(url))
        self.address = stack.enter_context(serving(application(self.store)))
        self.errors = []

    def at(self, path):
        return self.address + PREFIX + path

    def open(self, path="/", user="lead", width=1280, **options):
        """A page in a browser of its own, in which this user has logged in."""
        context = self._browser.new_context(viewport={"width": width, "height": 800}, **options)
        page = self._stack.enter_context(context).new_page()
        page.on("pageerror", lambda error: self.errors.append(error.message))
        page.on("console", lambda message: "Content Security" in message.text and self.errors.append(message.text))
        page.goto(f"{self.address}/login?as={user}")
        if path != "/":
            page.goto(self.at(path))
        return page


@pytest.fixture
def site(browser, new_database):
    with ExitStack() as stack:
        site = Site(new_database("postgres"), browser, stack)
        yield site
        assert site.errors == []
