from datetime import datetime, timedelta, timezone
from zoneinfo import ZoneInfo

import pytest

from fleet import service
from perdure import InvalidArgument, Limit, MemoryStore, Schedule, SqlStore, Worker, Workflow
from perdure.testing import Clock
from support.processes import Child, eventually

BERLIN, DAY = ZoneInfo("Europe/Berlin"), timedelta(days=1)
YEAR = datetime.now().year + 1


def nightly(store, **options):
    return Workflow("nightly", lambda ctx, region=None: (ctx.labels["scheduled_for"], region), store=store, **options)


def times(store):
    return [datetime.fromisoformat(run.labels["scheduled_for"]) for run in store.runs()]


def last_sunday(month):
    last = datetime(YEAR, month, 31, tzinfo=timezone.utc)
    return last - DAY * ((last.weekday() + 1) % 7)


@pytest.mark.parametrize(
    ("month", "expected"),
    [(3, ["02:30+0100", "03:00+0200", "02:30+0200"]), (10, ["02:30+0200", "02:30+0200", "02:30+0100"])],
)
@pytest.mark.parametrize("catch_up", [False, True])
def test_each_night_has_one_run_when_the_clocks_change_and_workers_come_and_go(any_store, month, expected, catch_up):
    schedule = Schedule(nightly(any_store), "30 2 * * *", tz="Europe/Berlin", catch_up=catch_up)
    with Clock() as clock:
        clock.advance_to(last_sunday(month) - DAY - timedelta(minutes=7))
        workers = [Worker(any_store, schedules=schedule)]
        for _ in range(3 * 24 - 2):
            clock.advance(timedelta(hours=1))
            workers = [workers[-1], Worker(any_store, schedules=[schedule])]
            for worker in workers:
                worker.run_until_idle()
    assert [f"{time.astimezone(BERLIN):%H:%M%z}" for time in times(any_store)] == expected
    assert {run.status for run in any_store.runs()} == {"completed"}


@pytest.mark.parametrize(("catch_up", "count"), [(False, 0), (True, 3)])
def test_times_that_passed_without_a_worker_are_started_only_to_catch_up(any_store, catch_up, count):
    schedule = Schedule(nightly(any_store), "@daily", inputs={"region": "eu"}, catch_up=catch_up, name="report")
    with Clock() as clock:
        clock.advance_to(datetime(YEAR, 6, 1, 12, tzinfo=timezone.utc))
        assert Worker(any_store, schedules=schedule).run_until_idle() == 0
        clock.advance(3 * DAY)
        Worker(any_store, schedules=schedule).run_until_idle()
        days = [f"{YEAR}-06-0{day}T00:00:00" for day in (2, 3, 4)][:count]
        assert [(run.id, run.output) for run in any_store.runs()] == [
            (f"report@{day}Z", (f"{day}+00:00", "eu")) for day in days
        ]
        assert any_store.stats().by_status.total() == any_store.prune(0) == count
        assert Worker(any_store, schedules=schedule).run_until_idle() == 0


def test_a_worker_that_was_held_up_starts_only_the_latest_time(store):
    with Clock() as clock:
        clock.advance_to(datetime(YEAR, 6, 1, 12, tzinfo=timezone.utc))
        worker = Worker(store, schedules=Schedule(nightly(store), "0 0 * * *"))
        clock.advance(3 * DAY)
        worker.run_until_idle()
    assert times(store) == [datetime(YEAR, 6, 4, tzinfo=timezone.utc)]


def test_two_processes_start_each_time_once_across_a_kill_of_both(store_url):
    with SqlStore(store_url) as store:
        for wanted in (1, 4):
            with Child(service.ticking_worker, store_url), Child(service.ticking_worker, store_url):
                eventually(lambda wanted=wanted: len(store.runs("completed")) >= wanted)
        started = sorted(times(store))
    assert started == [started[0] + timedelta(seconds=number) for number in range(len(started))]


def test_two_schedules_of_one_workflow_are_apart_and_spelling_makes_no_new_one(store):
    workflow = nightly(store)
    names = [Schedule(workflow, "0 2 * * MON", tz=BERLIN, inputs={"region": region}).name for region in ("eu", "us")]
    assert names[0] != names[1]
    assert Schedule(workflow, " 0  2 * * mon\n", tz=" europe/berlin", inputs={"region": "eu"}).name == names[0]


def test_the_next_time_can_be_asked_for():
    schedule = Schedule(nightly(None), "0 9 * * MON-FRI", tz=BERLIN)
    assert schedule.next_time(datetime(2027, 1, 1, 9, tzinfo=BERLIN)) == datetime(2027, 1, 4, 9, tzinfo=BERLIN)
    assert Schedule(nightly(None), "@hourly", tz=timezone.utc).next_time() > datetime.now(timezone.utc)


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda it: Schedule(it, "every night"), "not a usable cron line"),
        (lambda it: Schedule(it, "* * * *"), "not a usable cron line"),
        (lambda it: Schedule(it, "61 * * * *"), "not a usable cron line"),
        (lambda it: Schedule(it, "*/0 * * * *"), "not a usable cron line"),
        (lambda it: Schedule(it, "*/90 * * * *"), "may be 60 at most"),
        (lambda it: Schedule(it, "0 */36 * * *"), "may be 24 at most"),
        (lambda it: Schedule(it, "0 0 */45 * *"), "may be 31 at most"),
        (lambda it: Schedule(it, "0 0 1 */18 *"), "may be 12 at most"),
        (lambda it: Schedule(it, "0 0 * * */14"), "may be 7 at most"),
        (lambda it: Schedule(it, "0 0 30 2 *"), "never comes"),
        (lambda it: Schedule(it, "@daily", tz="Europe/Berlim"), "not a time zone"),
        (lambda it: Schedule(it, "@daily", tz="+02:00"), "not a time zone"),
        (lambda it: Schedule(it, "@daily", inputs=lambda: {}), "scheduled_for"),
        (lambda it: Schedule("nightly", "@daily"), "must be a Workflow"),
        (lambda it: Schedule(nightly(None, limits=Limit(1, per="tenant")), "@daily"), "no such label"),
        (lambda it: Worker(MemoryStore(), schedules=["@daily"]), "takes a Schedule"),
        (lambda it: Worker(MemoryStore(), schedules=[Schedule(it, "@daily"), Schedule(it, "@daily")]), "its own name="),
    ],
)
def test_bad_input_is_named(make, message):
    with pytest.raises(InvalidArgument, match=message):
        make(nightly(None))
