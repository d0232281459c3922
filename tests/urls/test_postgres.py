"""PostgreSQL's URLs, beside libpq's reading of them."""

import shutil
import socket
from contextlib import closing, suppress
from urllib.parse import quote, urlsplit

import psycopg
import pytest

from perdure import InvalidArgument, SqlRetriever, SqlStore, StoreError, Workflow
from support.databases import execute
from support.processes import eventually
from support.servers import Postgres, Standby, free_port
from support.urls import ask, connects, succeeds, use_store

PASSWORD = "hunter2 +/@:?#"
ENCRYPTED = "select ssl from session"


@pytest.fixture(scope="module")
def database(postgres):
    """The name of a database with roles that the server's rules treat differently, and a view of the session."""
    roles = ["by_password", "by_certificate", "with_tls", "without_tls"]
    with postgres.database() as url:
        for role in roles:
            # Another test process may share the server.
            with suppress(psycopg.errors.DuplicateObject, psycopg.errors.UniqueViolation):
                postgres.execute(f"create user {role} superuser password '{PASSWORD}'")
        columns = "ssl, current_setting('application_name') as application, inet_client_addr() is null as is_local"
        execute(url, f"create view session as select {columns} from pg_stat_ssl where pid = pg_backend_pid()")
        yield urlsplit(url).path[1:]


@pytest.fixture
def fill(postgres, database, other_ca):
    """Fills in a template. The certificate names `localhost`, which is `{named}`, and not `{unnamed}`."""
    place = f":{postgres.port}/{database}"
    login = f"postgresql://by_password:{quote(PASSWORD, safe='')}"
    values = {"named": f"{login}@localhost{place}", "unnamed": f"{login}@127.0.0.1{place}", "db": database}
    values |= {"ca": postgres.certificate, "other": other_ca, "port": postgres.port, "folder": postgres.folder}
    return lambda template: template.format(**values, closed=free_port())


def libpq_connects(url):
    return succeeds(lambda: psycopg.connect(url).close(), psycopg.Error)


def assert_like_libpq(url, expected):
    assert (libpq_connects(url), connects(url)) == (expected, expected)
    if expected:
        with psycopg.connect(url) as connection:
            assert ask(url, ENCRYPTED) == connection.pgconn.ssl_in_use


@pytest.mark.parametrize(
    ("url", "expected"),
    [
        ("{unnamed}", True),
        ("{unnamed}?sslmode=disable&sslrootcert={other}", True),
        ("{unnamed}?sslmode=allow", True),
        ("{unnamed}?sslmode=require", True),
        ("{unnamed}?ssl=true", True),
        ("{unnamed}?requiressl=1", True),
        ("{unnamed}?sslrootcert={ca}", True),
        ("{unnamed}?sslrootcert={other}", True),
        ("{unnamed}?sslmode=require&sslrootcert={ca}", True),
        ("{unnamed}?sslmode=require&sslrootcert={other}", False),
        ("{unnamed}?ssl=true&sslrootcert={other}", False),
        ("{unnamed}?sslmode=verify-ca&sslrootcert={ca}", True),
        ("{named}?sslmode=verify-ca&sslrootcert={other}", False),
        ("{named}?sslmode=verify-ca", False),
        ("{named}?sslmode=verify-full", False),
        ("{named}?sslmode=verify-full&sslrootcert={ca}", True),
        ("{named}?sslmode=verify-full&sslrootcert={ca}x", False),
        ("{named}?sslmode=verify-full&sslrootcert={ca}&hostaddr=127.0.0.1", True),
        ("{unnamed}?sslmode=verify-full&sslrootcert={ca}", False),
        ("{unnamed}?sslmode=require&sslmode=verify-full&sslrootcert={ca}", False),
        ("{named}?sslrootcert=system", False),
        ("{named}?sslrootcert=system&sslmode=require", False),
        ("{named}?channel_binding=require&sslmode=require&sslrootcert={ca}", True),
        ("{named}?channel_binding=require&sslmode=disable", False),
        ("{named}?channel_binding=prefer&gssencmode=disable&sslsni=1&ssl_min_protocol_version=TLSv1.2", True),
        ("{named}?sslnegotiation=direct", False),
        ("postgresql://postgres@/{db}?host={folder}&port={port}&sslmode=verify-full", True),
        ("postgresql://postgres@/{db}?host={folder}&port={port}&channel_binding=require", False),
        ("postgresql://postgres@127.0.0.1:{closed},127.0.0.1:{port}/{db}", True),
        ("postgresql://postgres@/{db}?host=127.0.0.1,127.0.0.1&port={closed},{port}", True),
        ("postgresql://postgres@/{db}?host=127.0.0.1,127.0.0.1&port=1,2,{port}", False),
        ("postgresql://127.0.0.1:{port}?dbname={db}&user=by_password&password=hunter2%20+/%40:?%23", True),
    ],
)
def test_a_url_means_what_it_means_to_libpq(fill, url, expected):
    assert_like_libpq(fill(url), expected)


