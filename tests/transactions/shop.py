"""A business table, and agents that write to it through each kind of connection."""

import asyncio
import inspect

import psycopg
import sqlalchemy
from sqlalchemy.ext.asyncio import async_sessionmaker, create_async_engine
from sqlalchemy.orm import sessionmaker

from perdure import SqlStore, agent
from support.databases import alchemy_url, connect, execute

DRIVERS = [
    *[(name, driver) for name in ("sqlite", "postgres", "mariadb") for driver in ("dbapi", "session", "async-session")],
    ("postgres", "async-dbapi"),
]
CONNECTIONS = [
    *[(name, driver) for name in ("sqlite", "postgres", "mariadb") for driver in ("connection", "async-connection")],
    ("postgres", "asyncpg-connection"),
]


async def result(value):
    return await value if inspect.isawaitable(value) else value


class Shop:
    def __init__(self, url, driver):
        self.url, self.store, self.is_async = url, SqlStore(url), driver.startswith("async")
        unpooled = {"poolclass": sqlalchemy.NullPool}
        if driver == "session":
            self.open = sessionmaker(sqlalchemy.create_engine(alchemy_url(url), **unpooled))
        elif driver == "async-session":
            self.open = async_sessionmaker(create_async_engine(alchemy_url(url, is_async=True), **unpooled))
        elif driver == "connection":
            self.open = sqlalchemy.create_engine(alchemy_url(url), **unpooled).connect
        elif driver == "async-connection":
            self.open = create_async_engine(alchemy_url(url, is_async=True), **unpooled).connect
        elif driver == "asyncpg-connection":
            self.open = create_async_engine(url.replace(":", "+asyncpg:", 1), **unpooled).connect
        else:
            self.open = (lambda: psycopg.AsyncConnection.connect(url)) if self.is_async else (lambda: connect(url))

    def sql(self, tx, sql):
        return tx.cursor().execute(sql) if hasattr(tx, "cursor") else tx.execute(sqlalchemy.text(sql))

    def sell(self, tx, note):
        return self.sql(tx, f"insert into sales values ('{note}')")

    def seller(self, name="sell", then=lambda ctx: "sold", **options):
        """An agent that records its own path as a sale, and returns `then(ctx)`."""

        def sell(ctx):
            self.sell(ctx.tx, ctx.path)
            return then(ctx)

        async def sell_async(ctx):
            await self.sell(ctx.tx, ctx.path)
            return await result(then(ctx))

        return agent(sell_async if self.is_async else sell, name=name, **{"transaction": self.open} | options)

    def transaction(self, work, end):
        """Runs `await work(tx, call)` in a transaction of the caller's, where `call` picks a method or its twin."""

        async def call(method, *args, **kwargs):
            twin = getattr(method.__self__, f"a{method.__name__}")
            return await twin(*args, **kwargs) if self.is_async else method(*args, **kwargs)

        async def main():
            tx = await result(self.open())
            try:
                await work(tx, call)
                await result(getattr(tx, end)())
            finally:
                await result(tx.close())

        asyncio.run(main())

    def sales(self):
        return sorted(note for (note,) in execute(self.url, "select note from sales"))
