"""The public databases of PERDURE_TEST_DATA, loaded into throw-away ones, with their reference queries."""

import csv
import json
import re
import shutil
import sqlite3
from contextlib import closing
from typing import NamedTuple

from support.databases import connect


class Case(NamedTuple):
    database: str
    question: str
    #: Any of these is a right answer.
    queries: list[str]
    instructions: str = ""


def rows_of(path):
    with path.open(newline="", encoding="utf-8") as file:
        return list(csv.DictReader(file))


class Spider:
    server = "sqlite"

    def __init__(self, data):
        self.folder = data / "spider"
        questions = map(json.loads, (self.folder / "questions.jsonl").read_text().splitlines())
        self.cases = [Case(item["db_id"], item["question"], [item["query"]]) for item in questions]

    def load(self, name, url):
        shutil.copyfile(self.folder / f"{name}.sqlite", url.removeprefix("sqlite:///"))

    def load_all(self, url):
        """Every table's definition in one database. Returns, by database, the names that had to change."""
        renamed, taken = {}, set()
        with closing(connect(url)) as together:
            for name in sorted({case.database for case in self.cases}):
                with closing(sqlite3.connect(f"file:{self.folder / name}.sqlite?immutable=1", uri=True)) as source:
                    found = source.execute("select lower(name), sql from sqlite_master where type = 'table'").fetchall()
                tables = {table: sql for table, sql in found if not table.startswith("sqlite_")}
                renamed[name] = {table: f"{table}2" if table in taken else table for table in tables}
                for sql in tables.values():
                    for old in taken & tables.keys():
                        sql = re.sub(rf"(?i)((table|references)\s+(if not exists )?\W?{old})\b", r"\g<1>2", sql)
                    together.execute(sql)
                taken |= tables.keys()
        return renamed


class SpiderMan:
    server = "mariadb"

    def __init__(self, data):
        self.folder = data / "spiderman"
        self.cases = [
            Case(row["database"], row["question"], [row["sql"]]) for row in rows_of(self.folder / "questions.csv")
        ]

    def load(self, name, url):
        with closing(connect(url)) as connection, connection.cursor() as cursor:
            cursor.execute("set foreign_key_checks = 0")
            for statement in (self.folder / name / "schema.sql").read_text().replace(f"`{name}`.", "").split(";")[:-1]:
                cursor.execute(statement)
            for path in (self.folder / name / "data").glob("*.csv"):
                if rows := rows_of(path):
                    columns, marks = ", ".join(f"`{column}`" for column in rows[0]), ", ".join(["%s"] * len(rows[0]))
                    values = [[None if value == "NULL" else value for value in row.values()] for row in rows]
                    cursor.executemany(f"insert into `{path.stem}` ({columns}) values ({marks})", values)
            connection.commit()


class Defog:
    server = "postgres"

    def __init__(self, data):
        self.folder = data / "defog"
        rows = [row for path in sorted(self.folder.glob("*.csv")) for row in rows_of(path)]
        self.cases = [
            Case(row["db_name"], row["question"], self.alternatives(row["query"]), row.get("instructions", ""))
            for row in rows
        ]

    @staticmethod
    def alternatives(text):
        """`{a,b}` is taken as all of those columns and as each alone, and `{}` repeats that choice."""
        queries = []
        for query in filter(str.strip, text.split(";")):
            braces = re.search(r"\{([^}]+)\}", query)
            choices = dict.fromkeys([braces[1], *braces[1].split(",")]) if braces else [""]
            queries += [re.sub(r"\{[^}]*\}", choice, query) for choice in choices]
        return queries

    def load(self, name, url):
        with connect(url) as connection:
            connection.execute((self.folder / f"{name}.sql").read_text())


DATASETS = {"spider": Spider, "defog": Defog, "spiderman": SpiderMan}
