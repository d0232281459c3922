"""Answering in Chromium, behind an application's login."""

import json
from dataclasses import dataclass
from datetime import date
from decimal import Decimal
from pathlib import Path

import pytest
from playwright.sync_api import expect

from perdure import SqlStore, Worker, Workflow, agent, human, sequence, sleep
from perdure.testing import Clock
from perdure.ui import create_app
from support.processes import PATIENCE, Child, eventually, hear, say
from ui import desk
from ui.desk import DAY, Offer
from ui.hosting import serving

with_and_without_script = pytest.mark.parametrize("script", [True, False], ids=["script", "no-script"])


def ask(store, answer_type, count=1, inputs=None, **options):
    workflow = Workflow("w", human("q", prompt="Well?", answer_type=answer_type, **options), store=store)
    for number in range(count):
        workflow.run(inputs, run_id=f"R-{number}")
    return workflow


def card(page, run_id):
    return page.locator("article").filter(has=page.get_by_role("link", name=run_id, exact=True))


def send(card, button="Send answer"):
    card.get_by_role("button", name=button).click()


def poll(page):
    """The page looks for news whenever it is shown again, which spares waiting for its timer."""
    page.evaluate("document.dispatchEvent(new Event('visibilitychange'))")


@dataclass
class Refund:
    amount: Decimal
    approved: bool = True


def refunds(store, folder):
    def message(name):
        def write(ctx):
            link = f"/question?run={ctx.question.run_id}&question={ctx.question.id}"
            Path(folder, f"{name}-{ctx.idempotency_key}").write_text(link)

        return agent(write, name=name)

    chase = sequence(message("notify"), sleep(DAY), message("remind"), sleep(2 * DAY), message("escalate"))
    options = {"initial": lambda claimed: Refund(claimed), "quorum": 2, "by_key": "approvers", "meanwhile": chase}
    gate = human("refund", prompt="Refund {claimed}?", answer_type=Refund, **options)
    pay = agent(lambda refund, approvers: [str(refund.amount), *approvers], name="pay")
    return Workflow("refund", gate, pay, store=store)


def work(url, folder, days_later):
    with Clock() as clock, SqlStore(url, lease=1) as store:
        clock.advance(days_later * DAY)
        with Worker(store, [refunds(store, folder)]):
            say("working")
            hear()


def test_a_refund_is_notified_reminded_edited_and_approved_by_two_of_three(site, tmp_path):
    store = site.store
    refunds(store, tmp_path).start({"claimed": Decimal("89.90")}, run_id="T-1", labels={"team": "billing"})

    def work_until(days_later, condition):
        with Child(work, site.url, tmp_path, days_later) as worker:
            worker.expect("working")
            eventually(condition)
            worker.kill()

    def sent(name):
        return [text for path in tmp_path.glob(f"{name}-*") if (text := path.read_text())]

    work_until(0, lambda: sent("notify"))
    billing = site.open(sent("notify")[0], "billing")
    billing.get_by_label("Amount").fill("45,50")
    work_until(0.5, lambda: store.get("T-1").status == "waiting")
    work_until(2, lambda: sent("remind"))
    # The reminder has not expired the form that was open.
    send(billing)
    expect(billing.get_by_role("status").first).to_contain_text("is counted")

    legal = site.open(sent("remind")[0], "legal")
    expect(legal.get_by_label("Amount")).to_have_value("89.90")
    expect(legal.locator(".votes")).to_contain_text("billing desk")
    legal.get_by_label("Approved").select_option("No")
    send(legal)
    expect(legal.locator(".votes li")).to_have_count(2)
    lead = site.open("/")
    expect(billing.get_by_label("Amount")).to_have_value("45.50")
    send(lead, "Agree with billing desk")
    expect(lead.locator(".outcome")).to_contain_text("by billing desk and support lead")

    work_until(9, lambda: store.get("T-1").status == "completed")
    assert store.get("T-1").output == ["45.50", "billing desk", "support lead"]
    assert [len(sent(name)) for name in ("notify", "remind", "escalate")] == [1, 1, 0]
    lead.get_by_role("link", name="T-1").click()
    expect(lead.locator(".timeline")).to_contain_text("by legal desk")


