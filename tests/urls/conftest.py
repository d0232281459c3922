import os

import pytest

from support.servers import Server


@pytest.fixture(autouse=True)
def home(tmp_path, monkeypatch):
    """An empty home folder, and none of libpq's variables."""
    for name in [name for name in os.environ if name.startswith(("PG", "SSL_CERT_"))]:
        monkeypatch.delenv(name)
    monkeypatch.setenv("HOME", str(tmp_path))
    (tmp_path / ".postgresql").mkdir()
    return tmp_path


class Authority(Server):
    def prepare(self):
        self.make_certificates()

    def start(self):
        pass


@pytest.fixture(scope="session")
def other_ca():
    """The certificate of an authority that has signed for none of the servers."""
    with Authority() as authority:
        yield authority.certificate
