"""Throw-away PostgreSQL, MariaDB, MySQL, PgBouncer and Redis servers on loopback.

    scripts/with-servers COMMAND...

runs the command with PERDURE_TEST_POSTGRES and so on set to the ports of those that are installed. MySQL is the
program that MYSQLD names, or else the one from `make install-mysql`. The others come from Debian's packages.
"""

import glob
import os
import shutil
import signal
import socket
import subprocess
import sys
import tempfile
import time
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import ClassVar
from uuid import uuid4

# PostgreSQL and PgBouncer refuse to run as root.
ACCOUNT = {"user": "nobody", "group": "nogroup", "extra_groups": []} if os.geteuid() == 0 else {}
# The Makefile has the same default.
CACHE = Path(os.environ.get("CACHE") or Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "perdure")


def find(program):
    folders = [os.environ["PATH"], "/usr/sbin", *sorted(glob.glob("/usr/lib/postgresql/*/bin"), reverse=True)]
    return shutil.which(program, path=os.pathsep.join(folders))


def free_port():
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        return probe.getsockname()[1]


class Server:
    """With `attach`, stands for one that `with-servers` has started."""

    program: str
    account = ACCOUNT
    stop_signal = signal.SIGTERM

    def __init__(self, attach=None):
        port, _, folder = (attach or "").partition(":")
        self.port, self.folder, self.process = int(port or free_port()), Path(folder), None

    @classmethod
    def variable(cls):
        return f"PERDURE_TEST_{cls.__name__.upper()}"

    @property
    def certificate(self):
        """The authority that signed the server's certificate for localhost."""
        return self.folder / "ca.crt"

    def __enter__(self):
        self.folder = Path(tempfile.mkdtemp(prefix="perdure-server-"))
        try:
            if ACCOUNT:
                shutil.chown(self.folder, ACCOUNT["user"], ACCOUNT["group"])
            self.prepare()
            self.start()
        except BaseException:
            self.__exit__()
            raise
        return self

    def __exit__(self, *_):
        self.stop()
        shutil.rmtree(self.folder)

    def run(self, program, *arguments, account=ACCOUNT):
        subprocess.run([find(program), *arguments], cwd=self.folder, check=True, capture_output=True, **account)

    def make_certificates(self):
        request = ["req", "-x509", "-nodes", "-days", "2", "-newkey", "ec", "-pkeyopt", "ec_paramgen_curve:prime256v1"]
        self.run("openssl", *request, "-subj", "/CN=test authority", "-keyout", "ca.key", "-out", "ca.crt")
        extensions = ["-addext", "subjectAltName=DNS:localhost", "-addext", "basicConstraints=CA:FALSE"]
        signed = ["-CA", "ca.crt", "-CAkey", "ca.key", "-keyout", "server.key", "-out", "server.crt"]
        self.run("openssl", *request, "-subj", "/CN=localhost", *extensions, *signed)

    def prepare(self):
        pass

    def start(self):
        with (self.folder / "log").open("ab") as log:
            command = [find(self.program), *map(str, self.arguments())]
            self.process = subprocess.Popen(
                command, cwd=self.folder, stdout=log, stderr=log, start_new_session=True, **self.account
            )
        deadline = time.monotonic() + 60
        while True:
            try:
                return self.probe()
            except Exception as error:
                if self.process.poll() is not None or time.monotonic() > deadline:
                    raise RuntimeError(f"{self.program} did not start:\n{(self.folder / 'log').read_text()}") from error
                time.sleep(0.05)

    def probe(self):
        socket.create_connection(("127.0.0.1", self.port)).close()

    def stop(self):
        """Abruptly: the next start has to recover."""
        if self.process and self.process.poll() is None:
            self.process.send_signal(self.stop_signal)
            self.process.wait()


class SqlServer(Server):
    def execute(self, sql, database=None):
        with self.connect(database, autocommit=True) as connection, connection.cursor() as cursor:
            cursor.execute(sql)
            return list(cursor.fetchall()) if cursor.description else None

    def probe(self):
        self.execute("select 1")

    @contextmanager
    def database(self):
        """The URL of a new, empty database."""
        name = f"test_{uuid4().hex[:12]}"
        self.execute(f"create database {name}")
        try:
            yield self.url(name)
        finally:
            self.drop(name)


class Postgres(SqlServer):
    program = "postgres"
    stop_signal = signal.SIGQUIT

    def prepare(self):
        self.make_certificates()
        self.run("initdb", "data", "--username=postgres", "--encoding=UTF8", "--locale=C.UTF-8", "--no-sync")
        rules = [
            "local all,replication postgres trust",
            "host all postgres 127.0.0.1/32 trust",
            "hostssl all by_certificate 127.0.0.1/32 cert map=clients",
            "hostssl all without_tls 127.0.0.1/32 reject",
            "hostnossl all by_certificate,with_tls 127.0.0.1/32 reject",
            "host all all 127.0.0.1/32 scram-sha-256",
        ]
        (self.folder / "data/pg_hba.conf").write_text("\n".join(rules))
        (self.folder / "data/pg_ident.conf").write_text("clients localhost by_certificate")

    def arguments(self):
        files = [f"--ssl_cert_file={self.folder}/server.crt", f"--ssl_key_file={self.folder}/server.key"]
        network = ["-h", "127.0.0.1", "-p", self.port, "-k", self.folder]
        return ["-D", "data", *network, "-N", 300, "--ssl=on", f"--ssl_ca_file={self.certificate}", *files]

    def url(self, database):
        return f"postgresql://postgres@127.0.0.1:{self.port}/{database}"

    def connect(self, database=None, **options):
        import psycopg

        return psycopg.connect(self.url(database or "postgres"), **options)

    def drop(self, name):
        self.execute(f"drop database {name} with (force)")