@with_and_without_script
def test_typed_values_stay_with_their_question_after_back(site, script):
    ask(site.store, Offer, 2)
    page = site.open("/runs", java_script_enabled=script)
    page.get_by_role("link", name="Inbox").click()
    for label, text in {"Amount": "77", "Pay on": "2030-01-31", "Note": "only for the first"}.items():
        card(page, "R-0").get_by_label(label).fill(text)
    send(card(page, "R-0"))
    expect(card(page, "R-0")).to_contain_text("Answer recorded")
    if script:
        page.get_by_role("link", name="Runs").click()
    page.go_back()
    expect(card(page, "R-1").get_by_label("Amount")).to_have_value("")
    expect(card(page, "R-1").get_by_label("Note")).to_have_value("With our apologies")


@with_and_without_script
@pytest.mark.parametrize(("width", "gap"), [(1280, 300), (390, 700)])
def test_a_double_click_approves_one_question(site, script, width, gap):
    ask(site.store, bool, 9)
    page = site.open(width=width, java_script_enabled=script)
    before, box = card(page, "R-2").bounding_box(), card(page, "R-1").get_by_text("Approve").bounding_box()
    for _ in range(2):
        page.mouse.click(box["x"] + box["width"] / 2, box["y"] + box["height"] / 2)
        page.wait_for_timeout(gap)  # The gap between the clicks is what this tests.
    expect(card(page, "R-1")).to_contain_text("Answer recorded for run R-1")
    expect(card(page, "R-1")).to_contain_text("Approved by support lead")
    assert [question.run_id for question in site.store.pending()] == [f"R-{n}" for n in range(9) if n != 1]
    assert page.locator("article").nth(1).get_attribute("data-state") == "answered"
    assert not script or card(page, "R-2").bounding_box() == before


def test_numbers_and_dates_are_read_as_typed_or_asked_about(site):
    workflow = ask(site.store, float, 4)
    page = site.open()
    for number, (text, expected) in enumerate({"1,50": 1.5, "1 200.00": 1200, "1,200.00": 1200}.items()):
        card(page, f"R-{number}").get_by_role("textbox").fill(text)
        send(card(page, f"R-{number}"))
        expect(card(page, f"R-{number}")).to_contain_text("Answer recorded")
        assert workflow.resume(f"R-{number}").output == expected
    for text in ("1,200", "1.200"):
        card(page, "R-3").get_by_role("textbox").fill(text)
        send(card(page, "R-3"))
        expect(card(page, "R-3").locator(".error")).to_contain_text(f"“{text}” can mean 1200 or 1.2.")
    assert len(site.store.pending()) == 1


@with_and_without_script
def test_each_wrong_field_says_what_it_takes_and_lists_need_no_json(site, script):
    workflow = ask(site.store, Offer)
    page = site.open(java_script_enabled=script)
    expect(page.get_by_label("Method")).to_have_value('"card"')
    for label, text in {"Amount": "lots", "Pay on": "01/02/2030", "Tags": "vip, urgent", "Note": ""}.items():
        page.get_by_label(label).fill(text)
    send(page)
    expect(page.get_by_label("Amount")).to_have_accessible_description("Enter a number, such as 19.95.")
    expect(page.locator(".error").last).to_contain_text("2 January 2030 or 1 February 2030")
    page.get_by_label("Amount").fill("12,50")
    page.get_by_label("Pay on").fill("1 February 2030")
    send(page)
    expect(page.locator(".outcome")).to_contain_text("urgent")
    assert workflow.resume("R-0").output == Offer(Decimal("12.50"), date(2030, 2, 1), "card", ["vip", "urgent"], "")


def test_text_in_another_card_outlasts_a_send_a_reload_and_a_colleague_s_answer(site):
    ask(site.store, str, 2)
    page = site.open()
    for number in range(2):
        card(page, f"R-{number}").get_by_role("textbox").fill(f"text {number}")
    send(card(page, "R-0"))
    expect(card(page, "R-0")).to_contain_text("Answer recorded")
    expect(card(page, "R-1").get_by_role("textbox")).to_have_value("text 1")
    page.reload()
    expect(card(page, "R-1").get_by_role("textbox")).to_have_value("text 1")
    site.store.complete("R-1", "q", "theirs", by="legal desk")
    poll(page)
    expect(card(page, "R-1")).to_contain_text("by legal desk")
    expect(card(page, "R-1")).to_contain_text("text 1")


