"""Finding, reading and operating runs in Chromium, behind an application's login."""

import os

import pytest
from axe_playwright_python.sync_playwright import Axe
from playwright.sync_api import expect

from perdure.ui import create_app
from ui import desk
from ui.hosting import serving

PAGES = {
    "inbox": "/",
    "inbox-empty": "/?workflow=none",
    "inbox-error": "/?label=team",
    "question": "/question?run=T-43&question=clerk/issue_refund[0]",
    "question-closed": "/question?run=T-46&question=clerk/issue_refund[1]",
    "runs": "/runs",
    "search": "/runs?q=T-9",
    "run-asking": "/run?id=T-42",
    "run-declined": "/run?id=T-46",
    "run-failed": "/run?id=T-47",
    "run-event": "/run?id=T-49",
    "run-cancelled": "/run?id=T-50",
    "run-parent": "/run?id=T-51",
    "value": "/value?run=T-45&source=scope&key=draft",
    "attachments": "/attachments?run=T-42&source=scope&key=photo",
    "not-found": "/nothing",
}


@pytest.fixture
def site(site):
    desk.fill(site.store)
    return site


@pytest.mark.parametrize(("width", "scheme"), [(1280, "light"), (390, "dark")])
def test_every_page_is_accessible_and_fits_the_screen(site, width, scheme):
    """`PERDURE_SCREENSHOTS=folder` also saves a picture of each."""
    page = site.open(width=width, color_scheme=scheme)

    def check(name):
        if folder := os.environ.get("PERDURE_SCREENSHOTS"):
            page.screenshot(path=f"{folder}/{name}-{width}.png", full_page=True)
        results = Axe().run(page)
        assert results.violations_count == 0, f"{name}\n{results.generate_report()}"
        assert page.evaluate("document.documentElement.scrollWidth") <= width, name
        for control in page.locator("button:visible, input:visible, textarea:visible, .runs .id").all():
            box = control.bounding_box()
            assert 0 <= box["x"] <= width - box["width"] and box["width"] > 50, (name, control)

    for name, path in PAGES.items():
        page.goto(site.at(path))
        check(name)
    page.goto(site.at("/run?id=T-44"))
    page.get_by_label("Amount").fill("1,200")
    page.get_by_role("button", name="Send answer").click()
    expect(page.locator("[aria-invalid]")).to_have_count(2)
    page.get_by_text("Cancel run…").click()
    expect(page.locator(".holding")).to_have_count(0)
    check("refused-and-cancelling")
    page.goto(f"{site.address}/login?as=stranger")
    check("no-access")
    with serving(create_app(site.store)) as address:
        page.goto(f"{address}/?token=wrong")
        check("sign-in")


def test_failed_runs_are_retried_one_by_one_or_as_the_filtered_list(site):
    page = site.open("/runs?label=team=support")
    page.get_by_role("link", name="Failed 1").click()
    page.get_by_role("button", name="Retry 1 failed run").press("Enter")
    expect(page.get_by_role("status")).to_contain_text("Queued 1 run again")
    assert [run.id for run in site.store.runs("failed")] == ["T-47"]
    page.goto(site.at("/run?id=T-47"))
    page.get_by_role("button", name="Retry").click()
    expect(page.locator("h1")).to_contain_text("queued")
    assert not site.store.runs("failed")


def test_a_run_says_which_event_it_waits_for_and_which_nothing_took(site):
    page = site.open("/run?id=T-49")
    expect(page.locator("section", has_text="Waiting for")).to_contain_text(
        "The event paid, at the step payment, until"
    )
    expect(page.locator("section", has_text="nothing has taken")).to_contain_text("payed, sent once")
    expect(page.locator("svg")).to_contain_text("waits for paid")
    expect(page.locator("svg title")).to_have_text("payment: waiting")


def test_a_declined_call_and_a_cancellation_leave_their_trace(site):
    page = site.open("/run?id=T-46")
    expect(page.locator("svg")).to_contain_text("⊘ issue_refund")
    expect(page.locator(".timeline .declined").first).to_contain_text("Offer 40 at most")
    expect(page.locator(".timeline .completed").first).to_contain_text("took")
    page.goto(site.at("/run?id=T-43"))
    page.get_by_text("Cancel run…").press("Enter")
    page.keyboard.press("Tab")
    page.keyboard.type("A duplicate of T-42")
    page.keyboard.press("Tab")
    page.keyboard.press("Enter")
    expect(page.locator("#summary")).to_contain_text("Cancelled by support lead on")
    expect(page.locator("#summary")).to_contain_text("A duplicate of T-42")
    expect(page.locator(".timeline li").last).to_contain_text("cancelled")


def test_a_run_is_found_whatever_the_case_and_spacing(site):
    page = site.open()
    search = page.get_by_role("searchbox")
    assert search.bounding_box()["y"] < 50
    for text in ("t-42 ", " T 42", "T-42"):
        search.fill(text)
        search.press("Enter")
        expect(page).to_have_url(site.at("/run?id=T-42"))
        page.go_back()
    search.fill("t-51-")
    search.press("Enter")
    expect(page).to_have_url(site.at("/run?id=T-51"))
    search.fill("t-99")
    search.press("Enter")
    expect(page.locator(".empty")).to_have_text("No run has “t-99” in its id.")
    expect(search).to_have_value("t-99")
    page.get_by_label("Label").fill("team")
    page.keyboard.press("Enter")
    expect(page.get_by_role("alert")).to_have_text("Write a label as key=value, such as team=billing.")
    expect(page.get_by_label("Label")).to_have_value("team")


def test_frames_are_tables_and_a_parent_lists_its_children(site):
    page = site.open("/run?id=T-42")
    expect(page.locator("article").get_by_role("row").nth(2)).to_have_text("988Toaster34.5")
    page.goto(site.at("/run?id=T-51"))
    children = page.locator("section", has_text="Children").get_by_role("row")
    expect(children.last).to_contain_text("T-51-2")
    expect(children.last).to_contain_text("waiting")
    site.store.cancel("T-51")
    expect(children.last).to_contain_text("cancelled")
