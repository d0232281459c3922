import asyncio
import contextvars
import json
import sqlite3
import subprocess
import sys
import threading
from contextlib import suppress
from dataclasses import dataclass

import httpx
import pydantic
import pytest

from perdure import RecordedError, Retry, RunFailed, Workflow, agent, for_each
from perdure.testing import check_recovery
from support.stores import DictStore


class Declined(Exception):
    made = 0

    def __init__(self, code, *, shop):
        Declined.made += 1
        super().__init__(f"{shop} declined with {code}")
        self.code, self.lock = code, threading.Lock()


@dataclass(slots=True)
class OutOfStock(Exception):
    sku: str


class NeedsItsClient(Exception):
    def __init__(self):
        self.client, self.code = threading.Lock(), 7

    def __str__(self):
        return f"locked: {self.client.locked()}"


class Order(pydantic.BaseModel):
    count: int
    size: int
    note: str

    @pydantic.field_validator("note")
    def has_words(cls, note):
        raise ValueError("say something")


def throw(error):
    raise error


def caught_on_each_entry(store, function):
    """What an agent catches from `ctx.once` before its question, and after it."""
    caught = []

    def step(ctx):
        try:
            ctx.once("try", function)
        except Exception as error:
            caught.append(error)
        ctx.ask("ok", "?")

    workflow = Workflow("w", step, store=store)
    workflow.run(run_id="r").pending[0].complete(True)
    workflow.resume("r")
    assert caught[0] is not caught[1]
    return caught


FAILURES = {
    "key": (lambda: {}["order"], ["args"]),
    "file": (lambda: open("/no/such/file"), ["errno", "filename", "filename2", "strerror"]),  # noqa: SIM115
    "unicode": (lambda: b"\xff".decode(), ["reason", "start", "object"]),
    "json": (lambda: json.loads("{"), ["pos", "lineno"]),
    "sqlite": (lambda: sqlite3.connect(":memory:").execute("nonsense"), ["args"]),
    "process": (lambda: subprocess.run([sys.executable, "-c", "exit(3)"], check=True), ["returncode", "cmd"]),
    "slots": (lambda: throw(OutOfStock("tea")), ["sku"]),
    "http": (lambda: httpx.Response(404, request=httpx.Request("GET", "http://127.0.0.1")).raise_for_status(), []),
    "validation": (lambda: Order(count="many", note=""), ["title"]),
    "unstorable argument": (lambda: throw(RuntimeError(threading.Lock())), []),
    "unstorable result": (threading.Lock, ["args"]),
}


@pytest.mark.parametrize("kind", FAILURES)
def test_a_failure_is_raised_again_as_itself(store, kind):
    function, attributes = FAILURES[kind]
    first, again = caught_on_each_entry(store, function)
    assert (type(again), str(again)) == (type(first), str(first))
    assert [getattr(again, name) for name in attributes] == [getattr(first, name) for name in attributes]


def test_a_failure_is_rebuilt_without_its_code(any_store):
    made = Declined.made
    _, again = caught_on_each_entry(any_store, lambda: throw(Declined(402, shop="Acme")))
    assert (type(again), again.code, Declined.made) == (Declined, 402, made + 1)
    with pytest.raises(AttributeError, match="recorded this failure without 'acquire'"):
        again.lock.acquire()


@pytest.mark.skipif(sys.version_info < (3, 11), reason="exception groups came with Python 3.11")
def test_a_group_keeps_its_members(store):
    group = sys.modules["builtins"].ExceptionGroup("two", [KeyError("a"), OutOfStock("tea")])
    _, again = caught_on_each_entry(store, lambda: throw(group))
    assert [type(member) for member in again.exceptions] == [KeyError, OutOfStock]


def test_a_failure_that_cannot_be_rebuilt_is_a_recorded_error_that_the_same_handler_catches(store):
    first, again = caught_on_each_entry(store, lambda: throw(NeedsItsClient()))
    assert isinstance(again, RecordedError) and isinstance(again, NeedsItsClient) and again.code == 7
    assert (again.info.type, again.info.message, str(again)) == ("NeedsItsClient", str(first), str(first))


