"""`perdure demo`: a support ticket survives SIGKILL and a wait for approval."""

from __future__ import annotations

import argparse
import os
import signal
import sqlite3
import subprocess
import sys
import tempfile
from contextlib import closing
from pathlib import Path
from typing import Any

from .. import Context, SqlStore, Workflow, agent, human, when

TICKET = "Hello, where is my order 1042? It was due last week. - Ada"
SHOP = """
create table customers (id integer primary key, name text not null);
create table orders (
    id integer primary key, customer_id integer not null references customers, item text not null, status text not null
);
create table replies (ticket text primary key, body text not null);
insert into customers values (1, 'Ada'), (2, 'Grace');
insert into orders values (1041, 2, 'desk lamp', 'delivered'), (1042, 1, 'espresso machine', 'out for delivery');
"""
KILL = getattr(signal, "SIGKILL", signal.SIGTERM)  # Windows has no SIGKILL, and its SIGTERM is as abrupt.


def register(commands: Any) -> None:
    parser = commands.add_parser("demo", help="watch a support ticket survive kill -9 and an approval")
    parser.add_argument("--stage", choices=["first", "second"], help=argparse.SUPPRESS)
    parser.add_argument("--database", help=argparse.SUPPRESS)
    parser.set_defaults(handle=lambda options: stage(options) if options.stage else direct(options))


def say(text: str = "") -> None:
    print(text, flush=True)


def report(ctx: Context, outcome: str) -> None:
    say(f"  [process {os.getpid()}] {ctx.path}: {outcome}")


def support(database: str, *, dies: bool) -> Workflow:
    @agent(output_key="category")
    def triage(ticket: str, ctx: Context) -> str:
        category = "shipping" if "order" in ticket.lower() else "other"
        report(ctx, category)
        return category

    @agent(output_key="order")
    def look_up(ticket: str, ctx: Context) -> dict[str, Any]:
        number = "".join(filter(str.isdigit, ticket))
        sql = "select o.id, name, item, status from orders o join customers c on c.id = o.customer_id where o.id = ?"
        with closing(sqlite3.connect(database)) as shop:
            order = dict(zip(("id", "name", "item", "status"), shop.execute(sql, (number,)).fetchone(), strict=True))
        report(ctx, f"order {order['id']} is {order['status']}")
        return order

    @agent(output_key="draft")
    def draft(order: dict[str, Any], ctx: Context) -> str:
        report(ctx, "reply written")
        return f"Hello {order['name']}, your {order['item']} (order {order['id']}) is {order['status']}."

    def question(draft: str) -> str:
        if dies:
            os.kill(os.getpid(), KILL)
        return f'Send this reply? "{draft}"'

    @agent(output_key="receipt")
    def send(draft: str, ctx: Context) -> str:
        with closing(sqlite3.connect(database)) as shop, shop:
            shop.execute("insert or ignore into replies values (?, ?)", (ctx.run_id, draft))
        report(ctx, "reply sent")
        return "sent"

    approval = human("approved", prompt=question, answer_type=bool)
    steps = (triage, look_up, draft, approval, when(lambda approved: approved, send))
    return Workflow("support", *steps, output_key="receipt", store=SqlStore(database))


def approves() -> bool:
    if not (sys.stdin and sys.stdin.isatty()):
        say("  No terminal to ask on, so the demo approves by itself.")
        return True
    while True:
        try:
            answer = input("  Approve? [Y/n] ").strip().lower()
        except EOFError:
            return False
        if answer in ("", "y", "yes", "n", "no"):
            return not answer.startswith("n")


def stage(options: argparse.Namespace) -> None:
    """Both processes make the same call. The second finds the first one's checkpoints."""
    workflow = support(options.database, dies=options.stage == "first")
    (question,) = workflow.run({"ticket": TICKET}, run_id="T-1").pending
    say(f"  [process {os.getpid()}] waiting for approval. {question.prompt}")
    question.complete(approves(), by="demo")
    workflow.resume("T-1")


def direct(options: argparse.Namespace) -> int:
    with tempfile.TemporaryDirectory(prefix="perdure-demo-") as folder:
        database = str(Path(folder) / "shop.db")
        with closing(sqlite3.connect(database)) as shop:
            shop.executescript(SHOP)

        def start(which: str) -> subprocess.Popen[bytes]:
            return subprocess.Popen([sys.executable, "-m", "perdure", "demo", "--stage", which, "--database", database])

        say("The orders and the checkpoints share one temporary SQLite file.")
        say("The agents here are plain functions, not language models.")
        say(f"\nTicket T-1: {TICKET}")
        first = start("first")
        if first.wait() != (-KILL if os.name == "posix" else KILL):
            return 1
        say(f"\nProcess {first.pid} was killed with {KILL.name}. A new process resumes the run:")
        if start("second").wait():
            return 1

        with SqlStore(database) as store, closing(sqlite3.connect(database)) as shop:
            run, (replies,) = store.get("T-1"), shop.execute("select count(*) from replies").fetchone()
        steps = ", ".join(record.path for record in run.history if record.status == "completed")
        say(f"\nRun T-1 is {run.status}. Recorded steps: {steps}. Replies sent: {replies}.")
    return 0