@pytest.mark.parametrize(
    ("role", "query", "expected"),
    [
        ("with_tls", "sslmode=allow", True),
        ("with_tls", "sslrootcert={other}", False),
        ("without_tls", "sslmode=prefer", True),
        ("without_tls", "sslmode=require", False),
    ],
)
def test_weak_modes_try_both_ways(fill, role, query, expected):
    assert_like_libpq(fill("{unnamed}?" + query).replace("by_password", role), expected)


@pytest.mark.parametrize(
    ("variables", "url", "expected"),
    [
        ("PGSSLMODE=verify-full", "{named}", False),
        ("PGSSLMODE=verify-full", "{named}?sslmode=require", True),
        ("PGSSLMODE=verify-ful", "{named}", False),
        ("PGSSLMODE=require PGSSLROOTCERT={other}", "{named}", False),
        ("PGSSLMODE=require PGSSLROOTCERT={other}", "{named}?sslrootcert={ca}", True),
        ("PGREQUIRESSL=1 PGSSLROOTCERT={other}", "{named}", False),
        ("PGREQUIRESSL=1", "{named}?sslmode=disable", True),
        ("PGSSLROOTCERT=system", "{named}", False),
        ("PGCHANNELBINDING=require", "postgresql://postgres@localhost:{port}/{db}", False),
        ("SSL_CERT_FILE={ca}", "{named}?sslrootcert=system", True),
        ("SSL_CERT_FILE={ca}", "{unnamed}?sslrootcert=system", False),
        ("SSL_CERT_FILE={ca}", "{named}?sslmode=require&channel_binding=require", True),
        ("SSL_CERT_FILE={ca}", "{named}?sslmode=verify-full&sslrootcert={other}", False),
        ("SSL_CERT_FILE={ca}", "{unnamed}?sslmode=verify-ca", False),
        ("PGHOST=127.0.0.1,127.0.0.1 PGPORT={closed},{port} PGUSER=postgres PGDATABASE={db}", "postgresql://", True),
        ("PGTARGETSESSIONATTRS=primary", "{named}", True),
        ("PGTARGETSESSIONATTRS=primery", "{named}", False),
    ],
)
def test_the_environment_counts_as_it_does_for_libpq(fill, monkeypatch, variables, url, expected):
    for setting in fill(variables).split():
        monkeypatch.setenv(*setting.split("="))
    assert_like_libpq(fill(url), expected)


@pytest.mark.parametrize(("ca", "expected"), [("{ca}", True), ("{other}", False)])
def test_the_default_ca_file_is_checked(fill, home, ca, expected):
    shutil.copy(fill(ca), home / ".postgresql/root.crt")
    assert_like_libpq(fill("{unnamed}?sslmode=require"), expected)


def test_a_ca_file_may_hold_several_and_be_renewed(fill, postgres, other_ca, home):
    (home / "a+b.crt").write_text(other_ca.read_text())
    with SqlStore(fill("{named}?sslmode=verify-full&sslrootcert=") + str(home / "a+b.crt")) as store:
        with pytest.raises(StoreError, match=r"certificate.*sslrootcert="):
            store.runs()
        (home / "a+b.crt").write_text(other_ca.read_text() + postgres.certificate.read_text())
        assert store.runs(workflow="none") == []


def test_a_client_certificate_is_found(fill, postgres, home):
    url = fill("postgresql://by_certificate@localhost:{port}/{db}?sslmode=require")
    assert_like_libpq(url, False)
    for ending in ("crt", "key"):
        shutil.copy(postgres.folder / f"server.{ending}", home / f".postgresql/postgresql.{ending}")
    assert_like_libpq(url, True)
    assert_like_libpq(url + "&sslcertmode=disable", False)
    (home / ".postgresql").rename(home / "keys")
    assert_like_libpq(f"{url}&sslcert={home}/keys/postgresql.crt&sslkey={home}/keys/postgresql.key", True)