def test_an_http_error_keeps_its_status_and_its_cause_but_no_header():
    def fetch():
        request = httpx.Request("GET", "http://127.0.0.1", headers={"Authorization": "not-for-storage"})
        try:
            httpx.Response(404, request=request).raise_for_status()
        except httpx.HTTPStatusError as error:
            raise LookupError("no order") from error

    _, again = caught_on_each_entry(store := DictStore(), fetch)
    assert again.__cause__.response.status_code == 404
    assert b"not-for-storage" not in b"".join(store.journals["r"])


def test_what_an_error_keeps_out_of_its_message_is_not_stored():
    class Login(pydantic.BaseModel, hide_input_in_errors=True):
        pin: int

    refused = PermissionError("refused")
    refused.headers = {"Authorization": "not-for-storage"}
    for function in (lambda: throw(refused), lambda: Login(pin="-".join(["not", "for", "storage"]))):
        first, again = caught_on_each_entry(store := DictStore(), function)
        assert str(again) == str(first) and b"not-for-storage" not in b"".join(store.journals["r"])


def test_a_class_that_is_not_loaded_is_not_imported(tmp_path):
    script = """if True:
        import sys
        from perdure import SqlStore, Workflow
        def fail():
            import netrc
            raise netrc.NetrcParseError("bad")
        def step(ctx):
            try:
                ctx.once("try", fail)
            except Exception as error:
                print(type(error).__name__, "netrc" in sys.modules)
            ctx.ask("ok", "?")
        for question in Workflow("w", step, store=SqlStore("runs.db")).run(run_id="r").pending:
            question.complete(True)
    """
    said = [subprocess.check_output([sys.executable, "-c", script], cwd=tmp_path, text=True) for _ in range(2)]
    assert said == ["NetrcParseError True\n", "RecordedError False\n"]


def test_a_scripts_failure_is_caught_by_a_worker_that_imports_it(tmp_path):
    (tmp_path / "shop.py").write_text(
        """if True:
        from perdure import SqlStore, Workflow
        class Declined(Exception): ...
        def fail(lazily):
            if lazily:
                import urllib.error
                raise urllib.error.URLError("down")
            raise Declined()
        def step(ctx):
            caught = []
            for name in ("", "lazily"):
                try:
                    ctx.once(f"try {name}", fail, name)
                except Declined:
                    caught.append("declined")
                except OSError:
                    caught.append("down")
            return caught, ctx.ask("ok", "?")
        flow = Workflow("w", step, store=SqlStore("runs.db"))
        if __name__ == "__main__":
            flow.run(run_id="r").pending[0].complete(True)
        """
    )
    subprocess.run([sys.executable, "shop.py"], cwd=tmp_path, check=True)
    resume = "import shop; print(shop.flow.resume('r').output)"
    said = subprocess.check_output([sys.executable, "-c", resume], cwd=tmp_path, text=True)
    assert said == "(['declined', 'down'], True)\n"


def test_a_class_that_each_entry_defines_anew_is_caught(store):
    def step(ctx):
        class Missing(Exception):
            pass

        try:
            ctx.once("try", throw, Missing())
        except Missing:
            return ctx.ask("ok", "?")

    workflow = Workflow("w", step, store=store)
    workflow.run(run_id="r").pending[0].complete("yes")
    assert workflow.resume("r").output == "yes"


def test_each_try_is_replayed_in_order(any_store, call):
    outcomes, seen = iter([KeyError("a"), OSError("b"), "found"]), []

    async def look_up():
        outcome = next(outcomes)
        return throw(outcome) if isinstance(outcome, Exception) else outcome

    async def step(ctx):
        for _ in range(3):
            try:
                seen.append(await ctx.aonce("order", look_up))
            except Exception as error:
                seen.append(type(error))
        ctx.ask("ok", "?")

    workflow = Workflow("w", step, store=any_store)
    call(workflow.run, run_id="r").pending[0].complete(True)
    call(workflow.resume, "r")
    assert seen == [KeyError, OSError, "found"] * 2


