"""The store that the options name."""

from __future__ import annotations

import argparse
import contextlib
import os
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from .._base.errors import InvalidArgument, StoreError
from .._stores.builtin import SqlStore
from .._stores.store import Store
from .._stores.unreadable import MOST_NAMED, collecting_unreadable
from .output import note


def store_url(options: argparse.Namespace) -> str | None:
    if options.store == "":
        # An empty value most likely comes from an unset shell variable, and must not select another database.
        raise InvalidArgument("--store is empty; give a database's URL, or a SQLite file")
    return options.store or os.environ.get("PERDURE_STORE") or None


def named_store(options: argparse.Namespace, *, create_tables: bool = False) -> SqlStore:
    """Returns the store that the options or the environment name, without connecting to it."""
    if not (url := store_url(options)):
        raise InvalidArgument("no store is named; give --store URL, or set PERDURE_STORE")
    settings: dict[str, Any] = {"schema": options.schema, "create_tables": create_tables}
    if options.table_prefix is not None:
        settings["table_prefix"] = options.table_prefix
    if keys := os.environ.get("PERDURE_ENCRYPTION_KEYS"):
        settings["encryption_keys"] = [key.strip() for key in keys.split(",") if key.strip()]
    return SqlStore(url, **settings)


def open_store(options: argparse.Namespace) -> SqlStore:
    """Returns a store that exists already. Using it creates neither a file nor tables."""
    store = named_store(options)
    check_file(store)
    return store


@contextlib.contextmanager
def noting_unreadable() -> Iterator[list[str]]:
    """Names, on standard error, the runs that the block skips because they cannot be read."""
    with collecting_unreadable(logs=False) as messages:
        yield messages
    for message in messages[:MOST_NAMED]:
        note(f"a run is skipped: {message}")
    if len(messages) > MOST_NAMED:
        note(f"{len(messages) - MOST_NAMED} more unreadable run(s) are skipped")


def check_file(store: Store, *, may_create: bool = False) -> None:
    """Checks the path of a SQLite store, since SQLite would make an empty database of a mistyped one."""
    address = store._client.address() if isinstance(store, SqlStore) else ""
    if not address.startswith("sqlite:///"):
        return
    path = Path(address.removeprefix("sqlite:///"))
    if path.is_file():
        return
    if not may_create or path.exists():
        raise StoreError(f"there is no SQLite file at {path}; check the path")
    if not path.parent.is_dir():
        raise StoreError(f"there is no folder {path.parent} for the SQLite file; check the path")
    note(f"creating a new SQLite file at {path}")
