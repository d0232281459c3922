"""What can be stored, and how it comes back. `docs/values.md` is the manual."""

from .decoding import decode
from .encoding import encode
from .hints import classes_in
from .items import as_items
from .limits import set_value_limits
from .placeholders import Failed, Opaque, SchemaMismatch
from .registry import register_type

__all__ = [
    "Failed",
    "Opaque",
    "SchemaMismatch",
    "as_items",
    "classes_in",
    "decode",
    "encode",
    "register_type",
    "set_value_limits",
]
