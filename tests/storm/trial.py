"""Runs one storm in a process of its own, which is safe to fork, and audits it."""

import json
import os
import shutil
import subprocess
import sys
import tempfile
from contextlib import ExitStack
from dataclasses import asdict, dataclass
from pathlib import Path
from urllib.parse import urlsplit

from storm import evidence
from storm.audit import audit
from storm.settings import FAULTS
from support.servers import MariaDB, MySQL, PgBouncer, Postgres, find

# Each target has its kind of database.
TARGETS = {"sqlite": "sqlite", "postgres": "postgres", "pgbouncer": "postgres", "mariadb": "mariadb", "mysql": "mysql"}
_SERVERS = {"postgres": [Postgres], "pgbouncer": [Postgres, PgBouncer], "mariadb": [MariaDB], "mysql": [MySQL]}


@dataclass
class Result:
    evidence: dict
    violations: list
    report: str

    @property
    def counts(self):
        counts = {fault: len(self.evidence["notes"][fault]) for fault in FAULTS}
        rows = self.evidence["tables"]["effects"]
        counts["snapshots"] = self.evidence["snapshots"]
        return counts | {"runs": len(self.evidence["runs"]), "rows": len(rows), "violations": len(self.violations)}

    @property
    def seconds_to_end(self):
        notes = self.evidence["notes"]
        return (notes["settled"] or notes["overdue"])[0]["at"] - notes["calm"][0]["at"]


def missing_programs(target):
    return [server.program for server in _SERVERS.get(target, []) if not find(server.program)]


def _pooler(url, settings):
    """Only PgBouncer can free the server connection of a client that stalls before Perdure has set a timeout."""
    pooler = PgBouncer()
    pooler.postgres, pooler.pool_size = Postgres(str(urlsplit(url).port)), settings.pool_size
    pooler.settings = dict.fromkeys(["idle_transaction_timeout", "query_timeout"], 2 * settings.lease)
    return pooler


def run_storm(target, url, settings):
    """`url` is an empty database of the target's kind. The evidence stays on disk unless all went well."""
    folder = Path(tempfile.mkdtemp(prefix=f"perdure-storm-{target}-"))
    (folder / "settings.json").write_text(json.dumps(asdict(settings)))
    heading = f"The storm on {target} with seed {settings.seed} failed. Its evidence and log are in {folder}."
    with ExitStack() as stack:
        through = stack.enter_context(_pooler(url, settings)).before(url) if target == "pgbouncer" else url
        log = stack.enter_context((folder / "log").open("ab"))
        command = [sys.executable, "-X", "faulthandler", "-m", "storm.director", folder, through, url]
        environment = os.environ | {"PYTHONPATH": str(Path(__file__).parents[1])}
        if subprocess.call(command, stdout=log, stderr=log, env=environment):
            raise RuntimeError(f"{heading}\n{(folder / 'log').read_text()[-3000:]}")
    found = evidence.load(folder)
    if violations := audit(found, settings.lease):
        lines = [f"  {rule}: {run or ''} {detail!s:.1000}" for rule, run, detail in violations[:20]]
        return Result(found, violations, "\n".join([heading, *lines]))
    shutil.rmtree(folder)
    return Result(found, [], "")
