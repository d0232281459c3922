"""The audit finds each kind of damage in the evidence of a real storm."""

from copy import deepcopy

from storm.audit import audit
from storm.settings import Settings
from storm.trial import run_storm

COMPLETED, UNDONE = "run-0", "run-3"


def row(evidence, run, kind):
    return next(row for row in evidence["tables"]["effects"] if (row[0], row[2]) == (run, kind))


def note(evidence, topic, **fields):
    wanted = {"run": COMPLETED, **fields}
    return next(note for note in evidence["notes"][topic] if wanted.items() <= note.items())


def add_note(evidence, topic, base=(), **fields):
    evidence["notes"][topic].append(dict(base, **fields))


def drop_row(evidence, run, kind):
    evidence["tables"]["effects"].remove(row(evidence, run, kind))


def change_row(evidence, kind, value):
    row(evidence, COMPLETED, kind)[3] = value


def change_run(evidence, **fields):
    evidence["runs"][COMPLETED].update(fields)


DAMAGE = {
    "doubled row": lambda e: e["tables"]["effects"].append(row(e, COMPLETED, "do")),
    "lost row": lambda e: drop_row(e, COMPLETED, "event"),
    "row without a record": lambda e: e["tables"]["effects"].append([COMPLETED, "pack[9]", "do", "pack[9]"]),
    "unfinished run": lambda e: change_run(e, status="running"),
    "lost run": lambda e: e["runs"].pop(COMPLETED),
    "unplanned failure": lambda e: e["runs"][UNDONE].update(error=["TooManyRecoveries", ""]),
    "cancelled by nobody": lambda e: change_run(e, status="cancelled"),
    "lost cancel": lambda e: add_note(e, "cancelled", run=COMPLETED, status="compensating"),
    "wrong undos": lambda e: drop_row(e, UNDONE, "undo"),
    "wrong total": lambda e: e["tables"]["totals"].pop(),
    "changed result": lambda e: change_row(e, "finish", "0"),
    "lost answer": lambda e: add_note(e, "accepted", run=COMPLETED, kind="answer", value=-1),
    "wrong answer used": lambda e: change_row(e, "answer", "-1"),
    "answer apart from its transaction": lambda e: e["tables"]["receipts"].append([COMPLETED, "extra", "-1"]),
    "wrong events": lambda e: change_row(e, "event", "7:0"),
    "lost event": lambda e: add_note(e, "accepted", run=COMPLETED, kind="event", name="0", value="0:0", at=0),
    "ctx.once gave another value": lambda e: add_note(e, "drawn", run=COMPLETED, value=-1),
    "idempotency key changed": lambda e: add_note(e, "entry", note(e, "entry"), key="another"),
    "idempotency key shared": lambda e: add_note(e, "entry", note(e, "entry"), path="another"),
    "step entered after its record": lambda e: note(e, "entry").update(at=e["notes"]["settled"][0]["at"]),
    "process ended by itself": lambda e: add_note(e, "ended", role="worker"),
}


def test_the_audit_names_each_kind_of_damage(new_database):
    settings = Settings(seed=1, kills=2, workers=2, runs_at_once=4)
    result = run_storm("sqlite", new_database("sqlite"), settings)
    assert not result.violations, result.report
    for rule, damage in DAMAGE.items():
        evidence = deepcopy(result.evidence)
        damage(evidence)
        assert rule in {violation.rule for violation in audit(evidence, settings.lease)}
