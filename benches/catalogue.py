"""How soon a catalogue of 1,000 tables is ready, and how often table selection keeps the tables that are needed."""

import os
import statistics
import time
from pathlib import Path

from perdure import SqlRetriever
from support.databases import execute, throwaway_databases
from support.selection import selection_recall

COLUMNS = ", ".join(f"column_{number} varchar(40)" for number in range(10))


def seconds_to_first_prompt(url: str) -> float:
    began = time.perf_counter()
    assert "table_999" in SqlRetriever(url, None).describe("What is in table_999, the zebra one?")
    return time.perf_counter() - began


def main() -> None:
    for server in ("sqlite", "postgres", "mariadb"):
        with throwaway_databases(server) as new_database:
            keys = (
                f"id int primary key, parent int, foreign key (parent) references table_{n // 2} (id)"
                for n in range(1000)
            )
            tables = [
                f"create table table_{n} ({'zebra int, ' * (n == 999)}{COLUMNS}, {key})" for n, key in enumerate(keys)
            ]
            execute(url := new_database(), *tables)
            times = [seconds_to_first_prompt(url) for _ in range(5)]
            print(f"{server}: 1,000 tables in {statistics.median(times):.2f} s ({min(times):.2f} to {max(times):.2f})")
    with throwaway_databases("sqlite") as new_database:
        kept, questions, tables_count = selection_recall(Path(os.environ["PERDURE_TEST_DATA"]), new_database())
    print(f"selection: {kept} of {questions} questions ({kept / questions:.1%}) over {tables_count} tables")


if __name__ == "__main__":
    main()
