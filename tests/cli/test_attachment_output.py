"""Attachments as text and as JSON."""

import base64
from dataclasses import dataclass

from perdure import Attachment, Workflow, agent, human

RECEIPT = Attachment(b"CONTENT!!" * 500, "image/png", "receipt.png")
DESCRIBED = "receipt.png (image/png, 4,500 bytes)"


@dataclass
class Claim:
    note: str
    files: list[Attachment]


def ask(store, value):
    steps = agent(lambda: value, name="scan", output_key="value"), human("ok", prompt="?", show=["value"])
    Workflow("w", *steps, store=store).run(run_id="R")


def test_text_describes_an_attachment_and_json_holds_it(cli, store):
    ask(store, {"claim": Claim("", [RECEIPT])})
    encoded = base64.b64encode(RECEIPT.data).decode()
    for command, count in ((["pending"], 1), (["show", "R"], 3)):
        out = cli(*command).out
        assert out.count(DESCRIBED) == count and "CONTENT" not in out and encoded[:12] not in out
    form = {"name": "receipt.png", "media_type": "image/png", "size": 4500, "data": encoded}
    assert cli("pending", "--json").data[0]["data"]["value"]["claim"]["files"] == [form]
    assert cli("show", "R", "--json").data["scope"]["value"]["claim"]["files"] == [form]


def test_attachments_that_a_long_value_would_hide_are_listed(cli, store):
    others = [Attachment(b"x", "text/plain", f"\x1b[2J{number}\n") for number in range(22)]
    ask(store, Claim("long " * 100, [RECEIPT, *others]))
    for command, count in ((["pending"], 1), (["show", "R"], 2)):
        out = cli(*command).out
        assert out.count(f"attached: {DESCRIBED}") == out.count("attached: 3 more") == count
        assert "attached: \\x1b[2J0 (text/plain, 1 byte)" in out and "\x1b" not in out
