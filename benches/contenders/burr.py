"""On SQLite in WAL mode, and with a pool on PostgreSQL."""

from itertools import pairwise
from typing import Any
from urllib.parse import urlsplit

from burr.core import ApplicationBuilder, action
from burr.core.graph import GraphBuilder

from . import CHAIN_STEPS, FLEET_STEPS, Chain, Fleet, keeping_in_flight, sqlite_path, text


def _server(url: str) -> dict[str, Any]:
    parts = urlsplit(url)
    return {
        "db_name": parts.path[1:],
        "user": parts.username,
        "password": "",
        "host": parts.hostname,
        "port": parts.port,
    }


def _line(step_for: Any, length: int, persister: Any) -> Any:
    """A function from a run's id to its application's builder."""
    names = [f"k{number}" for number in range(length)]
    actions = {name: action(reads=[], writes=[name])(step_for(name)) for name in names}
    graph = GraphBuilder().with_actions(**actions).with_transitions(*pairwise(names)).build()

    def builder(run_id: str) -> Any:
        named = ApplicationBuilder().with_graph(graph).with_identifiers(app_id=run_id, partition_key="bench")
        start = {"resume_at_next_action": True, "default_state": {}, "default_entrypoint": "k0"}
        return named.initialize_from(persister, **start).with_state_persister(persister)

    return builder


def chain(url: str) -> Chain:
    from burr.core.persistence import SQLitePersister
    from burr.integrations.persisters.b_psycopg2 import PostgreSQLPersister

    def step_for(key: str) -> Any:
        def step(state: Any) -> Any:
            return state.update(**{key: text()})

        return step

    persister = SQLitePersister(path) if (path := sqlite_path(url)) else PostgreSQLPersister.from_values(**_server(url))
    persister.initialize()
    builder = _line(step_for, CHAIN_STEPS, persister)
    return lambda run_id: builder(run_id).build().run(halt_after=[f"k{CHAIN_STEPS - 1}"])


async def fleet(url: str) -> Fleet:
    from burr.integrations.persisters.b_aiosqlite import AsyncSQLitePersister
    from burr.integrations.persisters.b_asyncpg import AsyncPostgreSQLPersister

    def step_for(key: str) -> Any:
        async def step(state: Any) -> Any:
            return state.update(**{key: text()})

        return step

    async def run(run_id: str) -> None:
        await (await builder(run_id).abuild()).arun(halt_after=[f"k{FLEET_STEPS - 1}"])

    if path := sqlite_path(url):
        persister = await AsyncSQLitePersister.from_values(path)
    else:
        persister = await AsyncPostgreSQLPersister.from_values(**_server(url), use_pool=True, min_size=20, max_size=20)
    await persister.initialize()
    builder = _line(step_for, FLEET_STEPS, persister)
    return keeping_in_flight(run)