@with_and_without_script
def test_text_outlasts_a_change_of_the_token(browser, store, script):
    workflow, apps = ask(store, str), [create_app(store, token="old")]

    async def latest(scope, receive, send):
        await apps[-1](scope, receive, send)

    with serving(latest) as address, browser.new_context(java_script_enabled=script) as context:
        page = context.new_page()
        page.goto(f"{address}/?token=old")
        page.get_by_label("Answer", exact=True).fill("a long reply")
        page.get_by_label("Your name").fill("support desk")
        apps.append(create_app(store, token="new"))
        send(page)
        for token in ("wrong", "new"):
            expect(page.locator("dd")).to_have_text("a long reply")
            page.get_by_label("Token").fill(token)
            send(page, "Sign in")
        expect(page.get_by_label("Answer", exact=True)).to_have_value("a long reply")
        assert store.pending()
        send(page)
        expect(page.locator(".outcome")).to_contain_text("by support desk")
    assert workflow.resume("R-0").output == "a long reply"


def test_text_outlasts_a_logout_and_a_lost_connection(site):
    ask(site.store, str)
    page = site.open()
    page.locator("textarea").fill("a long reply")
    page.context.set_offline(True)
    send(page)
    expect(page.get_by_role("alert")).to_contain_text("may not have been recorded")
    page.context.set_offline(False)
    page.context.clear_cookies(name="user")
    send(page)
    expect(page.get_by_role("alert")).to_contain_text("signed out")
    page.goto(f"{site.address}/login?as=lead")
    expect(page.locator("textarea")).to_have_value("a long reply")


def test_an_answer_that_the_class_refuses_comes_back_in_its_form(site):
    workflow = ask(site.store, Offer)
    page = site.open()
    for label, text in {"Amount": "900", "Pay on": "2030-01-31", "Note": "my careful words"}.items():
        page.get_by_label(label).fill(text)
    send(page)
    expect(page.locator(".outcome")).to_be_visible()
    workflow.resume("R-0")
    poll(page)
    for each in (page, site.open(java_script_enabled=False)):
        expect(each.locator(".notice.bad")).to_have_text(
            "The last answer could not be used: an offer may be 500 at most"
        )
        expect(each.get_by_label("Note")).to_have_value("my careful words")


@with_and_without_script
def test_the_place_is_kept_after_the_twelfth_question(site, script):
    ask(site.store, int, 20)
    page = site.open(java_script_enabled=script)
    card(page, "R-11").get_by_role("textbox").fill("7")
    before = card(page, "R-11").bounding_box()["y"]
    page.keyboard.press("Enter")
    expect(card(page, "R-11").locator(".outcome")).to_be_in_viewport()
    if script:
        assert card(page, "R-11").bounding_box()["y"] == before
        expect(card(page, "R-11").locator(".outcome")).to_be_focused()
    for _ in range(2 if script else 3):
        page.keyboard.press("Tab")
    expect(card(page, "R-12").get_by_role("textbox")).to_be_focused()


def test_long_values_can_be_read_whole_and_edited_in_place(site):
    @dataclass
    class Mailing:
        text: str
        to: list[str]

    to = [f"Customer {number}, Berlin" for number in range(60)]
    inputs = {"text": desk.DRAFT, "to": to, "scan": desk.photo()}
    workflow = ask(site.store, Mailing, 1, inputs, show=list(inputs), initial=lambda text, to: Mailing(text, to))
    page = site.open()
    assert len(desk.DRAFT) > 16_000
    assert page.get_by_role("group", name="text").text_content() == desk.DRAFT
    assert page.get_by_role("group", name="to").text_content().endswith(to[-1])
    assert (
        page.locator("img").evaluate(
            "image => (image.loading = 'eager', image.decode()).then(() => image.naturalWidth)"
        )
        == 200
    )
    box = page.get_by_role("textbox", name="Text")
    assert box.bounding_box()["height"] > 400 and box.bounding_box()["width"] > 450
    box.press("Control+End")
    page.keyboard.type("Yours, the desk")
    page.get_by_role("textbox", name="To").fill(to[-1])
    send(page)
    expect(page.locator(".outcome")).to_be_visible()
    assert workflow.resume("R-0").output == Mailing(desk.DRAFT + "Yours, the desk", to[-1:])


