"""MySQL's and MariaDB's URLs, in the spellings of their clients and drivers."""

import shutil
from contextlib import closing
from urllib.parse import quote, urlsplit

import pytest
import sqlalchemy

from perdure import InvalidArgument, SqlRetriever, SqlStore, Workflow
from support.databases import alchemy_url, execute
from support.urls import ask, connects, succeeds

SESSION = """select variable_value <> '' as is_encrypted from information_schema.session_status
             where variable_name = 'SSL_CIPHER'"""


@pytest.fixture(scope="module")
def database(mariadb):
    with mariadb.database() as url:
        execute(url, f"create view session as {SESSION}")
        yield url


@pytest.fixture
def fill(mariadb, database, other_ca):
    """Fills in a template. The certificate names `localhost`, which is `{named}`, and not `{unnamed}`."""
    values = {"named": database.replace("127.0.0.1", "localhost"), "unnamed": database}
    values |= {"ca": mariadb.certificate, "other": other_ca, "folder": mariadb.folder}
    return lambda template: template.format(**values, db=urlsplit(database).path[1:])


@pytest.mark.parametrize(
    ("url", "expected"),
    [
        ("{named}?ssl_ca={ca}", True),
        ("{named}?ssl_ca={other}", False),
        ("{unnamed}?ssl_ca={ca}", False),
        ("{unnamed}?ssl_ca={ca}&ssl_check_hostname=false", True),
        ("{unnamed}?ssl_ca={other}&ssl_check_hostname=false", False),
        ("{named}?ssl_verify_cert=true", False),
        ("{named}?ssl_verify_identity=true", False),
        ("{named}?ssl_ca={other}&ssl_verify_cert=false", True),
        ("{named}?ssl_ca={other}&ssl_disabled=true", True),
        ("{named}?charset=utf8mb4&connect_timeout=5&read_timeout=5&sql_mode=TRADITIONAL&autocommit=true", True),
    ],
)
def test_a_url_means_what_it_means_to_pymysql(fill, url, expected):
    engine = sqlalchemy.create_engine(alchemy_url(fill(url)), poolclass=sqlalchemy.NullPool)
    assert succeeds(lambda: engine.connect().close(), sqlalchemy.exc.OperationalError) == expected
    assert connects(alchemy_url(fill(url))) == connects(engine) == expected


@pytest.mark.parametrize(
    ("url", "expected"),
    [
        ("{unnamed}?ssl-ca={ca}", True),
        ("{named}?ssl-ca={other}", False),
        ("{named}?ssl-ca={ca}x", False),
        ("{named}?ssl-ca={other}&ssl-mode=REQUIRED", False),
        ("{named}?ssl-ca={other}&ssl-mode=PREFERRED", False),
        ("{unnamed}?ssl-ca={ca}&ssl-mode=VERIFY_CA", True),
        ("{named}?ssl-ca={ca}&ssl-mode=VERIFY_IDENTITY", True),
        ("{unnamed}?ssl-ca={ca}&ssl-mode=VERIFY_IDENTITY", False),
        ("{unnamed}?ssl-ca={ca}&ssl-verify-server-cert", False),
        ("{unnamed}?ssl_ca={ca}&ssl_verify_cert=True", True),
        ("{unnamed}?ssl_ca={ca}&ssl_verify_cert=True&ssl_verify_identity=True", False),
        ("{named}?sslMode=VERIFY_CA", False),
        ("{named}?useSSL=true&verifyServerCertificate=true", False),
        ("{named}?useSSL=true&trustServerCertificate=false", False),
        ("{named}?sslaccept=strict", False),
        ('{named}?ssl={{"rejectUnauthorized":true}}', False),
        ("{named}?tls=true", False),
        ("{named}?tls=true&ssl-ca={ca}", True),
        ("{named}?allowPublicKeyRetrieval=true&serverTimezone=UTC&parseTime=true&compresslevel=1", True),
    ],
)
def test_each_drivers_way_to_ask_for_a_check(fill, url, expected):
    assert connects(fill(url)) == expected


@pytest.mark.parametrize(
    ("query", "is_encrypted"),
    [
        *((query, True) for query in ("", "ssl=true", "ssl-mode=required", "tls=skip-verify", "ssl_disabled=false")),
        *((query, False) for query in ("ssl-mode=DISABLED", "useSSL=false", "ssl_disabled=true", "tls=false")),
    ],
)
def test_tls_is_switched_on_and_off(database, query, is_encrypted):
    assert ask(f"{database}?{query}", "select is_encrypted from session") == is_encrypted


def test_the_systems_authorities_count_only_when_no_ca_is_given(fill, monkeypatch):
    monkeypatch.setenv("SSL_CERT_FILE", fill("{ca}"))
    assert connects(fill("{named}?ssl_verify_cert=true&ssl_verify_identity=true"))
    assert not connects(fill("{unnamed}?ssl-mode=VERIFY_CA"))
    assert not connects(fill("{named}?ssl-ca={other}"))


@pytest.mark.parametrize(("ca", "expected"), [("{ca}", True), ("{other}", False)])
def test_a_folder_of_authorities(fill, home, ca, expected):
    shutil.copy(fill(ca), home / "ca.pem")
    assert connects(fill("{named}?ssl-capath=") + str(home)) == expected


def test_a_client_certificate_is_sent(fill, mariadb):
    mariadb.execute("create or replace user by_certificate require x509")
    mariadb.execute(fill("grant all on {db}.* to by_certificate"))
    url = fill("{named}").replace("root@", "by_certificate@")
    assert not connects(url)
    assert connects(url + fill("?ssl_cert={folder}/server.crt&ssl_key={folder}/server.key"))


@pytest.mark.parametrize(
    "parameter",
    [
        *("ssl-mod=VERIFY_CA", "ssl-mode=VERIFY", "ssl_verify_certs=true", "ssl_verify_cert=ture", "sl_ca=a"),
        *("ssl-crl=a", "ssl_cipher=a", "tls-version=TLSv1.3", "tls=custom", "trustCertificateKeyStoreUrl=a"),
        *("read_default_file=my.cnf", "server_public_key=a", "ssl_disabled=true&ssl_verify_cert=true", "ssl_disabled="),
    ],
)
def test_what_cannot_be_honoured_is_refused_by_name(database, parameter):
    with pytest.raises(InvalidArgument, match=parameter.partition("=")[0]):
        SqlStore(f"{database}?{parameter}")


def test_a_socket_is_used(fill, mariadb):
    path = mariadb.folder / "socket"
    assert connects(fill(f"mysql://root@/{{db}}?unix_socket={path}"))
    assert connects(fill(f"mysql://root@{quote(str(path), safe='')}/{{db}}"))


@pytest.mark.parametrize("query", ["charset=latin1", "charset=utf8&collation=utf8_general_ci", "charset=gbk"])
def test_text_is_right_under_any_charset(new_database, query):
    url = new_database("mariadb")
    execute(url, "create table t (old text charset latin1, new text)", "insert into t values ('Zoë', '縗 😀')")
    with closing(SqlRetriever(f"{url}?{query}", None, row_filters={"t": "new = :new"})) as retriever:
        assert retriever.query("select * from t where old = 'Zoë'", {"new": "縗 😀"}).rows == [("Zoë", "縗 😀")]
    with SqlStore(f"{url}?{query}") as store:
        Workflow("ü", store=store).run(run_id="é 😀")
        assert store.run_ids() == ["é 😀"]


def test_a_collation_applies(database):
    assert ask(database, "select 'a' = 'A'") == 1
    assert ask(f"{database}?collation=utf8mb4_bin", "select 'a' = 'A'") == 0
