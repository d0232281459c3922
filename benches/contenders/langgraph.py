"""With `durability="sync"`, and the delta channel for a growing history."""

import sqlite3
from typing import Annotated, Any, TypedDict

from langgraph.channels.delta import DeltaChannel
from langgraph.graph import END, START, StateGraph

from . import CHAIN_STEPS, FLEET_STEPS, LARGE, Chain, Fleet, Growth, keeping_in_flight, sqlite_path, text


def _options(run_id: str) -> dict[str, Any]:
    return {"config": {"configurable": {"thread_id": run_id}, "recursion_limit": 100_000}, "durability": "sync"}


def _postgres_options() -> dict[str, Any]:
    from psycopg.rows import dict_row

    return {"autocommit": True, "prepare_threshold": 0, "row_factory": dict_row}


def _saver(url: str) -> Any:
    import psycopg
    from langgraph.checkpoint.postgres import PostgresSaver
    from langgraph.checkpoint.sqlite import SqliteSaver

    if path := sqlite_path(url):
        saver = SqliteSaver(sqlite3.connect(path, check_same_thread=False))
    else:
        saver = PostgresSaver(psycopg.connect(url, **_postgres_options()))
    saver.setup()
    return saver


def _line(saver: Any, node_for: Any, length: int) -> Any:
    keys = [f"k{number}" for number in range(length)]
    graph = StateGraph(TypedDict("State", dict.fromkeys(keys, str), total=False))
    graph.add_sequence([(f"make_{key}", node_for(key)) for key in keys])
    return graph.add_edge(START, "make_k0").compile(saver)


def chain(url: str) -> Chain:
    graph = _line(_saver(url), lambda key: lambda state: {key: text()}, CHAIN_STEPS)
    return lambda run_id: graph.invoke({}, **_options(run_id))


async def fleet(url: str) -> Fleet:
    import aiosqlite
    from langgraph.checkpoint.postgres.aio import AsyncPostgresSaver
    from langgraph.checkpoint.sqlite.aio import AsyncSqliteSaver
    from psycopg_pool import AsyncConnectionPool

    def node_for(key: str) -> Any:
        async def node(state: Any) -> dict[str, str]:
            return {key: text()}

        return node

    if path := sqlite_path(url):
        saver = AsyncSqliteSaver(await aiosqlite.connect(path))
    else:
        pool = AsyncConnectionPool(url, min_size=20, open=False, kwargs=_postgres_options())
        await pool.open(wait=True)
        saver = AsyncPostgresSaver(pool)
    await saver.setup()
    graph = _line(saver, node_for, FLEET_STEPS)
    return keeping_in_flight(lambda run_id: graph.ainvoke({}, **_options(run_id)))


def growth(url: str) -> Growth:
    class State(TypedDict):
        count: int
        history: Annotated[list[str], DeltaChannel(lambda old, writes: old + [item for new in writes for item in new])]

    graph = StateGraph(State).add_node("say", lambda state: {"history": [text(LARGE)]}).add_edge(START, "say")
    graph.add_conditional_edges("say", lambda state: END if len(state["history"]) == state["count"] else "say")
    compiled = graph.compile(_saver(url))
    return lambda count: len(compiled.invoke({"count": count}, **_options("grow"))["history"])
