"""With a reference query as the model's reply, the retriever returns what the native driver does."""

from collections import Counter
from contextlib import closing
from itertools import groupby

import pytest

from perdure import RetrievalFailed, SqlRetriever
from support.databases import connect, native_rows
from support.datasets import DATASETS
from support.selection import selection_recall


def with_every_table_restricted(url, options):
    """Each table is replaced by a subquery, which must not change what a query means."""
    names = [
        line.split()[2].strip('"`')
        for line in SqlRetriever(url, None).describe().splitlines()
        if line.startswith("CREATE")
    ]
    return SqlRetriever(url, None, row_filters=dict.fromkeys(names, "1 = 1"), **options)


@pytest.mark.parametrize(("name", "size"), [("spider", 513), ("defog", 167), ("spiderman", 513)])
def test_reference_queries(name, size, test_data, new_database):
    dataset, wrong, accepted, reply = DATASETS[name](test_data), [], set(), [""]
    assert len(dataset.cases) == size
    for database, cases in groupby(sorted(dataset.cases), lambda case: case.database):
        dataset.load(database, url := new_database(dataset.server))
        options = {"max_rows": 100_000, "max_bytes": 10**8, "max_retries": 0, "timeout": 60}
        retriever, restricted = (
            SqlRetriever(url, lambda _: reply[0], **options),
            with_every_table_restricted(url, options),
        )
        with closing(connect(url, autocommit=True)) as connection:
            for case, sql in [(each, sql) for each in cases for sql in each.queries]:
                if (expected := native_rows(connection, sql)) is None:
                    continue
                accepted.add(case.question)
                reply[0] = sql
                try:
                    rows = retriever.retrieve(case.question).rows
                except RetrievalFailed as failed:
                    rows = [failed.failures]
                # MariaDB orders tied groups differently from one connection to the next.
                may_tie = dataset.server == "mariadb" and "GROUP BY" in sql and "ORDER BY" in sql
                if may_tie and rows != expected and len(rows) == len(expected):
                    expected = [row for row in rows if row in native_rows(connection, sql.split(" LIMIT ")[0])]
                if list(map(rounded, rows)) != list(map(rounded, expected)):
                    wrong.append((sql, rows[:2], expected[:2]))
                # The plan differs, and with it the order of ties, and which of them a LIMIT keeps.
                found = restricted.query(sql).rows
                if len(found) != len(expected) or (
                    "LIMIT" not in sql.upper() and Counter(map(rounded, found)) != Counter(map(rounded, expected))
                ):
                    wrong.append(("restricted", sql, found[:2], expected[:2]))
    assert wrong == []
    assert len(accepted) > 0.9 * size


def rounded(row):
    """Versions of SQLite sum floats in different ways."""
    return tuple(f"{value:.12g}" if isinstance(value, float) else (type(value), str(value)) for value in row)


def test_table_selection_keeps_what_the_reference_query_needs(test_data, new_database):
    kept, questions, _ = selection_recall(test_data, new_database("sqlite"))
    assert kept / questions >= 0.98
