"""Keeps a server's credentials out of errors and logs."""

from __future__ import annotations

import re
from collections.abc import Iterable, Mapping
from urllib.parse import unquote, unquote_plus

# A shorter value, such as "1" or "true", would be found in all kinds of harmless text.
_SHORTEST_SECRET = 6
_SECRET_NAME = re.compile(r"key|token|secret|pass|pw|auth|cred|cookie|session|sign|pin|pat\b", re.IGNORECASE)
# A value of this length may be a token, whatever its name.
_SHORTEST_TOKEN = 16
_URL = re.compile(r"(?P<scheme>\b[a-z]+://)(?:[^\s/?#]*@)?(?P<place>[^\s?#]*)(?:[?#]\S*)?", re.IGNORECASE)


def without_url_secrets(text: str) -> str:
    """Removes the user, password and query of each URL in the text."""
    return _URL.sub(r"\g<scheme>\g<place>", text)


def secrets_of_url(url: str) -> list[str]:
    """The parts of a URL that may be credentials, as they are written and as the server reads them."""
    place, _, query = url.partition("#")[0].partition("?")
    login = place.partition("://")[2].partition("/")[0].rpartition("@")[0]
    # A token may stand in the place of the user.
    password = login.partition(":")[2] or login
    values = [pair.partition("=")[2] for pair in query.split("&")]
    return [login, password, unquote(password), query, *values, *map(unquote_plus, values)]


def secrets_of_env(env: Mapping[str, str]) -> list[str]:
    """The values that may be credentials. A model needs to see short settings, such as a database's name, in errors."""
    return [value for name, value in env.items() if len(value) >= _SHORTEST_TOKEN or _SECRET_NAME.search(name)]


class Secrets:
    """Values that must not be shown, even if a server quotes them in an error."""

    def __init__(self, values: Iterable[str] = ()) -> None:
        # The longest go first, since one value may contain another.
        self._values = sorted({value for value in values if len(value) >= _SHORTEST_SECRET}, key=lambda v: (-len(v), v))

    def mask(self, text: str) -> str:
        for value in self._values:
            text = text.replace(value, "***")
        return text
