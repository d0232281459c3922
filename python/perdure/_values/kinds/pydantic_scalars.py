"""What pydantic's validation leaves in a model's fields. Secrets are left out, so that none is stored by accident."""

import pydantic
import pydantic_core

from . import Kind

_URLS = {
    f"{library.__name__}.{name}": cls
    for library, names in (
        (pydantic, ("AnyUrl", "AnyHttpUrl", "HttpUrl", "FileUrl", "FtpUrl", "AnyWebsocketUrl", "WebsocketUrl")),
        (pydantic_core, ("Url",)),
    )
    for name in names
    # Before pydantic 2.10 most of these were annotations, and every URL was a `pydantic_core.Url`.
    if isinstance(cls := getattr(library, name, None), type)
}

KINDS = [
    Kind(
        "pydantic.TzInfo",
        (pydantic_core.TzInfo,),
        lambda zone: zone.utcoffset(None).total_seconds(),
        pydantic_core.TzInfo,
    ),
    *(Kind(name, (cls,), str, cls) for name, cls in _URLS.items()),
]
