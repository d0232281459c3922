"""Runs one storm: starts the processes, kills and freezes them, and then waits for the runs to end."""

import json
import random
import signal
import sys
import time
from contextlib import closing
from pathlib import Path

from perdure import SqlStore, Worker
from storm import evidence
from storm.clients import Client
from storm.connections import create_tables, unfinished_runs
from storm.notes import Notes
from storm.processes import Process, die_with_parent
from storm.proxy import Proxy
from storm.settings import LEASES_TO_END, Settings
from storm.workflow import build
from support import databases

# Workers live for seconds in these ranges. If none lived long, a slow step would rightly end in TooManyRecoveries.
SHORT_LIFE, LONG_LIFE, SHARE_OF_LONG_LIVES = (0.3, 1.7), (4, 8), 0.15


class Director:
    """The storm's processes reach the database at `url`. `direct_url` has no pooler in between."""

    def __init__(self, settings, url, direct_url, notes):
        self._settings, self._direct_url, self._notes = settings, direct_url, notes
        self._faults, self._dice = settings.faults(url), random.Random(settings.seed)
        self._proxy, tx_url = None, url
        if not url.startswith("sqlite"):
            self._proxy = Proxy(url, self._faults, settings.seed, notes)
            url, tx_url = self._proxy.url, self._proxy.tx_url
        self._store = SqlStore(url, lease=settings.lease)
        self._workflow = build(self._store, url, notes)
        self._client = Client(self._workflow, self._store, tx_url, direct_url, notes)
        # These give each worker's time to be killed, each frozen worker's time to wake, and each client's job.
        self._workers, self._frozen, self._clients = {}, {}, {}
        self._lifetimes_ended = self._freezes_ended = 0

    def run(self):
        others = [self._fork("proxy", self._proxy.serve)] if self._proxy else []
        starter = self._fork("starter", self._client.start_runs, self._settings.runs_at_once)
        try:
            for job in (Client.answer, Client.answer, Client.send, Client.send, Client.cancel):
                self._start_client(job)
            self._inject_faults()
            self._notes.end_faults()
            self._await_runs(starter)
        finally:
            for process in [*self._workers, *self._frozen, *self._clients, *others]:
                process.kill()
            if starter.status != 0:
                starter.kill()

    def _fork(self, role, function, *arguments):
        return Process(role, self._dice.getrandbits(64), self._notes, function, *arguments)

    def _work(self):
        Worker(self._store, [self._workflow], concurrency=6).run()

    def _start_client(self, job):
        self._clients[self._fork(job.__name__, self._client.repeat, job)] = job

    def _inject_faults(self):
        """Goes on until there were enough kills, and a frozen worker has woken. Later ones may stay frozen for good."""
        freezes = "freezes" in self._faults
        next_freeze = self._after(0.5, 1)
        while self._lifetimes_ended < self._settings.kills or (freezes and not self._freezes_ended):
            for worker in _due(self._workers):
                self._end_lifetime(worker)
            if freezes and (worker := self._worker_to_freeze(next_freeze)):
                self._freeze(worker)
                next_freeze = self._after(self._settings.lease * 0.75, self._settings.lease * 1.5)
            for worker in _due(self._frozen):
                self._end_freeze(worker)
            while len(self._workers) < self._settings.workers:
                self._workers[self._fork("worker", self._work)] = self._time_of_death()
            time.sleep(0.01)

    def _after(self, least, most):
        return time.monotonic() + self._dice.uniform(least, most)

    def _time_of_death(self):
        return self._after(*(LONG_LIFE if self._dice.random() < SHARE_OF_LONG_LIVES else SHORT_LIFE))

    def _end_lifetime(self, worker):
        if "kills" not in self._faults:
            self._workers[worker] = self._time_of_death()
            self._lifetimes_ended += 1
            return
        del self._workers[worker]
        self._kill(worker)
        self._lifetimes_ended += 1
        if self._dice.random() < 0.1:
            client = self._dice.choice([*self._clients])
            client.kill()
            self._start_client(self._clients.pop(client))

    def _kill(self, worker):
        if worker.kill():
            self._notes.add("kills", process=worker.pid)

    def _worker_to_freeze(self, due_at):
        """One that has just entered a step probably holds locks. After a second, any will do."""
        if (overdue := time.monotonic() - due_at) < 0:
            return None
        busy = self._notes.process_in_step()
        return next((worker for worker in self._workers if worker.pid == busy or overdue > 1), None)

    def _freeze(self, worker):
        worker.signal(signal.SIGSTOP)
        self._notes.add("freezes", process=worker.pid)
        del self._workers[worker]
        self._frozen[worker] = self._after(self._settings.lease * 1.1, self._settings.lease * 1.4)

    def _end_freeze(self, worker):
        del self._frozen[worker]
        if self._freezes_ended % 2 and "kills" in self._faults:
            self._kill(worker)
        else:
            self._notes.add("woken", process=worker.pid)
            worker.signal(signal.SIGCONT)
            self._workers[worker] = self._time_of_death() + 1
        self._freezes_ended += 1

    def _await_runs(self, starter):
        deadline = time.monotonic() + LEASES_TO_END * self._settings.lease
        with closing(databases.connect(self._direct_url, autocommit=True)) as connection:
            while time.monotonic() < deadline:
                if starter.status is not None and not unfinished_runs(connection):
                    return self._notes.add("settled")
                time.sleep(0.1)
        self._notes.add("overdue", sessions=evidence.server_sessions(self._direct_url))


def _due(times):
    return [process for process, at in times.items() if at < time.monotonic()]


def main(folder, url, direct_url):
    die_with_parent()
    folder = Path(folder)
    settings, notes = Settings(**json.loads((folder / "settings.json").read_text())), Notes(folder)
    create_tables(direct_url)
    with SqlStore(direct_url) as store:
        store.runs(limit=1)
    Director(settings, url, direct_url, notes).run()
    evidence.save(folder, direct_url, notes)


if __name__ == "__main__":
    main(*sys.argv[1:])
