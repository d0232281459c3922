import socket
import sys


def test_a_busy_port_is_explained(cli, store):
    with socket.create_server(("127.0.0.1", 0)) as taken:
        assert "choose another --port" in cli("ui", "--port", str(taken.getsockname()[1]), code=1).err


def test_a_missing_extra_is_named(cli, store, monkeypatch):
    monkeypatch.setitem(sys.modules, "uvicorn", None)
    assert "pip install 'perdure[ui]'" in cli("ui", code=1).err


def test_a_mistyped_path_is_refused(cli, folder):
    cli("ui", "--store", "typo.db", "--port", "0", code=5)
    assert not (folder / "typo.db").exists()
