"""A page of 50 from `runs()` and `pending()`, over runs that hold 5 MB each against runs that hold 200 bytes.

Half of a run's bytes are its input, and half are the result of the step before its gate. Each page is the first that a
fresh, connected process reads, and the time includes reading what a list would show. The memory is that process's peak.
"""

import random
from collections.abc import Iterator

from contenders import SMALL
from perdure import SqlStore, Workflow, agent, human
from probes import apart, interleaved, medians, peak_memory, timed

from . import MB, MEGABYTES, MILLISECONDS, Row, Setup, connected, within

PAGE, SAMPLES = 50, 7
IDS = [f"run-{number:02}" for number in range(PAGE)]


def fill(url: str, size: int) -> str:
    draft = agent(lambda: random.randbytes(size // 2), name="draft", output_key="draft")
    with SqlStore(url) as store:
        workflow = Workflow("pages", draft, human("ok", prompt="Go on?"), store=store)
        for run_id in IDS:
            workflow.run({"source": random.randbytes(size // 2)}, run_id=run_id, labels={"team": "billing"})
    return url


def runs(store: SqlStore) -> None:
    page = [(run.id, run.workflow, run.status, run.labels, bool(run.updated_at)) for run in store.runs(limit=PAGE)]
    assert page == [(run_id, "pages", "waiting", {"team": "billing"}, True) for run_id in IDS]


def pending(store: SqlStore) -> None:
    page = [(question.run_id, question.id, question.prompt) for question in store.pending(limit=PAGE)]
    assert page == [(run_id, "ok", "Go on?") for run_id in IDS]


def first_page(url: str, name: str) -> tuple[float, float]:
    with connected(url) as store:
        return timed({"runs": runs, "pending": pending}[name], store) * 1e3, peak_memory() / MB


def measure(setup: Setup) -> Iterator[Row]:
    size = setup.size(5 * MB)
    urls = [fill(setup.new_database(), each) for each in (size, SMALL)]
    for name in ("runs", "pending"):
        samples = interleaved(lambda url, _, name=name: apart(first_page, url, name), urls, range(SAMPLES))
        times, peaks = zip(*map(medians, samples), strict=True)
        title = f"page of `{name}()` over runs of {size / MB:g} MB, against small ones"
        yield Row(f"A {title}", *times, MILLISECONDS, within(2))
        yield Row(f"Peak memory for a {title}", *peaks, MEGABYTES, within(2))
