"""Checks a storm's evidence: nothing is lost, doubled or unfinished."""

import zlib
from collections import Counter, defaultdict
from typing import NamedTuple

from storm.settings import LEASES_TO_END
from storm.workflow import TICKS, TRANSACTIONS, PlannedFailure, document, is_doomed

# A record's time is rounded to milliseconds.
ROUNDING = 0.002


class Violation(NamedTuple):
    rule: str
    run: str | None
    detail: object


def audit(evidence, lease):
    notes, runs = evidence["notes"], evidence["runs"]
    violations = [Violation(rule, None, detail) for rule, detail in _check_storm(notes)]
    # The notes and rows of each run are gathered by topic or table.
    facts = defaultdict(lambda: defaultdict(list))
    for topic, entries in notes.items():
        for note in entries:
            if "run" in note:
                facts[note["run"]][topic].append(note)
    for table, rows in evidence["tables"].items():
        for run_id, *row in rows:
            facts[run_id][table].append(row)
    violations += [Violation("lost run", run_id, None) for run_id in facts.keys() - runs.keys()]
    woken = [(note["process"], note["at"], note["at"] + lease) for note in notes["woken"]]
    for run_id, run in runs.items():
        found = [found for check in _CHECKS for found in check(run, facts[run_id])]
        found += _check_entries(run, facts[run_id], woken)
        violations += [Violation(rule, run_id, detail) for rule, detail in found]
    return violations


def _check_storm(notes):
    for note in notes["overdue"]:
        yield f"not done within {LEASES_TO_END} leases", note["sessions"]
    for note in notes["ended"]:
        yield "process ended by itself", note
    for note in notes["unexpected"]:
        yield "client got an unexpected error", note["text"]
    keys = {(note["run"], note["path"], note["undo"], note["key"]) for note in notes["entry"]}
    for step in _repeated(key[:3] for key in keys):
        yield "idempotency key changed", step
    for key in _repeated(key[3] for key in keys):
        yield "idempotency key shared", key


def _repeated(values):
    return [value for value, count in Counter(values).items() if count > 1]


def _records(run, status):
    return [record for record in run["history"] if record["status"] == status]


def _effects(facts, kind):
    return sorted((path, value) for path, its_kind, value in facts["effects"] if its_kind == kind)


def _has_ended(run):
    return run["status"] in ("completed", "failed", "cancelled")


def _check_outcome(run, facts):
    status, doomed = run["status"], is_doomed(run["number"])
    if not _has_ended(run):
        yield "unfinished run", (status, run["history"][-3:])
    if status == "failed" and not (doomed and run["error"][0].endswith(PlannedFailure.__name__)):
        yield "unplanned failure", run["error"]
    if status == "completed" and doomed:
        yield "lost failure", None
    if status == "cancelled" and not facts["cancelling"]:
        yield "cancelled by nobody", None
    if status == "completed" and any(note["status"] != "completed" for note in facts["cancelled"]):
        yield "lost cancel", facts["cancelled"]


def _check_rows(run, facts):
    completed = [record for record in _records(run, "completed") if record["name"] in TRANSACTIONS]
    recorded = Counter((record["path"], False) for record in completed)
    recorded += Counter((record["path"], True) for record in _records(run, "undone"))
    written = Counter((path, kind == "undo") for path, kind, _ in facts["effects"])
    for step in written | recorded:
        if written[step] > 1 or recorded[step] > 1:
            yield "doubled row", step
        elif written[step] != recorded[step]:
            yield "lost row" if recorded[step] else "row without a record", step
    if run["status"] == "completed":
        if (counts := Counter(record["name"] for record in completed)) != TRANSACTIONS:
            yield "wrong steps", counts
        if [value for _, value in _effects(facts, "finish")] != [str(zlib.crc32(document(run["number"])))]:
            yield "changed result", _effects(facts, "finish")


def _check_undos(run, facts):
    done, undone = _effects(facts, "do"), _effects(facts, "undo")
    if _has_ended(run) and undone != ([] if run["status"] == "completed" else done):
        yield "wrong undos", (run["status"], done, undone)
    if facts["totals"] != ([[len(done) - len(undone)]] if done else []):
        yield "wrong total", (facts["totals"], len(done), len(undone))


def _offers(facts, topic, kind):
    """Approvals are left out, since they all have the same value."""
    return [note for note in facts[topic] if note["kind"] == kind and note["value"] is not True]


def _check_answers(run, facts):
    answers = [record for record in _records(run, "answered") if record["result"] is not True]
    recorded = {str(record["result"]) for record in answers}
    for path in _repeated(record["path"] for record in _records(run, "answered")):
        yield "doubled answer", path
    for note in _offers(facts, "accepted", "answer"):
        if str(note["value"]) not in recorded:
            yield "lost answer", note
    offers = {str(note["value"]): note for note in _offers(facts, "offered", "answer") if note["commits"]}
    refused = {str(note["value"]) for note in _offers(facts, "refused", "answer")}
    for value in recorded - (offers.keys() - refused):
        yield "answer that was not given", value
    for path, value in _effects(facts, "answer"):
        if value not in recorded or offers.get(value, {}).get("name") != path.removeprefix("use_"):
            yield "wrong answer used", (path, value)
    receipts = sorted(value for _, value in facts["receipts"] if value != "True")
    if receipts != sorted(value for value in recorded & offers.keys() if offers[value]["has_tx"]):
        yield "answer apart from its transaction", receipts


def _check_events(run, facts):
    used = [value for _, value in _effects(facts, "event")]
    if [value.partition(":")[0] for value in used] != [*map(str, range(TICKS))][: len(used)]:
        yield "wrong events", used
    offers = {note["value"]: note for note in _offers(facts, "offered", "event") if note["commits"]}
    for value in used:
        if not (offer := offers.get(value)):
            yield "event that was not sent", value
            continue
        # Another sender's event with the same key would otherwise hide the loss.
        for note in _offers(facts, "accepted", "event"):
            if note["name"] == offer["name"] and note["at"] < offer["at"]:
                yield "lost event", note


def _check_once(run, facts):
    if (drawn := {note["value"] for note in facts["drawn"]}) and [*drawn] != run["checkpoints"]:
        yield "ctx.once gave another value", (drawn, run["checkpoints"])


def _check_entries(run, facts, woken):
    """A worker that wakes may enter the step that it was about to, so it is excused for one lease."""
    for entry in facts["entry"]:
        if any(entry["pid"] == process and start <= entry["at"] < end for process, start, end in woken):
            continue
        failed = [record for record in _records(run, "failed") if record["attempt"] == entry["attempt"]]
        for record in _records(run, "undone") if entry["undo"] else _records(run, "completed") + failed:
            if record["path"] == entry["path"] and entry["at"] > record["at"] + ROUNDING:
                yield "step entered after its record", (entry, record)


_CHECKS = (_check_outcome, _check_rows, _check_undos, _check_answers, _check_events, _check_once)
