"""How often table selection keeps every table of the reference query, with all of Spider in one database."""

import re

from perdure import SqlRetriever
from support.datasets import Spider


def tables_in(schema):
    return {name.lower() for name in re.findall(r'^CREATE TABLE "?(\w+)', schema, re.MULTILINE)}


def selection_recall(data, url, share=0.25):
    """The questions whose tables were all kept, all questions, and the number of tables."""
    spider = Spider(data)
    names = spider.load_all(url)
    schema = SqlRetriever(url, None).describe()
    retriever, kept = SqlRetriever(url, None, schema_budget=int(len(schema) * share)), 0
    for case in spider.cases:
        needed = {
            names[case.database][name.lower()] for name in re.findall(r"(?i)\b(?:from|join)\s+(\w+)", case.queries[0])
        }
        shown = retriever.describe(case.question)
        assert needed and len(shown) <= len(schema) * share
        kept += needed <= tables_in(shown)
    return kept, len(spider.cases), len(tables_in(schema))
