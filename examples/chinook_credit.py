"""Offers a credit to a country's best customers, over the Chinook sample database.

    python chinook_credit.py chinook.sqlite Canada          # drafts the offers, then waits
    python chinook_credit.py chinook.sqlite Canada approve  # any time later

The checkpoints go into the same file as the customers and invoices, so work on a copy. Chinook is by Luis Rocha:
github.com/lerocha/chinook-database.
"""

import sqlite3
import sys
from contextlib import closing
from dataclasses import dataclass
from decimal import Decimal

from perdure import Context, SqlStore, Workflow, agent, for_each, human, when


@dataclass
class Offer:
    customer_id: int
    name: str
    credit: Decimal


def query(ctx: Context, sql: str, *params: object) -> list[tuple]:
    with closing(sqlite3.connect(ctx.deps, timeout=30)) as database, database:
        return database.execute(sql, params).fetchall()


@agent(output_key="customers")
def best_customers(country: str, ctx: Context) -> list[tuple[int, str]]:
    sql = """select CustomerId, FirstName || ' ' || LastName from Customer join Invoice using (CustomerId)
             where Country = ? group by CustomerId order by round(sum(Total), 2) desc, CustomerId limit 3"""
    return query(ctx, sql, country)


def make_offer(customer: tuple[int, str], ctx: Context) -> Offer:
    totals = query(ctx, "select Total from Invoice where CustomerId = ?", customer[0])
    spent = sum(Decimal(str(total)) for (total,) in totals)
    return Offer(*customer, credit=round(spent / Decimal(10), 2))


def grant(item: Offer, ctx: Context) -> None:
    # The key makes a repeat after a crash harmless.
    query(ctx, "create table if not exists Credit (Key text primary key, CustomerId integer, Amount text)")
    query(ctx, "insert or ignore into Credit values (?, ?, ?)", ctx.idempotency_key, item.customer_id, str(item.credit))


def question(offers: list[Offer]) -> str:
    return "Grant these credits? " + ", ".join(f"{offer.name}: {offer.credit}" for offer in offers)


def main(path: str, country: str, decision: str | None = None) -> None:
    credits = Workflow(
        "credits",
        best_customers,
        for_each("customers", make_offer, item_key="customer", output_key="offers"),
        human("approved", prompt=question, answer_type=bool),
        when(lambda approved: approved, for_each("offers", grant)),
        store=SqlStore(path),
        deps=path,
    )
    run = credits.run({"country": country}, run_id=f"credits-{country}")
    if run.pending and decision:
        run.pending[0].complete(decision == "approve")
        run = credits.resume(run.id)
    print(run.status, *(pending.prompt for pending in run.pending))


if __name__ == "__main__":
    main(*sys.argv[1:])
