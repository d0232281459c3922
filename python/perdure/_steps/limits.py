"""Limits on how many runs or calls go on at once, or begin in a minute."""

from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any, TypeAlias

from .._base import checks
from .._base.errors import InvalidArgument, InvalidWorkflow
from .._base.public import public

_MOST_LIMITS = 8


@public
@dataclass(frozen=True)
class Limit:
    """A bound across all processes. In a workflow's `limits=` it counts runs, and in an agent's it counts calls.

    Args:
        concurrent: The most that go on at once. A run that waits, fails or loses its owner does not count.
        per_minute: The most that begin in any 60 seconds.
        per: The name of a run's label, such as "tenant". Each of its values then has a bound of its own.
        name: Makes this one limit with all others of that name. Without a name, it belongs to its workflow or agent.

    Raises:
        InvalidArgument: An argument cannot be used, or there is neither `concurrent` nor `per_minute`.
    """

    concurrent: int | None = None
    per_minute: int | None = None
    per: str | None = None
    name: str | None = None

    def __post_init__(self) -> None:
        if self.concurrent is None and self.per_minute is None:
            raise InvalidArgument("a Limit needs concurrent= or per_minute=, as in Limit(concurrent=4, per='tenant')")
        for option in ("concurrent", "per_minute"):
            if (most := getattr(self, option)) is not None:
                checks.count(f"a Limit's {option}=", most)
        checks.optional_text("a Limit's per=", self.per)
        checks.optional_text("a Limit's name=", self.name)


Limits: TypeAlias = Limit | Iterable[Limit] | None


def limit_specs(given: Limits, kind: str, owner: str) -> list[dict[str, Any]]:
    """Describes the limits of the workflow or agent named `owner` for Rust."""
    limits = [] if given is None else list(given) if isinstance(given, Iterable) else [given]
    if not all(isinstance(limit, Limit) for limit in limits) or len(limits) > _MOST_LIMITS:
        raise InvalidArgument(
            f"limits= takes a Limit, such as Limit(concurrent=4), or a list of up to {_MOST_LIMITS}, not {given!r:.200}"
        )
    return [
        {
            "identity": f"limit {limit.name}" if limit.name else f"{kind} {owner}",
            "name": limit.name or owner,
            "concurrent": limit.concurrent,
            "per_minute": limit.per_minute,
            "per": limit.per,
        }
        for limit in dict.fromkeys(limits)
    ]


def check_limits(workflows: Iterable[list[dict[str, Any]]]) -> None:
    """Refuses limits that share their places and disagree. Each workflow is given as the specs of its steps."""
    named: dict[str, dict[str, Any]] = {}
    capacities: dict[tuple[Any, ...], int] = {}
    for root, *steps in workflows:
        of_calls = [limit for step in steps for limit in step.get("limits", ())]
        for limit in [*root.get("limits", ()), *of_calls]:
            identity, name = limit["identity"], limit["name"]
            if identity.startswith("limit ") and named.setdefault(identity, limit) != limit:
                raise InvalidWorkflow(f"two limits are named {name!r}, yet differ; use the same Limit for both")
            for part in ("concurrent", "per_minute"):
                if limit[part] and capacities.setdefault((identity, part, limit["per"]), limit[part]) != limit[part]:
                    raise InvalidWorkflow(f"{name!r} has two limits with different {part}=; give each its own name=")
        for limit in root.get("limits", ()):
            if limit["concurrent"] and limit in of_calls:
                raise InvalidWorkflow(
                    f"the limit {limit['name']!r} counts both the runs of {root['name']!r} and calls inside them, "
                    "which would wait for their own runs; give the two different names"
                )
