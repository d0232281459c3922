"""Execution accuracy of a model on a public data set: how often its rows are those of a reference query.

    PYTHONPATH=tests python benches/accuracy.py spider --model NAME --base-url URL

It needs PERDURE_TEST_DATA, and for defog and spiderman Debian's PostgreSQL and MariaDB.
"""

import argparse
import os
import random
from collections import Counter
from contextlib import closing
from itertools import groupby
from pathlib import Path
from typing import Any

from perdure import ModelError, RetrievalFailed, SqlRetriever
from perdure._cli import models
from support.databases import connect, native_rows, throwaway_databases
from support.datasets import DATASETS


def comparable(rows: list[tuple[Any, ...]], is_ordered: bool) -> Any:
    """The order of the columns never counts, and that of the rows only if the reference query sorts them."""

    def plain(value: Any) -> str:
        return f"{float(value):.6g}" if hasattr(value, "real") else str(value)

    normal = [tuple(sorted(map(plain, row))) for row in rows]
    return normal if is_ordered else Counter(normal)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("dataset", choices=DATASETS)
    parser.add_argument("--sample", type=int, help="score this many questions, drawn with a fixed seed")
    parser.add_argument("--max-tokens", type=int)
    models.add_options(parser, required=True)
    options = parser.parse_args()
    dataset, tally = DATASETS[options.dataset](Path(os.environ["PERDURE_TEST_DATA"])), Counter[str]()
    model = models.chosen(options, max_tokens=options.max_tokens)
    cases = random.Random(0).sample(dataset.cases, min(options.sample or 10**9, len(dataset.cases)))
    with throwaway_databases(dataset.server) as new_database:
        for name, group in groupby(sorted(cases), lambda case: case.database):
            dataset.load(name, url := new_database())
            retriever = SqlRetriever(url, model, max_rows=100_000, max_bytes=10**8)
            with closing(connect(url, autocommit=True)) as connection:
                for case in group:
                    answers = [("ORDER BY" in sql.upper(), native_rows(connection, sql)) for sql in case.queries]
                    if not (answers := [answer for answer in answers if answer[1] is not None]):
                        continue
                    try:
                        rows = retriever.retrieve(f"{case.question}\n{case.instructions}".strip()).rows
                    except (RetrievalFailed, ModelError) as error:
                        tally[type(error).__name__] += 1
                    else:
                        is_right = any(
                            comparable(rows, ordered) == comparable(gold, ordered) for ordered, gold in answers
                        )
                        tally["right" if is_right else "wrong rows"] += 1
    share = tally["right"] / tally.total()
    print(f"{options.model} on {tally.total()} questions of {options.dataset}: {share:.1%} {dict(tally)}")


if __name__ == "__main__":
    main()
