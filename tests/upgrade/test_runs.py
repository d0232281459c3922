"""Today's code opens what a release has stored, and finishes it without repeating a step or a question."""

from collections import Counter
from contextlib import ExitStack, contextmanager

import pytest

from perdure import RunConflict, SqlStore, StoreError, Usage, Worker
from perdure.testing import Clock
from upgrade.interpreters import output_of
from upgrade.scenarios import SCENARIOS
from upgrade.views import listing_view, question_view, run_view, value_view, without_additions

# One process of xdist takes all the tests of a database, so that the release writes it once.
DATABASES = [pytest.param(kind, marks=pytest.mark.xdist_group(kind)) for kind in ("sqlite", "postgres", "mariadb")]
KEY = bytes(range(32)).hex()


class Written:
    """A database in which a release has written every scenario. `seen` is what the release saw there."""

    def __init__(self, release, url, folder, keys):
        self.url, self.folder = url, folder
        self.seen = output_of(release.python, "-m", "upgrade.write", url, folder, *keys)
        self.store = SqlStore(url, encryption_keys=keys or None)

    def scenario(self, name):
        return SCENARIOS[name](self.store, self.folder)


@contextmanager
def writing(request, kind, keys):
    folder = request.getfixturevalue("tmp_path_factory").mktemp("upgrade")
    release = request.getfixturevalue("release")
    with ExitStack() as stack:
        url = f"sqlite:///{folder}/runs.db"
        if kind != "sqlite":
            url = stack.enter_context(request.getfixturevalue(kind).database())
        written = Written(release, url, folder, keys)
        with written.store:
            yield written


@pytest.fixture(scope="module", params=DATABASES)
def plain(request, release):
    with writing(request, request.param, []) as written:
        yield written


@pytest.fixture(scope="module", params=DATABASES)
def encrypted(request, release):
    with writing(request, request.param, [KEY]) as written:
        yield written


def assert_reads_as_written(written, run_id):
    released = written.seen["runs"][run_id]
    assert without_additions(run_view(written.store.get(run_id)), released) == released


def asked(run):
    return [record.path for record in run.history if record.status == "asked"]


class Finishing:
    """Takes a scenario from where the release left it to its end."""

    def __init__(self, scenario):
        self.scenario, self.store = scenario, scenario.store
        self.effects = scenario.effects()
        self.answers = scenario.open_answers | scenario.later_answers
        assert self.run().status == scenario.status
        # A second click on a page from before the upgrade changes nothing.
        if self.run().status == "waiting":
            for id, answer in scenario.release_answers[-1].items():
                self.store.complete(scenario.id, id, answer, by="before")
        scenario.after_upgrade()
        self.asked = asked(self.run())
        self.open = {question.id: question_view(question) for question in self.run().pending}
        assert self.open.keys() == scenario.open_answers.keys()

    def run(self):
        return self.store.get(self.scenario.id)

    def answer(self):
        for question in self.run().pending:
            assert question.id in self.answers, f"{question} is asked again"
            assert question_view(question) == self.open.get(question.id, question_view(question))
            question.complete(self.answers.pop(question.id), by="after")

    def assert_finished(self):
        scenario, run = self.scenario, self.run()
        assert (run.status, self.answers) == (scenario.final_status, {}), (scenario.id, run.error)
        assert value_view(run.output) == value_view(scenario.output)
        later = asked(run)[len(self.asked) :]
        assert len(later) == len(scenario.later_answers) + scenario.kept_answers, (scenario.id, later)

        effects = scenario.effects()[len(self.effects) :]
        assert Counter(effect for effect, _ in effects) == Counter(scenario.left), scenario.id
        if interrupted := scenario.killed_at or scenario.fails_at:
            keys = {key for effect, key in self.effects + effects if effect == interrupted}
            assert len(keys) == 1, f"the idempotency key of {interrupted} has changed"
        scenario.check()


def finish_with_run(written, name):
    assert_reads_as_written(written, name)
    scenario = written.scenario(name)
    finishing = Finishing(scenario)
    assert scenario.workflow.check() == []
    if scenario.status == "failed":
        scenario.workflow.resume(name)
    with Clock() as clock:
        # `run` gets the id and the inputs that the release got.
        while (run := scenario.run()).status == "waiting":
            assert run.pending or run.wake_at, "nothing can wake the run"
            if not run.pending:
                clock.advance_to(run.wake_at)
            finishing.answer()
    finishing.assert_finished()


@pytest.mark.parametrize("name", SCENARIOS)
def test_a_run_opens_whole_and_goes_on(plain, name):
    finish_with_run(plain, name)


@pytest.mark.parametrize("name", SCENARIOS)
def test_an_encrypted_run_opens_whole_and_goes_on(encrypted, name):
    finish_with_run(encrypted, name)


def test_encrypted_runs_need_their_key(encrypted):
    with SqlStore(encrypted.url) as store, pytest.raises(StoreError, match="encrypt"):
        store.get("Completed")


def test_other_inputs_are_still_a_conflict(plain):
    scenario = plain.scenario("ValuesCompleted")
    with pytest.raises(RunConflict):
        scenario.workflow.run(scenario.inputs | {"usage": Usage(10, 21)}, run_id=scenario.id)


@pytest.mark.parametrize("kind", DATABASES)
def test_runs_are_listed_taken_up_by_a_worker_and_pruned(request, release, kind):
    with writing(request, kind, []) as written, Clock() as clock:
        store = written.store
        assert listing_view(store) == written.seen["listing"]
        for run_id in written.seen["runs"].keys() - SCENARIOS.keys():
            assert_reads_as_written(written, run_id)

        # Workers leave failed runs alone.
        scenarios = [written.scenario(name) for name, each in SCENARIOS.items() if each.status != "failed"]
        finishings = {scenario.id: Finishing(scenario) for scenario in scenarios}
        worker = Worker(store, [scenario.workflow for scenario in scenarios])
        while True:
            taken = worker.run_until_idle()
            asking = {question.run_id for question in store.pending()}
            if not (taken or asking):
                break
            for run_id in asking:
                finishings[run_id].answer()
            # Past the sleeps and the killed owners' leases, and short of the gate's deadline.
            clock.advance(2 * 86400)
        assert worker.changed == {}
        for finishing in finishings.values():
            finishing.assert_finished()

        clock.advance(1)
        count = len(store.runs())
        assert (store.prune(0), store.runs()) == (count, [])
