import json
import sys
from functools import partial
from types import SimpleNamespace

import pytest

from perdure import SqlStore
from perdure._cli import main


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    """An empty current folder, whose modules are forgotten afterwards."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "path", list(sys.path))
    for name in ("PERDURE_STORE", "PERDURE_ENCRYPTION_KEYS", "PERDURE_DEBUG"):
        monkeypatch.delenv(name, raising=False)
    yield tmp_path
    for name, module in list(sys.modules.items()):
        if str(getattr(module, "__dict__", {}).get("__file__")).startswith(str(tmp_path)):
            del sys.modules[name]


@pytest.fixture
def store(folder, monkeypatch):
    monkeypatch.setenv("PERDURE_STORE", "runs.db")
    with SqlStore("runs.db") as store:
        store.runs()
        yield store


@pytest.fixture
def cli(capsys):
    """`cli("show", "R", code=3)` runs a command and checks its exit code. `data` is its JSON."""

    def cli(*arguments, code=0):
        returned, (out, err) = main(arguments), capsys.readouterr()
        assert returned == code, out + err
        assert "Traceback" not in err
        read, data = partial(json.loads, parse_constant=pytest.fail), None
        if "--json" in arguments and out:
            data = list(map(read, out.splitlines())) if "follow" in arguments else read(out)
        return SimpleNamespace(out=out, err=err, data=data)

    return cli
