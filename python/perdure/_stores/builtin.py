"""The built-in stores, and the default one."""

from __future__ import annotations

import os
import re
import threading
from collections.abc import Callable
from functools import cached_property
from typing import TYPE_CHECKING, Any

from .. import _core
from .._base import checks
from .._base.checks import Duration, text
from .._base.errors import InvalidArgument
from .._base.keys import Keys, checked_keys
from .._base.log import callable_name, log
from .._base.public import public
from .._base.urls import url_text
from .._bridge import Waiter, blocking, loop_waiter
from .custom import METHODS, CustomStoreHandler
from .store import Store

if TYPE_CHECKING:
    from typing_extensions import Self

_changing_url = threading.Lock()


class _BuiltIn(Store):
    _latest: _core.StoreClient

    @property
    def _client(self) -> _core.StoreClient:
        return self._latest

    def append(self, run_id: str, seq: int, entry: bytes) -> bool:
        return bool(self._directly(self._client.append, text("run_id", run_id), seq, entry))

    def load(self, run_id: str, start: int) -> list[bytes]:
        return list(self._directly(self._client.load, text("run_id", run_id), start))

    def delete(self, run_id: str) -> None:
        self._directly(self._client.delete, text("run_id", run_id))

    def run_ids(self) -> list[str]:
        return list(self._directly(self._client.run_ids))

    def _directly(self, method: Any, *arguments: Any) -> Any:
        return blocking(lambda waiter: waiter.call(method, *arguments))

    @cached_property
    def _custom_handler(self) -> CustomStoreHandler | None:
        # A subclass that overrides one of the four methods expects it to be called.
        is_custom = any(getattr(type(self), name) is not getattr(_BuiltIn, name) for name in METHODS)
        return super()._custom_handler if is_custom else None

    def _own_client(self) -> _core.StoreClient:
        return self._client

    def _settings(self) -> _core.StoreClient:
        return self._client

    def _configure(self, change: Callable[[_core.StoreClient], _core.StoreClient]) -> None:
        super()._configure(change)
        if "_latest" in vars(self):
            self._latest = change(self._latest)


@public
class MemoryStore(_BuiltIn):
    """Keeps runs in memory, for as long as this object exists. It is for tests and first tries."""

    def __init__(self) -> None:
        self._latest = Store._settings(self)

    def __repr__(self) -> str:
        return "MemoryStore()"

    def _is_like(self, other: Store) -> bool:
        return self is other


