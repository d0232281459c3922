"""Checks the installed version of another library, before anything is imported from it."""

import re
from importlib import metadata


def require(package: str, oldest: tuple[int, int], extra: str, *, any_later: bool = False) -> None:
    """Raises `ImportError` unless the package is at least `oldest` and, without `any_later`, of its major version."""
    needed = f"{package}>={oldest[0]}.{oldest[1]}" + ("" if any_later else f",<{oldest[0] + 1}")
    fix = f"run pip install 'perdure[{extra}]'"
    try:
        installed = metadata.version(package)
    except metadata.PackageNotFoundError:
        raise ModuleNotFoundError(f"this integration needs {needed}, which is not installed; {fix}") from None
    version = tuple(map(int, re.findall(r"\d+", installed)[:2]))
    if version < oldest or (version[0] > oldest[0] and not any_later):
        raise ImportError(f"this integration needs {needed}, but {installed} is installed; {fix}")
