"""A support desk: triage, an order lookup, a draft-and-review loop, approval, and a reply that is sent exactly once.

    python support_desk.py desk.db          # drafts a reply, then waits
    python support_desk.py desk.db approve  # or reject, any time later

The orders, the outbox and the checkpoints are all in that one SQLite file. Give --model and --base-url to use an
OpenAI-compatible server; without them the model's replies are scripted.
"""

import argparse
import sqlite3
from contextlib import closing
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Literal

from perdure import Context, LlmAgent, OpenAIChat, SqlRetriever, SqlStore, Workflow, agent, human, loop, when

TICKET = {"customer": 7, "ticket": "Where is my kettle?", "draft": "(none yet)", "review": "(none yet)"}
SCHEMA = """
create table if not exists orders (id integer primary key, customer_id integer, item text, status text);
create table if not exists outbox (ticket text, customer_id integer, body text);
insert or ignore into orders values (1042, 7, 'kettle', 'shipped'), (1043, 8, 'desk', 'packed');
"""


@dataclass
class Review:
    is_good: bool
    advice: str = ""


def scripted_model(messages: list[dict[str, Any]]) -> str:
    request = messages[-1]["content"]
    if request.startswith("Classify"):
        return "shipping"
    if request.startswith("Write"):
        return "Your kettle, order 1042, has shipped." if "order number" in request else "It has shipped."
    if request.startswith("Review"):
        is_good = "1042" in request.partition("Reply:")[2]
        return '{"is_good": true}' if is_good else '{"is_good": false, "advice": "Give the order number."}'
    return "SELECT id, item, status FROM orders"


def create_shop(path: Path) -> None:
    with closing(sqlite3.connect(path)) as database:
        database.executescript(SCHEMA)


def build(path: Path, model: Any) -> Workflow:
    triage = LlmAgent(
        "triage",
        model,
        "Classify this ticket: {ticket}",
        output_type=Literal["shipping", "billing", "other"],
        output_key="topic",
    )
    # Whatever query the model writes, it reads only this customer's rows.
    orders = SqlRetriever(str(path), model, tables=["orders"], row_filters={"orders": "customer_id = :customer"})
    look_up = orders.as_agent("ticket", "orders", params=lambda customer: {"customer": customer})
    write = LlmAgent(
        "write",
        model,
        "Write a short reply to this {topic} ticket: {ticket}\nOrders: {orders}\nLast draft: {draft}\nReview: {review}",
        output_key="draft",
    )
    check = LlmAgent(
        "check",
        model,
        "Review whether the reply is true and complete.\nTicket: {ticket}\nOrders: {orders}\nReply: {draft}",
        output_type=Review,
        output_key="review",
    )

    @agent(transaction=lambda: sqlite3.connect(path, timeout=30))
    def send(customer: int, draft: str, ctx: Context) -> None:
        # The row commits together with this step's checkpoint.
        ctx.tx.execute("insert into outbox values (?, ?, ?)", (ctx.run_id, customer, draft))

    return Workflow(
        "support",
        triage,
        look_up,
        loop(write, check, until=lambda review: review.is_good, max_iterations=3, on_exhausted="continue"),
        human("approved", prompt="Send this? {draft}", answer_type=bool, show=["review"]),
        when(lambda approved: approved, send),
        store=SqlStore(path),
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("database", type=Path)
    parser.add_argument("decision", nargs="?", choices=["approve", "reject"])
    parser.add_argument("--model")
    parser.add_argument("--base-url")
    options = parser.parse_intermixed_args()
    if options.base_url and not options.model:
        parser.error("--base-url needs --model")
    if not options.model:
        print("No --model was given, so the model's replies are scripted.")

    create_shop(options.database)
    desk = build(options.database, OpenAIChat(options.model, options.base_url) if options.model else scripted_model)
    run = desk.run(TICKET, run_id="T-1")
    if run.pending and options.decision:
        run.pending[0].complete(options.decision == "approve")
        run = desk.resume(run.id)
    print(run.status, *(pending.prompt for pending in run.pending))
    with closing(sqlite3.connect(options.database)) as database:
        print("Replies sent:", *database.execute("select count(*) from outbox").fetchone())


if __name__ == "__main__":
    main()
