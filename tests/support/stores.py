"""Custom stores, as users would write them."""

import asyncio
import sqlite3
import threading
from contextlib import closing

from perdure import Store


class DictStore(Store):
    def __init__(self):
        self.journals = {}
        self.lock = threading.Lock()

    def append(self, run_id, seq, entry):
        with self.lock:
            if len(self.journals.get(run_id, ())) != seq:
                return False
            self.journals.setdefault(run_id, []).append(entry)
            return True

    def load(self, run_id, start):
        return self.journals.get(run_id, [])[start:]

    def delete(self, run_id):
        self.journals.pop(run_id, None)

    def run_ids(self):
        return list(self.journals)


class AsyncDictStore(Store):
    def __init__(self):
        self.inner = DictStore()

    async def append(self, run_id, seq, entry):
        await asyncio.sleep(0)
        return self.inner.append(run_id, seq, entry)

    async def load(self, run_id, start):
        await asyncio.sleep(0)
        return self.inner.load(run_id, start)

    async def delete(self, run_id):
        self.inner.delete(run_id)

    async def run_ids(self):
        return self.inner.run_ids()


class FileStore(Store):
    """Outlives its process."""

    def __init__(self, path):
        self.path = path
        self.execute("create table if not exists journal (run text, seq int, entry blob, primary key (run, seq))")

    def execute(self, sql, *params):
        with closing(sqlite3.connect(self.path, timeout=30)) as connection, connection:
            return connection.execute(sql, params).fetchall()

    def append(self, run_id, seq, entry):
        sql = (
            "insert into journal select ?1, ?2, ?3 where (select count(*) from journal where run = ?1) = ?2 returning 1"
        )
        return bool(self.execute(sql, run_id, seq, entry))

    def load(self, run_id, start):
        return [
            row[0]
            for row in self.execute("select entry from journal where run = ? and seq >= ? order by seq", run_id, start)
        ]

    def delete(self, run_id):
        self.execute("delete from journal where run = ?", run_id)

    def run_ids(self):
        return [row[0] for row in self.execute("select distinct run from journal")]