@public
class SqlStore(_BuiltIn):
    """Keeps runs in SQLite, PostgreSQL or MySQL/MariaDB, beside your own tables.

    It connects, and creates its tables, on first use. A `with` or `async with` block closes its connections.

    Args:
        url: The database's URL, the path of a SQLite file, or SQLAlchemy's `URL` or `Engine`. It may also be a quick
            function that returns one. Each use of the store calls it, and goes to the database that it names.
            Each new URL gets new connections, so the function should not make a new password each time.
        lease: How long the process that is running a run may be silent before another can take the run over, in
            seconds or as a `timedelta`. By default it is the class's `lease`, which is 30 seconds.
        table_prefix: The start of each table's name: up to 40 letters, digits or underscores.
        schema: A PostgreSQL schema, which is created if it is missing, or another MySQL database.
        pool_size: The most connections in each process, apart from those that renew leases or listen for changes.
        create_tables: With False, the store never creates or alters tables. `schema_sql` gives the statements.
        encryption_keys: Keys of 32 bytes, or their hex or base64. The first encrypts new entries, and the others open
            older ones.

    Raises:
        InvalidArgument: The URL or an option cannot be used.
    """

    def __init__(
        self,
        url: str | os.PathLike[str] | Callable[[], str | os.PathLike[str]],
        *,
        lease: Duration | None = None,
        table_prefix: str = "perdure_",
        schema: str | None = None,
        pool_size: int = 8,
        create_tables: bool = True,
        encryption_keys: Keys = None,
    ) -> None:
        self._options = {
            "table_prefix": text("table_prefix", table_prefix),
            "schema": checks.optional_text("schema", schema),
            "pool_size": checks.count("pool_size", pool_size),
            "create_tables": checks.flag("create_tables", create_tables),
        }
        self.lease = self.lease if lease is None else lease
        self._keys = checked_keys(self.encryption_keys if encryption_keys is None else encryption_keys)
        self._find_url = url if callable(url) else None
        self._url: str | None = None
        self._latest = Store._settings(self) if self._find_url else self._client_for(url_text(url))

    def _client_for(self, url: str) -> _core.StoreClient:
        lease = checks.millis("lease", self.lease, positive=True)
        return _core.StoreClient.sql(url, lease, self._options).with_keys(self._keys)

    @property
    def _client(self) -> _core.StoreClient:
        if self._find_url and (url := url_text(self._find_url())) != self._url:
            client = self._client_for(url)
            # Threads that come here together must end up with one client, and so with one pool.
            with _changing_url:
                if url != self._url:
                    self._latest, self._url = client, url
        return self._latest

    @property
    def _is_encrypted(self) -> bool:
        # The keys given to the constructor are not kept in `encryption_keys`.
        return bool(self._keys)

    def _set_keys(self, keys: list[bytes]) -> None:
        self._keys = keys
        super()._set_keys(keys)

    def __repr__(self) -> str:
        try:
            return f"SqlStore({self._client.address()!r})"
        except Exception:
            # The function may have no answer yet, and a repr should not raise.
            return f"SqlStore({callable_name(self._find_url)})"

    def _is_like(self, other: Store) -> bool:
        # Comparing the statements that create the tables compares both the schema and the table prefix.
        return isinstance(other, SqlStore) and all(
            describe(self._client) == describe(other._client)
            for describe in (_core.StoreClient.address, _core.StoreClient.schema_sql)
        )

    def _check_tables(self) -> bool:
        has_snapshots = self._client.has_snapshots()
        if has_snapshots is False:
            log(
                "WARNING",
                f"{self!r} has no table of snapshots that it may use, so long runs are read whole. Have a role that "
                "may create tables run the statements from store.schema_sql() or `perdure schema`, grant this role the "
                "new table, and restart",
            )
        return has_snapshots is not None

    def schema_sql(self) -> str:
        """Returns the statements that create or upgrade the tables. It does not connect."""
        return self._client.schema_sql()

    def schema_statements(self) -> list[str]:
        """Returns the statements of `schema_sql` one by one, for a migration tool. It does not connect.

        They bring the tables of any earlier release up to date, and may be run again.
        """
        return self.schema_sql().split(";\n")[:-1]

    def table_names(self) -> list[str]:
        """Returns the names of the store's tables, without their schema, in the order of creation."""
        return re.findall(r'^CREATE TABLE IF NOT EXISTS \S*?(\w+)["`] ', self.schema_sql(), re.MULTILINE)

    def close(self) -> None:
        """Closes the connections. They open again if the store is used again."""
        blocking(self._close)

    async def _close(self, waiter: Waiter) -> None:
        if self._url or not self._find_url:
            await waiter.call(self._latest.close)

    async def aclose(self) -> None:
        """The async form of `close`."""
        await self._close(loop_waiter())

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *_: object) -> None:
        await self.aclose()


INITIAL_STORE = MemoryStore()
_default: Store = INITIAL_STORE


def set_default_store(store: Store | None) -> None:
    """Sets the store of the workflows that name none.

    Args:
        store: The store, or None to go back to the initial `MemoryStore`.

    Raises:
        InvalidArgument: It is not a `Store`.
    """
    global _default
    _default = INITIAL_STORE if store is None else checked_store(store)


def default_store() -> Store:
    return _default


def checked_store(store: Any) -> Store:
    if not isinstance(store, Store):
        raise InvalidArgument(f"a store must be a Store, such as SqlStore(url), not a {type(store).__name__}")
    return store
