"""Where the provider's data of a client's reply may go, other than back to a client."""

from __future__ import annotations

from typing import Any

_RELAYED = "is_relayed"


def is_from_client(provider_data: Any) -> bool:
    return isinstance(provider_data, dict) and provider_data.keys() >= {"api", "host", "model", "turn"}


def for_memory(provider_data: Any) -> Any:
    """The part of a reply's data that may go back in a later run, or None.

    Signed reasoning is valid only after the messages that it was made with. Chat Completions servers such as DeepSeek's
    write theirs as plain text, and want it with every earlier reply.
    """
    turn = provider_data["turn"] if is_from_client(provider_data) and provider_data["api"] == "chat" else {}
    kept = {name: text for name, text in turn.items() if name.startswith("reasoning") and isinstance(text, str)}
    return provider_data | {"turn": kept} if kept else None


def as_relayed(provider_data: Any) -> Any:
    """Marks a client's data that a function has returned as its own."""
    return provider_data | {_RELAYED: True} if is_from_client(provider_data) else provider_data


def is_for_functions(provider_data: Any) -> bool:
    """Whether a function that is a model gets this data, which it does only if a function returned it."""
    return not is_from_client(provider_data) or _RELAYED in provider_data
