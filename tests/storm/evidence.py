"""All that a storm leaves, as plain data that outlasts its database."""

import json
from collections import defaultdict

from perdure import SqlStore
from storm.connections import read_tables
from support import databases

_SESSIONS = {
    "postgresql": "select pid, state, wait_event, xact_start, left(query, 200) from pg_stat_activity"
    " where datname = current_database() and state <> 'idle' and pid <> pg_backend_pid()",
    "mysql": "select trx_mysql_thread_id, trx_state, trx_started, left(trx_query, 200)"
    " from information_schema.innodb_trx",
}


def server_sessions(url):
    """The server's open transactions, which usually say why a run is stuck."""
    query = _SESSIONS.get(databases.dialect(url))
    return [" ".join(map(str, row)) for row in databases.execute(url, query)] if query else []


def _record(record):
    result = record.result if isinstance(record.result, int | str) else None
    error = record.error and f"{record.error.type}: {record.error.message}"
    plain = {name: getattr(record, name) for name in ("path", "name", "status", "attempt")}
    return plain | {"at": record.at.timestamp(), "result": result, "error": error}


def _run(run):
    return {
        "number": run.scope["number"],
        "status": run.status.value,
        "error": run.error and [run.error.type, run.error.message],
        "history": [_record(record) for record in run.history],
        "checkpoints": [checkpoint.result for checkpoint in run.checkpoints],
    }


def save(folder, url, notes):
    runs, page = {}, [None]
    with SqlStore(url) as store:
        while page := store.runs(limit=50, after=page[-1]):
            runs |= {run.id: _run(run) for run in page}
    ((snapshots,),) = databases.execute(url, "select count(distinct run) from perdure_snapshots")
    evidence = {"runs": runs, "snapshots": snapshots, "tables": read_tables(url), "notes": notes.by_topic()}
    (folder / "evidence.json").write_text(json.dumps(evidence, indent=1))


def load(folder):
    evidence = json.loads((folder / "evidence.json").read_text())
    return evidence | {"notes": defaultdict(list, evidence["notes"])}
