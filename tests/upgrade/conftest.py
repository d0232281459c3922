import os
from pathlib import Path
from types import SimpleNamespace

import pytest

from support.needs import unavailable

pytest.register_assert_rewrite("upgrade.scenarios")


@pytest.fixture(scope="session", params=Path(__file__).with_name("releases.txt").read_text().split())
def release(request):
    """Each released commit in turn, with the Python in which `scripts/build-releases` has installed it."""
    folder = os.environ.get("PERDURE_RELEASES")
    if not folder:
        unavailable("the releases are built by `make test-upgrade`")
    return SimpleNamespace(commit=request.param, python=Path(folder, request.param, "bin/python").absolute())