class Standby(Postgres):
    """A read-only copy that follows `primary`. It has no TLS."""

    primary: Postgres

    def prepare(self):
        source = [f"--host={self.primary.folder}", f"--port={self.primary.port}", "--username=postgres"]
        self.run("pg_basebackup", *source, "--pgdata=data", "--write-recovery-conf", "--checkpoint=fast", "--no-sync")

    def arguments(self):
        return [*super().arguments(), "--ssl=off"]


class MySqlFamily(SqlServer):
    """What MySQL and MariaDB have in common."""

    stop_signal = signal.SIGKILL

    def storage(self):
        return ["--no-defaults", f"--datadir={self.folder}/data", f"--tmpdir={self.folder}"]

    def arguments(self):
        files = [f"--ssl-cert={self.folder}/server.crt", f"--ssl-key={self.folder}/server.key"]
        network = ["--bind-address=127.0.0.1", f"--port={self.port}", f"--socket={self.folder}/socket"]
        files.append(f"--ssl-ca={self.certificate}")
        return [*self.storage(), *network, *files, "--max-connections=300", "--character-set-server=utf8mb4"]

    def url(self, database):
        return f"mysql://root@127.0.0.1:{self.port}/{database}"

    def connect(self, database=None, **options):
        import pymysql

        where = {"host": "127.0.0.1", "port": self.port, "database": database}
        return pymysql.connect(**where, user="root", ssl_disabled=True, **options)

    def drop(self, name):
        import pymysql

        # An open transaction would hold the drop up.
        for (client,) in self.execute(f"select id from information_schema.processlist where db = '{name}'"):
            try:
                self.execute(f"kill {client}")
            except pymysql.MySQLError as error:
                if error.args[0] != pymysql.constants.ER.NO_SUCH_THREAD:
                    raise
        self.execute(f"drop database {name}")


class MariaDB(MySqlFamily):
    program = "mariadbd"

    def prepare(self):
        self.make_certificates()
        self.run("mariadb-install-db", *self.storage(), "--auth-root-authentication-method=normal", "--skip-test-db")

    def storage(self):
        return [*super().storage(), "--skip-name-resolve"]


class MySQL(MySqlFamily):
    """MySQL's own server. It is never sought on the PATH, where Debian's `mysqld` is a link to MariaDB."""

    program = os.path.abspath(os.environ.get("MYSQLD") or CACHE / "mysql/bin/mysqld")
    # The server changes its account itself, once it is loaded, because `nobody` may not read root's cache.
    # It may then log that it cannot load a component, which it works without.
    account: ClassVar = {}

    def prepare(self):
        if b"MariaDB" in subprocess.check_output([self.program, "--version"]):
            raise RuntimeError(f"{self.program} is MariaDB. Set MYSQLD to the path of MySQL's own server.")
        self.make_certificates()
        self.run(self.program, *self.storage(), "--initialize-insecure", account=self.account)

    def storage(self):
        return [*super().storage(), *([f"--user={ACCOUNT['user']}"] if ACCOUNT else [])]

    def arguments(self):
        # The X protocol would listen on a fixed port.
        return [*super().arguments(), "--mysqlx=off"]


class PgBouncer(Server):
    """In transaction mode, with few server connections, so that clients do share them."""

    program = "pgbouncer"
    postgres: Postgres
    pool_size = 4
    settings: ClassVar = {}

    def prepare(self):
        (self.folder / "users").write_text('"postgres" ""\n')
        (self.folder / "pgbouncer.ini").write_text(
            f"[databases]\n* = host=127.0.0.1 port={self.postgres.port}\n"
            f"[pgbouncer]\nlisten_addr = 127.0.0.1\nlisten_port = {self.port}\nunix_socket_dir =\n"
            f"auth_type = trust\nauth_file = users\npool_mode = transaction\ndefault_pool_size = {self.pool_size}\n"
            "max_client_conn = 500\nserver_round_robin = 1\n"
            + "".join(f"{name} = {value}\n" for name, value in self.settings.items())
        )

    def arguments(self):
        return ["pgbouncer.ini"]

    def before(self, url):
        return url.replace(f":{self.postgres.port}/", f":{self.port}/")


class Redis(Server):
    program = "redis-server"

    def arguments(self):
        return ["--bind", "127.0.0.1", "--port", self.port, "--save", ""]

    def url(self):
        return f"redis://127.0.0.1:{self.port}/0"


def main(command):
    signal.signal(signal.SIGTERM, lambda *_: sys.exit(143))
    with ExitStack() as stack:
        started = {}
        for kind in (Postgres, MariaDB, MySQL, PgBouncer, Redis):
            if not find(kind.program) or (kind is PgBouncer and Postgres not in started):
                print(f"{kind.program} is not installed, so its tests are skipped", file=sys.stderr)
                continue
            server = kind()
            server.postgres = started.get(Postgres)
            started[kind] = stack.enter_context(server)
        addresses = {kind.variable(): f"{server.port}:{server.folder}" for kind, server in started.items()}
        return subprocess.call(command, env=os.environ | addresses)


if __name__ == "__main__":
    sys.exit(main(sys.argv[1:]))
