"""Turns the objects that name a database into a URL. No error here shows a value, since it may be a password."""

from __future__ import annotations

import inspect
import os
import re
from collections.abc import Iterator, Mapping
from typing import Any

from .errors import InvalidArgument

# These `connect_args` say how a server is verified, so they are copied. The others are for the engine's own sessions.
_ABOUT_TLS = (
    r"ssl|tls|channel_binding|require|gssencmode|target_session|service|read_default|option_files|server_public_key"
)


def url_text(database: Any) -> str:
    """Returns the URL of `database`, which is a URL, a path, or SQLAlchemy's URL or Engine."""
    url = getattr(database, "url", database)
    if hasattr(url, "render_as_string"):
        url = url.update_query_dict(dict(_tls_arguments(database)))
        # A driver in the scheme tells the core that the query is in SQLAlchemy's encoding, where a plus is a space.
        url = url if "+" in url.drivername else url.set(drivername=f"{url.drivername}+sqlalchemy")
        url = url.render_as_string(hide_password=False)
    url = os.fspath(url) if isinstance(url, os.PathLike) else url
    if not isinstance(url, str):
        raise InvalidArgument(f"a database is given by its URL or path, not by a {type(url).__name__}")
    return url


def _tls_arguments(engine: Any) -> Iterator[tuple[str, str]]:
    """The TLS settings among an Engine's `connect_args`, as parameters of a URL."""
    # SQLAlchemy keeps them only in the closure of the function that connects.
    connect = getattr(getattr(engine, "pool", None), "_creator", None)
    arguments = inspect.getclosurevars(connect).nonlocals.get("cparams", {}) if inspect.isfunction(connect) else {}
    for name, value in arguments.items():
        if re.match(_ABOUT_TLS, name) and value != engine.dialect.create_connect_args(engine.url)[1].get(name):
            yield from _as_parameters(name, value)


def _as_parameters(name: str, value: Any) -> Iterator[tuple[str, str]]:
    if isinstance(value, Mapping):
        # PyMySQL and mysqlclient take `ssl={"ca": ...}`, and any such dictionary asks for TLS.
        yield from [("requiressl", "true")] if value else []
        for key, item in value.items():
            if item is True and not re.search("verif|check|cert", key, re.IGNORECASE):
                continue  # This is a made-up key, which people add only to switch TLS on.
            yield from _as_parameters("ssl_verify_cert" if key == "verify_mode" else f"{name}_{key}", item)
    elif value is True and name == "ssl":
        # With `ssl=True`, asyncpg checks both the certificate and the host's name.
        yield "ssl", "verify-full"
    elif isinstance(value, int):
        yield "ssl" if name == "ssl_context" else name, str(bool(value))
    elif isinstance(value, list | tuple):
        yield name, ",".join(map(str, value))
    elif hasattr(value, "verify_mode"):
        yield from _of_context(name, value)
    elif value is not None:
        yield name, str(value)


def _of_context(name: str, context: Any) -> Iterator[tuple[str, str]]:
    import ssl

    verifies = context.verify_mode != ssl.CERT_NONE
    # A context does not list the authorities that it would find in a folder, or in the system's own store.
    authorities = context.get_ca_certs(binary_form=True) if verifies and type(context) is ssl.SSLContext else []
    asks_more = context.verify_flags & ssl.VERIFY_CRL_CHECK_LEAF or context.minimum_version > ssl.TLSVersion.TLSv1_2
    if asks_more or (verifies and not authorities):
        raise InvalidArgument(
            f"Perdure cannot copy the checks of the SSLContext in the engine's connect_args[{name!r}]; "
            "give Perdure a URL that states them, with sslmode and sslrootcert, or ssl-mode and ssl-ca"
        )
    yield "sslmode", "verify-full" if context.check_hostname else "verify-ca" if verifies else "require"
    if verifies:
        yield "ssl-ca", "".join(map(ssl.DER_cert_to_PEM_cert, authorities))
