"""How much a row filter slows a lookup by primary key in a table of a million rows.

python benches/filters.py [sqlite postgres mariadb mysql]
"""

import statistics
import sys
import time
from contextlib import closing

from perdure import SqlRetriever
from support.databases import dialect, execute, throwaway_databases

ROUNDS = 51
QUERIES = {
    "by key": "select name from pots where id = 777777",
    "alias, IN and a function": "select p.name from pots p where p.id in (777777, 777779) and upper(p.name) <> ''",
    "join": "select a.name, b.name from pots a join pots b on b.id = a.twin where a.id = 777777",
    "subquery": "select name from pots where id in (select twin from pots where id = 777777)",
    "correlated subquery": "select (select name from pots b where b.id = a.twin) from pots a where a.id = 777777",
    "CTE": "with mine as (select id, name from pots) select name from mine where id = 777777",
}


def fill(url: str) -> None:
    """Makes a million rows, of which the filter lets half through. The filter's column has an index."""
    execute(
        url,
        "create table thousand (n integer)",
        "insert into thousand values " + ", ".join(f"({n})" for n in range(1000)),
        "create table pots (id integer primary key, shop integer, twin integer, name varchar(20))",
        """insert into pots select id, id % 2, 1000000 - id, 'pot'
           from (select a.n * 1000 + b.n as id from thousand a, thousand b) ids order by id""",
        "create index by_shop on pots (shop)",
        "analyze table pots" if dialect(url) == "mysql" else "analyze pots",
    )


def median_milliseconds(retrievers: list[SqlRetriever], sql: str) -> list[float]:
    """Times the retrievers in turn, so that other load on the machine falls on all alike."""
    first, second = (retriever.query(sql, {"shop": 1}).rows for retriever in retrievers)
    assert first == second != []
    times: list[list[float]] = [[] for _ in retrievers]
    for _ in range(ROUNDS):
        for retriever, taken in zip(retrievers, times, strict=True):
            began = time.perf_counter()
            retriever.query(sql, {"shop": 1})
            taken.append(1000 * (time.perf_counter() - began))
    return [statistics.median(taken) for taken in times]


def main() -> None:
    for server in sys.argv[1:] or ("sqlite", "postgres", "mariadb"):
        with throwaway_databases(server) as new_database:
            fill(url := new_database())
            with (
                closing(SqlRetriever(url, None)) as whole,
                closing(SqlRetriever(url, None, row_filters={"pots": "shop = :shop"})) as filtered,
            ):
                for name, sql in QUERIES.items():
                    without, with_filter = median_milliseconds([whole, filtered], sql)
                    ratio = with_filter / without
                    print(f"{server}, {name}: {without:.2f} ms, filtered {with_filter:.2f} ms, {ratio:.2f}x")


if __name__ == "__main__":
    main()
