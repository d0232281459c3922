"""A URL's checks hold wherever it comes from: SQLAlchemy's objects and the command line."""

import ssl
import subprocess
import sys
from urllib.parse import urlsplit

import pytest
import sqlalchemy
from sqlalchemy.ext.asyncio import create_async_engine

from perdure import InvalidArgument, SqlStore
from support.databases import alchemy_url, dialect
from support.servers import free_port
from support.urls import connects, use_store


@pytest.fixture
def ca(server_url, request):
    return request.getfixturevalue("mariadb" if dialect(server_url) == "mysql" else "postgres").certificate


def arguments(url, ca):
    return {"ssl": {"ca": str(ca)}} if dialect(url) == "mysql" else {"sslmode": "verify-full", "sslrootcert": str(ca)}


@pytest.mark.parametrize("is_async", [False, True])
def test_an_engines_connect_args_count(server_url, ca, other_ca, is_async):
    create, url = (
        create_async_engine if is_async else sqlalchemy.create_engine,
        alchemy_url(server_url, is_async=is_async),
    )
    named = url.replace("127.0.0.1", "localhost")
    assert connects(create(named, connect_args=arguments(server_url, ca)))
    assert not connects(create(named, connect_args=arguments(server_url, other_ca)))
    assert not connects(create(url, connect_args=arguments(server_url, ca)))


def test_an_engines_ssl_context_counts(server_url, ca, other_ca):
    def engine(context):
        return sqlalchemy.create_engine(alchemy_url(server_url), connect_args={"ssl": context})

    right, wrong = ssl.create_default_context(cafile=ca), ssl.create_default_context(cafile=other_ca)
    assert not connects(engine(right))
    right.check_hostname = wrong.check_hostname = False
    assert connects(engine(right))
    assert not connects(engine(wrong))
    wrong.verify_mode = ssl.CERT_NONE
    assert connects(engine(wrong))
    with pytest.raises(InvalidArgument, match="SSLContext"):
        SqlStore(engine(ssl.create_default_context(capath=ca.parent)))


@pytest.mark.parametrize("driver", ["postgresql", "postgresql+psycopg"])
def test_a_url_object_keeps_its_hosts_and_spaces(postgres, new_database, home, driver):
    (home / "our ca+.crt").write_text(postgres.certificate.read_text())
    query = {"host": [f"localhost:{postgres.port}", f"localhost:{free_port()}"], "sslmode": "verify-full"}
    url = sqlalchemy.URL.create(driver, "postgres", database=urlsplit(new_database("postgres")).path[1:], query=query)
    assert not connects(url)
    assert connects(url.update_query_dict({"sslrootcert": str(home / "our ca+.crt")}))


def test_the_command_makes_the_same_checks(server_url, ca, other_ca):
    def runs(query):
        url = f"{server_url}?ssl=true&{query}"
        return subprocess.run([sys.executable, "-m", "perdure", "runs", "--store", url], capture_output=True, text=True)

    use_store(server_url)
    assert runs(f"ssl-ca={ca}").returncode == 0
    for query, cause in [(f"ssl-ca={other_ca}", "certificate"), ("password=hunter2&sslmod=require", "sslmod")]:
        done = runs(query)
        assert done.returncode != 0
        assert cause in done.stderr
        assert "hunter2" not in done.stderr


def test_a_made_up_key_in_pymysqls_ssl_asks_for_tls(new_database):
    url = alchemy_url(new_database("mariadb"))
    assert connects(sqlalchemy.create_engine(url, connect_args={"ssl": {"fake_flag_to_enable_tls": True}}))
