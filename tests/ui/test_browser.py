"""`perdure ui` in headless Chromium."""

import base64
import json
import sys
from pathlib import Path

from perdure import Attachment, SqlStore, Worker, Workflow, agent, human
from support.processes import PATIENCE, Child, hear, say

# A picture of 3 by 2 pixels.
PNG = base64.b64decode(
    "iVBORw0KGgoAAAANSUhEUgAAAAMAAAACCAIAAAASFvFNAAAAEElEQVR42mP8zwAFTDAGAwATKQEDGNmoCwAAAABJRU5ErkJggg=="
)
SCRIPT = b"<script>console.log('ran'); localStorage.ran = 1</script>"
SVG = b'<svg xmlns="http://www.w3.org/2000/svg">' + SCRIPT + b"</svg>"


def refunds(store):
    @agent(output_key="draft")
    def draft(ticket: str) -> str:
        return f"About {ticket}: we will refund it."

    @agent(output_key="outcome")
    def send(approved: bool) -> str:
        return "sent" if approved else "dropped"

    gate = human("approved", prompt="Send this reply?", answer_type=bool, show=["draft"])
    return Workflow("refund", draft, gate, send, store=store)


def ask_and_hang(path):
    say(refunds(SqlStore(path)).run({"ticket": "<b>the kettle</b>"}, run_id="desk/T-1").status)
    hear()


def serve(path):
    from perdure._cli import main

    # The command prints a bare link, and the parent reads JSON.
    write = sys.stdout.write
    sys.stdout.write = lambda text: write(json.dumps(text) if text.strip() else text)
    main(["ui", "--store", path, "--port", "0"])


def test_a_killed_process_s_question_is_answered_in_the_inbox_and_a_worker_finishes(browser, tmp_path):
    page = browser.new_page()
    path = tmp_path / "runs.db"
    with Child(ask_and_hang, path) as child:
        child.expect("waiting")
        child.kill()
    complaints = []
    page.on("console", lambda message: complaints.append(message.text))
    with Child(serve, path) as server, SqlStore(path) as store:
        link = server.read()
        assert link.startswith("http://127.0.0.1:")
        page.goto(link)
        assert "token" not in page.url and "<b>the kettle</b>" in page.inner_text("article")
        page.get_by_label("Your name").fill("support desk")
        page.keyboard.press("Enter")
        assert store.pending(), "Enter must not approve"
        page.get_by_role("button", name="Approve").click()
        page.get_by_text("Answer recorded").wait_for()

        with Worker(store, [refunds(store)]):
            assert store.get("desk/T-1").wait(PATIENCE).output == "sent"
        page.get_by_role("link", name="Runs").click()
        page.get_by_role("link", name="desk/T-1").click()
        page.get_by_text("by support desk").wait_for()
        assert "completed" in page.inner_text("h1")
        assert (complaints, server.stderr) == ([], "")


def test_a_picture_is_displayed_and_a_hostile_attachment_runs_nothing(browser, tmp_path):
    hostile = [Attachment(SVG, "image/svg+xml", "büro.svg"), Attachment(SCRIPT, "text/html", "page.html")]
    files = [Attachment(PNG, "image/png", "receipt.png"), Attachment(SVG, "image/png", "disguised.png"), *hostile]
    with SqlStore(tmp_path / "runs.db") as store:
        Workflow("w", human("ok", prompt="Pay?", show=["files"]), store=store).run({"files": files})
    # The policy is switched off, so that the types and dispositions must be safe by themselves.
    page = browser.new_page(bypass_csp=True)
    logged = []
    page.on("console", lambda message: logged.append(message.text))
    with Child(serve, tmp_path / "runs.db") as server:
        page.goto(server.read())
        picture = page.get_by_alt_text("receipt.png")
        assert picture.evaluate("image => image.decode().then(() => image.naturalWidth)") == 3
        assert page.locator("img").count() == 2
        for attachment in hostile:
            address = page.get_by_role("link", name=attachment.name).get_attribute("href")
            with page.expect_download() as download:
                page.evaluate("address => { location = address }", f"{address}&inline=1")
            assert download.value.suggested_filename == attachment.name
            assert Path(download.value.path()).read_bytes() == attachment.data
        page.goto(page.get_by_alt_text("disguised.png").evaluate("image => image.src"))
        assert page.evaluate("document.contentType") == "image/png"
        page.go_back()
        assert page.evaluate("localStorage.length") == 0 and "ran" not in logged and server.stderr == ""