def test_a_service_file_is_read(fill, home, monkeypatch):
    common = fill("host=localhost\nport={port}\nuser=postgres\ndbname={db}\nsslmode=verify-full\n")
    services = f"# Ours\n[good]\n{common}sslrootcert={{ca}}\n\n[bad]\n{common}sslrootcert={{other}}\n"
    (home / ".pg_service.conf").write_text(fill(services))
    assert_like_libpq("postgresql://?service=good", True)
    assert_like_libpq(fill("{named}?service=absent"), False)
    monkeypatch.setenv("PGSERVICE", "bad")
    assert_like_libpq(fill("{named}"), False)
    assert_like_libpq(fill("{named}?sslrootcert={ca}"), True)


def test_a_password_file_is_read(fill, home):
    url, escaped = fill("postgresql://by_password@127.0.0.1:{port}/{db}"), PASSWORD.replace(":", "\\:")
    (home / ".pgpass").write_text(fill(f"*:1:*:*:wrong\n127.0.0.1:{{port}}:*:by_password:{escaped}\n"))
    (home / ".pgpass").chmod(0o644)
    assert_like_libpq(url, False)
    (home / ".pgpass").chmod(0o600)
    assert_like_libpq(url, True)
    assert_like_libpq(f"{url}?passfile={(home / '.pgpass').rename(home / 'passwords')}", True)


@pytest.mark.parametrize(
    ("query", "expected"),
    [
        ("channel_binding=require", False),
        ("sslmode=require&sslrootcert={ca}x", False),
        ("ssl=verify-full", False),
        ("sslmode=verify-full&ssl=true", False),
        ("sslmode=require&sslaccept=strict", False),
        ("SSL_Mode=VERIFY_FULL", False),
        ("SSL_Mode=VERIFY_FULL&ssl-root-cert={ca}", True),
        ("ssl=require&ssl_ca={other}", False),
        ("host=localhost:{closed},localhost:{port}", True),
        ("ssl=require&sslaccept=accept_invalid_certs", True),
        ("pgbouncer=true&schema=public&connection_limit=1&prepared_statement_cache_size=0&gsslib=gssapi", True),
        ("keepalives=1&keepalives_idle=30&client_encoding=latin1&supa=base-pooler.x&connectTimeout=3", True),
    ],
)
def test_other_drivers_parameters_and_stricter_readings(fill, query, expected):
    assert connects(fill("{named}?" + query)) == expected


def test_channel_binding_gets_the_name_checked(fill):
    with pytest.raises(StoreError, match="not valid for name"):
        use_store(fill("{unnamed}?sslmode=require&channel_binding=require&sslrootcert={ca}"))


@pytest.mark.parametrize(
    "parameter",
    [
        *("sslmod=verify-full", "slmode=require", "sllmode=require", "sslmode=verify", "sslmode=", "mode=verify-full"),
        *("sslrootcrt=a", "rootcert=a", "chanel_binding=require", "channel_binding=required", "amp;sslmode=require"),
        *("sslcrl=a", "sslcrldir=a", "require_auth=scram-sha-256", "gssencmode=require", "sslcertmode=require"),
        *("ssl_min_protocol_version=TLSv1.3", "sslfactory=a.B", "sslidentity=a.p12", "ssl_context=a", "sslcert=ca.pem"),
        *("target_session_attr=primary", "application_name=a?sslmode=require", "connect_timeout=soon"),
        "sslmode=verify-full&ssl_mode=prefer",
    ],
)
def test_what_cannot_be_honoured_is_refused_by_name(fill, parameter):
    for make in (SqlStore, lambda url: SqlRetriever(url, None)):
        with pytest.raises(InvalidArgument, match=parameter.partition("=")[0]) as caught:
            make(fill("{named}?sslrootcert={ca}&") + parameter)
        assert "hunter2" not in str(caught.value)


@pytest.mark.parametrize("variable", ["PGSSLCRL", "PGREQUIREAUTH", "PGSSLMINPROTOCOLVERSION", "PGGSSENCMODE"])
def test_a_variable_is_refused_by_name(fill, monkeypatch, variable):
    monkeypatch.setenv(variable, "require")
    with pytest.raises(InvalidArgument, match=variable):
        SqlStore(fill("{named}?sslrootcert={ca}"))


