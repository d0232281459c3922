"""Keeps runs in a Django project's database, and commits the ORM's writes together with their step."""

from .._versions import require

require("django", (5, 2), "django", any_later=True)

from ._store import atomic, store  # noqa: E402

__all__ = ["atomic", "store"]