def test_a_new_attempt_starts_afresh_and_checkpoints_are_listed(store):
    outcomes = iter([0, 0, 4])

    def step(ctx):
        return ctx.once("base", int, "8") / ctx.once("divide by it", lambda: 4 // next(outcomes))

    workflow = Workflow("w", for_each("xs", agent(step, retry=Retry(2, backoff=0))), store=store)
    with pytest.raises(RunFailed):
        workflow.run({"xs": [1]}, run_id="r")
    run = workflow.resume("r")
    assert run.output == [8]
    assert [(c.path, c.name, c.status, c.attempt, c.result, c.error and c.error.type) for c in run.checkpoints] == [
        ("step[0]", "base", "completed", 1, 8, None),
        ("step[0]", "divide by it", "failed", 1, None, "ZeroDivisionError"),
        ("step[0]", "divide by it", "failed", 2, None, "ZeroDivisionError"),
        ("step[0]", "divide by it", "completed", 1, 1, None),
    ]
    assert [record.status for record in run.history] == ["failed", "failed", "completed", "completed"]


def test_a_step_that_has_only_failed_can_be_removed(store):
    with suppress(RunFailed):
        Workflow("w", agent(lambda ctx: ctx.once("x", throw, OSError()), name="old"), store=store).run(run_id="r")
    assert Workflow("w", agent(lambda: "mended", name="new"), store=store).resume("r").output == "mended"


def test_an_effect_under_way_is_recorded_before_a_retry(store, call):
    effects = []

    async def effect():
        effects.append(1)
        for _ in range(200):
            await asyncio.sleep(0)

    async def step(ctx):
        async def flaky():
            return 1 / (ctx.attempt - 1)

        return await asyncio.gather(ctx.aonce("effect", effect), flaky())

    run = call(Workflow("w", agent(step, retry=Retry(backoff=0)), store=store).run)
    assert (run.output, effects) == ([None, 1], [1])


def test_an_effect_shares_its_callers_task_and_context(store, call):
    variable = contextvars.ContextVar("variable")

    async def step(ctx):
        async def effect():
            variable.set("set")
            return id(asyncio.current_task())

        async def look(name):
            return await ctx.aonce(name, effect) == id(asyncio.current_task()), variable.get(None)

        in_gather, in_other_task = await asyncio.gather(look("a")), asyncio.create_task(look("b"))
        await asyncio.wait([in_other_task])
        return in_gather[0], in_other_task.result()[1], await look("c")

    assert call(Workflow("w", step, store=store).run).output == ((True, "set"), "set", (True, "set"))


def test_a_race_has_the_same_winner_on_each_entry(store, call):
    async def step(ctx):
        go = asyncio.Event()
        slow = asyncio.create_task(ctx.aonce("slow", go.wait))
        fast = asyncio.create_task(ctx.aonce("fast", str, "fast"))
        done, _ = await asyncio.wait([slow, fast], return_when=asyncio.FIRST_COMPLETED)
        go.set()
        await slow
        return [task.result() for task in done], ctx.ask("ok", "?")

    workflow = Workflow("w", step, store=store)
    call(workflow.run, run_id="r").pending[0].complete(True)
    assert call(workflow.resume, "r").output == (["fast"], True)


def test_the_agent_can_still_cancel_an_effect(store):
    ended = []

    async def forever():
        try:
            await asyncio.Event().wait()
        finally:
            ended.append(1)

    async def step(ctx):
        with suppress(asyncio.TimeoutError):
            await asyncio.wait_for(ctx.aonce("effect", forever), 0.01)
        return list(ended)

    run = Workflow("w", step, store=store).run()
    assert (run.output, run.checkpoints) == ([1], [])


def test_a_function_that_swallows_a_pause_is_not_recorded(store):
    def step(ctx):
        def careless():
            with suppress(BaseException):
                return ctx.ask("ok", "?")

        return ctx.once("answer", careless)

    workflow = Workflow("w", step, store=store)
    workflow.run(run_id="r").pending[0].complete("yes")
    assert workflow.resume("r").output == "yes"


def test_a_caught_failure_recovers_from_a_crash_anywhere():
    def step(ctx):
        try:
            ctx.once("order", throw, LookupError("none"))
        except LookupError as error:
            return ctx.ask("ok", f"Go on with {error}?")

    check_recovery(lambda: Workflow("w", step), answers={"ok": True})


def test_a_call_that_its_caller_has_cancelled_can_be_tried_again(store):
    async def work(ctx):
        began = asyncio.Event()

        async def hang():
            began.set()
            await asyncio.Event().wait()

        first = asyncio.create_task(ctx.aonce("fetch", hang))
        await began.wait()
        first.cancel()
        await asyncio.wait([first])
        return await ctx.aonce("fetch", lambda: "second try")

    assert Workflow("w", work, store=store).run().output == "second try"