def test_the_default_revocation_list_is_refused(fill, home):
    (home / ".postgresql/root.crl").touch()
    with pytest.raises(InvalidArgument, match=r"root\.crl"):
        SqlStore(fill("{named}?sslrootcert={ca}"))


def test_a_socket_is_named_in_any_of_libpqs_ways(fill, postgres, monkeypatch):
    encoded = quote(str(postgres.folder), safe="")
    assert ask(fill(f"postgresql://postgres@{encoded}:{{port}}/{{db}}"), "select is_local from session")
    monkeypatch.setenv("PGHOST", str(postgres.folder))
    assert ask(fill("postgresql://postgres@:{port}/{db}"), "select is_local from session")
    assert not ask(fill("{unnamed}"), "select is_local from session")


def test_session_settings_reach_the_server(fill, monkeypatch):
    assert ask(fill("{named}?application_name=a+b%20c"), "select application from session") == "a+b c"
    hour = "select extract(hour from timestamptz '2026-01-01 00:00Z')"
    for options in ("-c%20TimeZone%3DEtc/GMT+5", "-c+timezone=America/New_York"):
        assert ask(fill("{named}?options=") + options, hour) == 19
    monkeypatch.setenv("PGTZ", "Asia/Tokyo")
    with psycopg.connect(fill("{named}")) as connection:
        assert ask(fill("{named}"), hour) == connection.execute(hour).fetchone()[0] == 9


def test_a_silent_host_is_passed_over(fill):
    with socket.create_server(("127.0.0.1", 0)) as silent:
        hosts = f"127.0.0.1:{silent.getsockname()[1]},127.0.0.1:{{port}}"
        assert ask(fill(f"postgresql://postgres@{hosts}/{{db}}?connect_timeout=1"), "select 1") == 1


def test_pgbouncer_is_reached_with_a_target(pgbouncer, fill):
    assert connects(pgbouncer.before(fill("postgresql://postgres@127.0.0.1:{port}/{db}?target_session_attrs=primary")))


class SelfSigned(Postgres):
    def arguments(self):
        return [*super().arguments(), f"--ssl_cert_file={self.certificate}", f"--ssl_key_file={self.folder}/ca.key"]


def test_a_certificate_that_cannot_be_checked_is_no_reason_to_drop_tls(postgres):
    with SelfSigned() as server:
        assert connects(server.url("postgres") + "?sslmode=require")
        with pytest.raises(StoreError, match="CA:FALSE"):
            use_store(f"{server.url('postgres')}?sslrootcert={server.certificate}")


def test_hosts_are_chosen_again_after_a_failover(postgres):
    standby = Standby()
    with Postgres() as primary:
        primary.execute("create view server as select inet_server_port() as port")
        standby.primary = primary
        with standby:
            both = f"postgresql://postgres@127.0.0.1:{standby.port},127.0.0.1:{primary.port}/postgres"
            for target in ("any", "read-write", "read-only", "primary", "standby", "prefer-standby"):
                with psycopg.connect(url := f"{both}?target_session_attrs={target}") as connection:
                    assert ask(url, "select port from server") == connection.info.port
            eventually(lambda: ask(f"{both}?load_balance_hosts=random", "select port from server") == primary.port)
            only_primary = primary.url("postgres") + "?target_session_attrs="
            assert ask(only_primary + "prefer-standby", "select port from server") == primary.port
            with pytest.raises(StoreError, match="target_session_attrs"):
                ask(only_primary + "standby", "select 1")
            with pytest.raises(StoreError, match="does not support TLS"):
                ask(standby.url("postgres") + "?sslmode=require", "select 1")
            assert ask(f"{standby.url('postgres')}?sslrootcert={primary.certificate}", "select 1") == 1

            url = f"{both}?target_session_attrs=read-write"
            with SqlStore(url) as store, closing(SqlRetriever(store, None)) as retriever:
                workflow = Workflow("w", lambda: 1, store=store)
                workflow.run(run_id="before")
                assert retriever.query("select port from server").rows == [(primary.port,)]
                ((written,),) = primary.execute("select pg_current_wal_lsn()")
                eventually(lambda: standby.execute(f"select pg_last_wal_replay_lsn() >= '{written}'")[0][0])
                primary.stop()
                standby.execute("select pg_promote()")
                workflow.run(run_id="after")
                assert [run.id for run in store.runs()] == ["before", "after"]
                assert retriever.query("select port from server").rows == [(standby.port,)]
