"""A support desk's store, with a run in each state that the pages have to show."""

import struct
import zlib
from contextlib import suppress
from dataclasses import dataclass, field
from datetime import date
from decimal import Decimal
from typing import Literal

import pandas

from perdure import (
    Approve,
    Attachment,
    LlmAgent,
    Reject,
    RunFailed,
    Workflow,
    agent,
    child,
    for_each,
    human,
    sequence,
    sleep,
    tool,
    wait_for,
)
from perdure.testing import ScriptedModel
from support.agents import tell, use

DAY = 86400
DRAFT = "".join(
    f"Paragraph {number}. We are sorry that the kettle arrived late and dented.\n\n" for number in range(240)
)


@dataclass
class Offer:
    amount: Decimal
    pay_on: date
    method: Literal["card", "voucher"] = "card"
    tags: list[str] = field(default_factory=list)
    note: str = "With our apologies"

    def __post_init__(self):
        if self.amount > 500:
            raise ValueError("an offer may be 500 at most")


def photo():
    def chunk(kind, data):
        return struct.pack(">I", len(data)) + kind + data + struct.pack(">I", zlib.crc32(kind + data))

    rows = b"".join(b"\0" + bytes(part for x in range(200) for part in (x, 140, 100 + y)) for y in range(120))
    header = chunk(b"IHDR", struct.pack(">IIBBBBB", 200, 120, 8, 2, 0, 0, 0))
    return b"\x89PNG\r\n\x1a\n" + header + chunk(b"IDAT", zlib.compress(rows)) + chunk(b"IEND", b"")


def issue_refund(order: int, amount: float, notify_customer: bool = True):
    """Pays money back.

    Args:
        amount: In euros.
    """
    return f"refunded {amount} for order {order}"


def clerk(store):
    model = ScriptedModel(*[use("issue_refund", order=1042, amount=89.9)] * 2, tell)
    step = LlmAgent("clerk", model, "Settle {ticket}", tools=[tool(issue_refund, approval=True)])
    return Workflow("clerk", step, store=store)


def fill(store):
    billing = {"team": "billing"}
    notify, remind = (agent(lambda: None, name=name) for name in ("notify", "remind"))
    chase = sequence(notify, sleep(DAY), remind)
    options = {"quorum": 2, "meanwhile": chase, "timeout": 3 * DAY, "default": False}
    gate = human(
        "approved", prompt="Refund {amount} EUR?", answer_type=bool, show=["ticket", "orders", "photo"], **options
    )
    orders = pandas.DataFrame({"order": [1042, 988], "item": ["Kettle", "Toaster"], "paid": [89.9, 34.5]})
    inputs = {"ticket": "The kettle arrived dented.", "amount": 89.9, "orders": orders}
    inputs["photo"] = Attachment(photo(), "image/png", "kettle.png")
    Workflow("refund", gate, store=store).run(inputs, run_id="T-42", labels=billing)
    store.complete("T-42", "approved", True, by="legal desk")

    clerk(store).run({"ticket": "T-43"}, run_id="T-43", labels=billing)
    offer = human(
        "offer", prompt="What do we offer?", answer_type=Offer, show=["ticket"], initial=lambda: {"amount": 20}
    )
    Workflow("goodwill", offer, store=store).run({"ticket": "Third late delivery."}, run_id="T-44", labels=billing)
    reply = human("reply", prompt="Send this reply?", answer_type=str, show=["draft"], initial="draft")
    Workflow("reply", reply, store=store).run({"draft": DRAFT}, run_id="T-45", labels={"team": "support"})

    decided = clerk(store)
    decided.run({"ticket": "T-46"}, run_id="T-46").pending[0].complete(Reject("Offer 40 at most"), by="billing desk")
    decided.resume("T-46").pending[0].complete(Approve({"order": 1042, "amount": 40}), by="billing desk")
    decided.resume("T-46")

    @agent
    def charge():
        raise ConnectionError("the payment service did not reply")

    for run_id, labels in {"T-47": billing, "T-48": {"team": "support"}}.items():
        with suppress(RunFailed):
            Workflow("payment", agent(lambda: 89.9, name="total", output_key="total"), charge, store=store).run(
                run_id=run_id, labels=labels
            )
    invoice = Workflow("invoice", wait_for("paid", output_key="payment", timeout=7 * DAY), store=store)
    for run_id in ("T-49", "T-50"):
        invoice.run(run_id=run_id, labels=billing)
    store.send("T-49", "payed", 89.9)
    store.cancel("T-50", by="support lead", reason="The customer withdrew the order.")
    parcel = Workflow("parcel", wait_for("delivered", output_key="delivery"))
    Workflow("shipment", for_each("parcels", child(parcel, run_id="T-51-{item}")), store=store).run(
        {"parcels": [1, 2]}, run_id="T-51"
    )
    Workflow("import", agent(lambda: 1, name="load"), store=store).start(run_id="0b5c1d2e3f4a5b6c7d8e9f0a1b2c3d4e" * 2)
