"""Execution accuracy of a model on a public data set: how often its rows are those of a reference query.

    PYTHONPATH=tests python benches/accuracy.py spider --model NAME --base-url URL

It needs PERDURE_TEST_DATA, and for defog and spiderman Debian's PostgreSQL and MariaDB. It uses only public names, so
the Python of an earlier release can run it too.
"""

import argparse
import json
import os
import random
import re
import time
from collections import Counter
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from pathlib import Path
from typing import Any

from perdure import ModelError, OpenAIChat, QueryFailed, QueryRefused, RetrievalFailed, SqlRetriever
from support.databases import connect, native_rows, throwaway_databases
from support.datasets import DATASETS, Case

Rows = list[tuple[Any, ...]]
#: The retriever's options by setting. With `bare`, the model gets only the schema and the question, and one try.
SETTINGS: dict[str, dict[str, Any]] = {
    "bare": {},
    "defaults": {},
    "values": {"match_values": True},
    "options": {"match_values": True, "candidates": 3},
}


def comparable(rows: Rows, is_ordered: bool) -> Any:
    """The order of the columns never counts, and that of the rows only if the reference query sorts them."""

    def plain(value: Any) -> str:
        return f"{float(value):.6g}" if hasattr(value, "real") else str(value)

    normal = [tuple(sorted(map(plain, row))) for row in rows]
    return normal if is_ordered else Counter(normal)


def answer(model: Callable[..., Any], url: str, setting: str, question: str) -> Rows:
    retriever = SqlRetriever(url, model, max_rows=100_000, max_bytes=10**8, **SETTINGS[setting])
    with closing(retriever):
        if setting != "bare":
            return retriever.retrieve(question).rows
        reply = model([{"role": "user", "content": f"{retriever.describe()}\n\nWrite a SQL query: {question}"}])
        block = re.search(r"(?is)```(?:sql)?(.*?)```", reply) or re.search(r"(?is)\b((?:with|select)\b[^;]*)", reply)
        return retriever.query(block[1] if block else "").rows


def score(client: OpenAIChat, url: str, setting: str, case: Case) -> dict[str, Any] | None:
    """Returns a question's outcome and the model's replies, or None if no reference query runs."""
    with closing(connect(url, autocommit=True)) as connection:
        answers = [("ORDER BY" in sql.upper(), native_rows(connection, sql)) for sql in case.queries]
    if not (answers := [(is_ordered, gold) for is_ordered, gold in answers if gold is not None]):
        return None
    replies: list[str] = []

    def model(messages: list[dict[str, str]]) -> str:
        replies.append("")
        replies[-1] = client.chat(messages).text
        return replies[-1]

    try:
        rows = answer(model, url, setting, f"{case.question}\n{case.instructions}".strip())
        is_right = any(comparable(rows, ordered) == comparable(gold, ordered) for ordered, gold in answers)
        outcome = "right" if is_right else "wrong rows"
    except (RetrievalFailed, QueryRefused, QueryFailed, ModelError) as error:
        outcome = type(error).__name__
    return {**case._asdict(), "outcome": outcome, "replies": replies}


def scores(client: OpenAIChat, options: argparse.Namespace) -> Iterator[dict[str, Any]]:
    dataset = DATASETS[options.dataset](Path(os.environ["PERDURE_TEST_DATA"]))
    cases = random.Random(0).sample(dataset.cases, len(dataset.cases))[options.skip :][: options.sample]
    with throwaway_databases(dataset.server) as new_database, ThreadPoolExecutor(options.threads) as pool:
        urls = {case.database: "" for case in cases}
        for name in urls:
            urls[name] = new_database()
            dataset.load(name, urls[name])
        # In this order a server can reuse the schema that it has just read.
        outcomes = pool.map(lambda case: score(client, urls[case.database], options.setting, case), sorted(cases))
        yield from filter(None, outcomes)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("dataset", choices=DATASETS)
    parser.add_argument("--model", required=True)
    parser.add_argument("--base-url", required=True)
    parser.add_argument("--setting", choices=SETTINGS, default="defaults")
    parser.add_argument("--sample", type=int, help="score this many questions, drawn with a fixed seed")
    parser.add_argument("--skip", type=int, default=0, help="pass over this many first, to tune on other questions")
    parser.add_argument("--max-tokens", type=int, default=200)
    parser.add_argument("--threads", type=int, default=1, help="ask this many questions at once")
    parser.add_argument("--log", default=os.devnull, help="write each question's outcome and replies to this file")
    options = parser.parse_args()
    client = OpenAIChat(options.model, options.base_url, temperature=0, max_tokens=options.max_tokens, timeout=1800)
    tally, calls, began = Counter[str](), 0, time.monotonic()
    with open(options.log, "w", encoding="utf-8") as log:
        for result in scores(client, options):
            tally[result["outcome"]] += 1
            calls += len(result["replies"])
            print(json.dumps(result), file=log, flush=True)
    print(
        f"{options.model}, {options.setting}, {tally.total()} questions of {options.dataset}: "
        f"{tally['right'] / tally.total():.1%} {dict(tally)}; {calls} model calls, {time.monotonic() - began:.0f} s"
    )


if __name__ == "__main__":
    main()
