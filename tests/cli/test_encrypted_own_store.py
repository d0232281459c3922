"""A workflow's own store keeps its own keys, whatever the environment holds."""

APP = """
from perdure import SqlStore, Workflow

own = Workflow("own", lambda: 1, store=SqlStore("own.db", encryption_keys="00" * 32))
"""


def test_keys_in_the_environment_are_accepted_beside_a_store_that_has_keys(cli, folder, monkeypatch):
    (folder / "app.py").write_text(APP)
    monkeypatch.setenv("PERDURE_ENCRYPTION_KEYS", "00" * 32)
    assert cli("worker", "app:own", "--until-idle", "--json").data == {"taken": 0, "changed": {}}
