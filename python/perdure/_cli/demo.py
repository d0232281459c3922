"""`perdure demo`: a support ticket survives SIGKILL and a wait for approval."""

from __future__ import annotations

import argparse
import os
import signal
import sqlite3
import subprocess
import sys
import tempfile
import time
from contextlib import closing
from pathlib import Path
from typing import Any

from .. import Context, Retrieval, Run, SqlRetriever, SqlStore, Workflow, agent, human, when
from .._base.errors import InvalidArgument, RunBusy, StoreError
from .._base.escaping import one_line
from . import models
from .arguments import STORE_OPTIONS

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
LEASE_SECONDS = 3


def register(commands: Any) -> None:
    parser = commands.add_parser("demo", help="watch a support ticket survive kill -9 and an approval")
    parser.add_argument("--stage", choices=["first", "second"], help=argparse.SUPPRESS)
    parser.add_argument("--database", help=argparse.SUPPRESS)
    parser.add_argument("--checkpoints", help=argparse.SUPPRESS)
    models.add_options(parser, required=False)
    refused = dict.fromkeys([*STORE_OPTIONS, "json"], "the demo makes a temporary store, and prints text")
    parser.set_defaults(handle=lambda options: stage(options) if options.stage else direct(options), refused=refused)


def say(text: str = "") -> None:
    print(text, flush=True)


def report(ctx: Context, outcome: str) -> None:
    say(f"  [process {os.getpid()}] {ctx.path}: {outcome}")


def scripted_model(messages: list[dict[str, Any]]) -> str:
    number = "".join(filter(str.isdigit, messages[-1]["content"]))
    return f"select id, item, status from orders where id = {number}"


def connect(database: str) -> sqlite3.Connection:
    connection = sqlite3.connect(database)
    connection.execute("pragma fullfsync = on")  # Without it, macOS leaves a commit in the drive's cache.
    return connection


def support(database: str, checkpoints: str, model: Any, *, dies: bool) -> Workflow:
    def announced(messages: list[dict[str, Any]]) -> Any:
        say(f"  [process {os.getpid()}] look_up: asking the model for SQL")
        return model(messages)

    retriever = SqlRetriever(database, announced, tables=["orders", "customers"])
    look_up = retriever.as_agent("ticket", "order", name="look_up")

    @agent(output_key="category")
    def triage(ticket: str, ctx: Context) -> str:
        category = "shipping" if "order" in ticket.lower() else "other"
        report(ctx, category)
        return category

    @agent(output_key="draft")
    def draft(order: Retrieval, ctx: Context) -> str:
        say(f"      The lookup ran: {one_line(order.sql)}")
        report(ctx, "reply written")
        return f"Hello, here is what we have: {order[0].text}." if order else "Sorry, we cannot find that order."

    def question(draft: str) -> str:
        if dies:
            os.kill(os.getpid(), KILL)
        return f'Send this reply? "{draft}"'

    is_shared = checkpoints == database

    @agent(output_key="receipt", transaction=(lambda: connect(database)) if is_shared else None)
    def send(draft: str, ctx: Context) -> str:
        if is_shared:
            ctx.tx.execute("insert into replies values (?, ?)", (ctx.run_id, draft))
        else:
            # The row cannot commit with the step, so its key makes a repeat harmless.
            with closing(connect(database)) as shop, shop:
                shop.execute("insert or ignore into replies values (?, ?)", (ctx.run_id, draft))
        report(ctx, "reply sent")
        return "sent"

    approval = human("approved", prompt=question, answer_type=bool)
    steps = (triage, look_up, draft, approval, when(lambda approved: approved, send))
    return Workflow("support", *steps, output_key="receipt", store=SqlStore(checkpoints, lease=LEASE_SECONDS))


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


def run_when_free(workflow: Workflow) -> Run:
    """Runs the ticket. Where the system cannot prove that its owner is dead, as on Windows, the lease has to end."""
    deadline = time.monotonic() + 10 * LEASE_SECONDS
    while True:
        try:
            return workflow.run({"ticket": TICKET}, run_id="T-1")
        except RunBusy:
            if time.monotonic() > deadline:
                raise
            time.sleep(0.2)


def stage(options: argparse.Namespace) -> None:
    """Runs one of the demo's two processes. Both make the same call, and the second finds the first's checkpoints."""
    model = models.chosen(options) if options.model else scripted_model
    workflow = support(options.database, options.checkpoints, model, dies=options.stage == "first")
    (question,) = run_when_free(workflow).pending
    say(f"  [process {os.getpid()}] waiting for approval. {question.prompt}")
    question.complete(approves(), by="demo")
    workflow.resume("T-1")


def place_checkpoints(database: str) -> str:
    """Returns the store's file, which is the shop's own unless this system cannot share one."""
    try:
        with SqlStore(database) as store:
            store.runs()
    except StoreError as error:
        say(f"The checkpoints get a temporary SQLite file of their own, since the orders' was refused: {error}")
        return str(Path(database).with_name("checkpoints.db"))
    say("The orders and the checkpoints share one temporary SQLite file.")
    return database


def direct(options: argparse.Namespace) -> int:
    if not options.model and (options.base_url is not None or options.api):
        raise InvalidArgument("--base-url and --api are for a model; name it with --model")
    with tempfile.TemporaryDirectory(prefix="perdure-demo-") as folder:
        database = str(Path(folder) / "shop.db")
        with closing(connect(database)) as shop:
            shop.executescript(SHOP)
        checkpoints = place_checkpoints(database)

        def start(which: str) -> subprocess.Popen[bytes]:
            given = {
                "stage": which,
                "database": database,
                "checkpoints": checkpoints,
                "model": options.model,
                "base-url": options.base_url,
                "api": options.api,
            }
            flags = [f"--{name}={value}" for name, value in given.items() if value]
            return subprocess.Popen([sys.executable, "-m", "perdure", "demo", *flags])

        writer = options.model or "a scripted stand-in for a model (--model and --base-url choose a real one)"
        say(f"The lookup's SQL is written by {writer}.")
        say("The other agents are plain functions.")
        say(f"\nTicket T-1: {TICKET}")
        first = start("first")
        if first.wait() != (-KILL if os.name == "posix" else KILL):
            return 1
        say(f"\nProcess {first.pid} was killed with {KILL.name}. A new process resumes the run:")
        if start("second").wait():
            return 1

        with SqlStore(checkpoints) as store, closing(connect(database)) as shop:
            run, (replies,) = store.get("T-1"), shop.execute("select count(*) from replies").fetchone()
        steps = ", ".join(record.path for record in run.history if record.status == "completed")
        say(f"\nRun T-1 is {run.status}. Recorded steps: {steps}. Replies sent: {replies}.")
    return 0