@with_and_without_script
def test_the_same_answer_as_a_colleague_s_says_whose_it_is(site, script):
    ask(site.store, bool, 2)
    page = site.open(java_script_enabled=script)
    page.route("**/updates*", lambda route: route.abort())
    site.store.complete("R-0", "q", True, by="legal desk")
    send(card(page, "R-0"), "Approve")
    expect(card(page, "R-0")).to_contain_text("already had the same answer")
    expect(card(page, "R-0")).to_contain_text("Approved by legal desk")
    site.store.complete("R-1", "q", False, by="legal desk")
    send(card(page, "R-1"), "Approve")
    expect(card(page, "R-1")).to_contain_text("Your answer was not recorded")
    expect(card(page, "R-1")).to_contain_text("Rejected by legal desk")
    assert "Answer recorded" not in page.inner_text("main")


def test_a_tool_s_arguments_are_edited_or_it_is_declined_with_a_reason_by_keyboard(site):
    workflow = desk.clerk(site.store)
    workflow.run({"ticket": "T-1"}, run_id="T-1")
    page = site.open()

    def tab_to(target):
        for _ in range(25):
            page.keyboard.press("Tab")
            if target.evaluate("element => element === document.activeElement"):
                return
        raise AssertionError(f"the keyboard does not reach {target}")

    tab_to(page.get_by_label("Reason"))
    page.keyboard.type("Offer less")
    tab_to(page.get_by_role("button", name="Approve"))
    page.keyboard.press("Enter")
    expect(page.get_by_label("Reason")).to_be_focused()
    expect(page.locator(".error")).to_contain_text("only with Reject")
    tab_to(page.get_by_role("button", name="Reject"))
    page.keyboard.press("Space")
    expect(page.locator(".outcome")).to_contain_text("Offer less")
    workflow.resume("T-1")
    # The second call's question comes without a reload.
    tab_to(page.get_by_label("Amount"))
    page.keyboard.type("40,5")
    page.keyboard.press("Enter")
    assert site.store.pending(), "Enter in a field must not approve"
    tab_to(page.get_by_role("button", name="Approve"))
    page.keyboard.press("Enter")
    expect(page.locator(".outcome").last).to_contain_text("Approved with changes")
    declined, changed = workflow.resume("T-1").output.split(" | ")
    assert declined.endswith("Offer less") and json.dumps({"order": 1042, "amount": 40.5}) in changed


def test_a_colleague_s_vote_leaves_a_long_edit_alone(site):
    ask(site.store, str, inputs={"draft": desk.DRAFT}, initial="draft", quorum=2)
    page = site.open()
    box = page.locator("textarea")
    box.press("Control+End")
    page.keyboard.type("Yours")
    before = box.bounding_box()
    site.store.complete("R-0", "q", desk.DRAFT, by="legal desk")
    poll(page)
    expect(page.locator(".votes")).to_contain_text("legal desk")
    assert box.bounding_box() == before and box.evaluate("box => box.scrollTop") > 1000
    page.keyboard.press("Control+z")
    expect(box).not_to_have_value(desk.DRAFT + "Yours")
    page.route("**/updates*", lambda route: route.abort())
    site.store.complete("R-0", "q", "something else", by="legal desk")
    send(page, "Agree with legal desk")
    expect(page.get_by_role("alert")).to_contain_text("has been changed since")
    assert site.store.pending()[0].votes == {"legal desk": "something else"}


def test_the_count_is_true_and_new_questions_come_at_the_end(site):
    page = site.open()
    expect(page.locator("#empty")).to_be_visible()
    ask(site.store, bool, 23)
    expect(page.locator("h1")).to_contain_text("23 open", timeout=PATIENCE * 1000)
    expect(page.locator("article")).to_have_count(20)
    send(card(page, "R-0"), "Reject")
    expect(page.locator("h1")).to_contain_text("22 open")
    expect(page.locator("article").last).to_contain_text("R-20")
    page.get_by_role("link", name="Next page").click()
    expect(page.locator("article")).to_have_count(2)
    expect(page.locator("h1")).to_contain_text("22 open")


def test_a_form_does_not_answer_another_run_that_has_taken_the_id(site):
    ask(site.store, bool)
    page = site.open()
    page.route("**/updates*", lambda route: route.abort())
    site.store.delete("R-0")
    ask(site.store, bool)
    send(page, "Approve")
    expect(page.locator("article")).to_contain_text("may have been deleted")
    assert site.store.pending()
