"""Turns an entry of `DATABASES` into a URL. No error here shows a value, since it may be a password."""

from __future__ import annotations

import getpass
import os
import re
from collections.abc import Iterator, Mapping
from typing import Any
from urllib.parse import quote, urlencode

from perdure import InvalidArgument

_PARTS = {"HOST": "host", "PORT": "port", "USER": "user", "PASSWORD": "password", "NAME": "database"}

# These options go into the URL. The store follows each, or refuses it by name.
_COPIED = {
    "postgresql": re.compile(
        r"ssl.*|require.*|host|hostaddr|port|user|password|database|passfile|service|options|application_name"
        r"|connect_timeout|target_session_attrs|load_balance_hosts|channel_binding|gssencmode"
    ),
    "mysql": re.compile(
        r"ssl.*|read_default_.*|server_public_key.*|host|port|user|password|database|unix_socket|connect_timeout"
        r"|charset|collation"
    ),
    "sqlite": re.compile("database"),
}
# These options tune Django's own sessions. They choose no database, role or check of the server.
_DJANGOS_OWN = {
    "postgresql": re.compile(
        r"pool|isolation_level|server_side_binding|cursor_factory|prepare_threshold|client_encoding|keepalives.*"
        r"|tcp_user_timeout|fallback_application_name"
    ),
    "mysql": re.compile(
        r"isolation_level|sql_mode|autocommit|read_timeout|write_timeout|use_unicode|conv|compress|local_infile"
        r"|multi_statements|binary_prefix|max_allowed_packet|program_name"
    ),
    "sqlite": re.compile(
        r"timeout|transaction_mode|init_command|isolation_level|check_same_thread|detect_types|cached_statements|uri"
    ),
}
_SYNONYMS = {"dbname": "database", "db": "database", "passwd": "password"}
_ONLY_SETS_VARIABLES = re.compile(r"(?is)(\s*SET\s(?!\s*ROLE\b)[^;]*(;|$))*\s*")
_BY_HAND = "give SqlStore a URL for the same database instead"


def url_of(connection: Any) -> str:
    where, vendor, settings = f"DATABASES[{connection.alias!r}]", connection.vendor, connection.settings_dict
    if vendor not in _COPIED:
        raise InvalidArgument(f"{where} has the ENGINE {settings['ENGINE']}; use SQLite, PostgreSQL, MySQL or MariaDB")
    if not connection.get_connection_params.__module__.startswith("django."):
        raise InvalidArgument(
            f"the ENGINE of {where} works out its own connection parameters, which Perdure cannot follow; {_BY_HAND}"
        )
    parts = {name: str(settings[key]) for key, name in _PARTS.items() if settings[key]}
    options = dict(_parameters(vendor, settings["OPTIONS"], f"{where}['OPTIONS']"))
    if vendor == "sqlite":
        return _file((parts | options).get("database", ""), where)
    if vendor == "mysql":
        # The drivers differ in what a CA alone checks, and both log in under the system account's name by default.
        scheme, parameters = f"mysql+{connection.Database.__name__.lower()}", parts | options
        return _server_url(scheme, parameters if "user" in parameters else parameters | {"user": getpass.getuser()})
    # On PostgreSQL, Django lets the options replace only the database's name.
    parameters = options | parts | {name: options[name] for name in options.keys() & {"database"}}
    if role := settings["OPTIONS"].get("assume_role"):
        escaped = re.sub(r"([\\\s])", r"\\\1", role)
        parameters["options"] = f"{parameters.get('options', '')} -c role={escaped}".lstrip()
    return _server_url(vendor, parameters)


def _parameters(vendor: str, options: Mapping[str, Any], where: str) -> Iterator[tuple[str, str]]:
    for key, value in options.items():
        name = _SYNONYMS.get(key, key)
        if value is None or _DJANGOS_OWN[vendor].fullmatch(name) or (vendor, name) == ("postgresql", "assume_role"):
            continue
        if (vendor, name) == ("mysql", "init_command") and _ONLY_SETS_VARIABLES.fullmatch(value):
            continue
        if name == "ssl" and isinstance(value, Mapping):
            # Any such dictionary asks for TLS.
            named = {"ssl_verify_cert" if each == "verify_mode" else f"ssl_{each}": value[each] for each in value}
            yield from _parameters(vendor, named | {"requiressl": True} if value else {}, where)
        elif (_COPIED[vendor].fullmatch(name) or name == "requiressl") and isinstance(value, str | int | os.PathLike):
            yield name, str(value)
        else:
            raise InvalidArgument(
                f"Perdure cannot follow {where}[{key!r}], and will not ignore it; remove it, or {_BY_HAND}"
            )


def _file(name: str, where: str) -> str:
    if name in ("", ":memory:") or "mode=memory" in name:
        raise InvalidArgument(
            f"{where} is a SQLite database in memory, which Perdure's own connections cannot reach; "
            f"name a file in {where}['NAME'], and for tests in {where}['TEST']['NAME']"
        )
    return name


def _server_url(scheme: str, parameters: dict[str, str]) -> str:
    """Whatever tells one database from another goes before the query, since a store's repr shows only that part."""
    user, password, database = (quote(parameters.pop(name, ""), safe="") for name in ("user", "password", "database"))
    port = "" if "," in parameters.get("port", "") else parameters.pop("port", "")
    hosts = (quote(host, safe="") + (port and f":{port}") for host in parameters.pop("host", "").split(","))
    return f"{scheme}://{user}:{password}@{','.join(hosts)}/{database}?{urlencode(parameters, quote_via=quote)}"
