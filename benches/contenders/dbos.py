"""On SQLite in WAL mode, and with its thread pool capped."""

from typing import Any

from dbos import DBOS, SetWorkflowID

from . import CHAIN_STEPS, FLEET_STEPS, LARGE, SMALL, Chain, Fleet, Growth, async_text, keeping_in_flight, text

step, async_step = DBOS.step()(text), DBOS.step()(async_text)


@DBOS.workflow()
def line(length: int, size: int) -> int:
    return len([step(size) for _ in range(length)])


@DBOS.workflow()
async def async_line() -> int:
    return len([await async_step() for _ in range(FLEET_STEPS)])


def _launch(url: str) -> None:
    DBOS(config={"name": "bench", "system_database_url": url, "log_level": "ERROR", "max_executor_threads": 32})
    DBOS.launch()


def chain(url: str) -> Chain:
    def run(run_id: str) -> Any:
        with SetWorkflowID(run_id):
            return line(CHAIN_STEPS, SMALL)

    _launch(url)
    return run


async def fleet(url: str) -> Fleet:
    async def run(run_id: str) -> Any:
        with SetWorkflowID(run_id):
            return await async_line()

    _launch(url)
    return keeping_in_flight(run)


def growth(url: str) -> Growth:
    _launch(url)
    return lambda count: line(count, LARGE)
