"""The FastAPI example, over HTTP, under real gunicorn with two worker processes on PostgreSQL."""

import json
import os
import runpy
import signal
import socket
import sys
import threading
from collections import Counter
from contextlib import ExitStack, contextmanager
from itertools import cycle, pairwise
from pathlib import Path
from types import SimpleNamespace

import httpx
import pytest

from perdure import SqlStore, Workflow
from support.chat_server import ChatServer, Say, hang_up, hold
from support.databases import execute
from support.processes import PATIENCE, Child, eventually, say
from support.proxy import Proxy

EXAMPLES = str(Path(__file__).parent.parent / "examples")
DRAFT = "We are looking into it."


@pytest.fixture
def url(new_database, monkeypatch):
    url = new_database("postgres")
    monkeypatch.setenv("DATABASE_URL", url)
    return url


@pytest.fixture(autouse=True)
def model(monkeypatch):
    with ChatServer(otherwise=DRAFT) as model:
        monkeypatch.setenv("MODEL", "mock")
        monkeypatch.setenv("OPENAI_BASE_URL", model.url)
        monkeypatch.setenv("OPENAI_API_KEY", "unused")
        yield model


def gunicorn():
    listener = socket.create_server(("127.0.0.1", 0))
    say(listener.getsockname()[1])
    sys.argv[1:] = ["ticket_service:app", "--preload", "--workers=2", "--worker-class=uvicorn_worker.UvicornWorker"]
    sys.argv += [f"--pythonpath={EXAMPLES}", f"--bind=fd://{listener.detach()}", "--no-control-socket"]
    sys.argv += [f"--keep-alive={2 * PATIENCE}"]
    runpy.run_module("gunicorn", run_name="__main__")


@contextmanager
def service():
    """Gives a client for any process, and by each process's id a client whose connection stays with that process."""
    with Child(gunicorn) as server:
        with ExitStack() as stack:
            address, processes = f"http://127.0.0.1:{server.read()}", {}

            def client():
                transport = httpx.HTTPTransport(verify=False, limits=httpx.Limits(keepalive_expiry=None))
                return httpx.Client(base_url=address, transport=transport, trust_env=False, timeout=PATIENCE)

            def has_met_both():
                http = client()
                if processes.setdefault(http.get("/health").json()["pid"], http) is http:
                    stack.callback(http.close)
                else:
                    http.close()
                return len(processes) == 2

            eventually(lambda: server.stderr.count("Application startup complete") == 2)
            eventually(has_met_both)
            yield SimpleNamespace(http=stack.enter_context(client()), processes=processes, server=server)
        server.signal(signal.SIGTERM)
        assert server.wait() == 0, server.stderr
        assert server.stderr.count("Application shutdown complete") == 2, server.stderr


def open_ticket(http, text, tenant="acme", **fields):
    """Returns the ticket's path."""
    response = http.post(f"/{tenant}/tickets", json={"text": text, **fields}).raise_for_status()
    return f"/{tenant}/tickets/{response.json()['ticket']}"


def answer(http, ticket, value, question="approved"):
    return http.put(f"{ticket}/answers/{question}", json={"value": value}).status_code


def write_back(http, ticket, text):
    return http.post(f"{ticket}/messages", json={"text": text}).status_code


def await_state(http, ticket, status, approved=None, outcome=None, message=None):
    state = {"status": status, "approved": approved, "outcome": outcome, "message": message}
    eventually(lambda: http.get(ticket).json() == state)


def metrics(http):
    lines = http.get("/metrics").raise_for_status().text.splitlines()
    return {name: float(value) for name, value in (line.rsplit(" ", 1) for line in lines if line[0] != "#")}


def test_tickets_wait_across_a_restart_and_only_the_approved_one_gets_a_reply(url):
    with service() as app:
        first, second = open_ticket(app.http, "Late"), open_ticket(app.http, "Broken")
        eventually(lambda: len(app.http.get("/acme/questions").json()) == 2)
    with service() as app:
        http = app.http
        question = {"ticket": "T-1", "id": "approved", "prompt": f"Send this?\n{DRAFT}", "schema": {"type": "boolean"}}
        assert http.get("/acme/questions").json()[0] == question
        await_state(http, first, "waiting")
        assert http.get("/acme/tickets/T-0").status_code == 404
        assert answer(http, "/acme/tickets/T-0", True) == answer(http, first, True, "other") == 404
        assert answer(http, first, "perhaps") == 422

        # Another tenant can neither see the ticket nor act on it.
        foreign = first.replace("acme", "globex")
        assert http.get("/globex/questions").json() == []
        assert http.get(foreign).status_code == http.get(f"{foreign}/events").status_code == 404
        assert answer(http, foreign, True) == write_back(http, foreign, "Hello") == 404

        assert answer(http, first, True) == answer(http, first, True) == answer(http, second, False) == 204
        assert answer(http, first, False) == 409
        await_state(http, second, "completed", approved=False)
        await_state(http, first, "waiting", approved=True)
        assert write_back(http, first, "Thanks") == 204
        await_state(http, first, "completed", approved=True, outcome="replied", message="Thanks")
        assert http.get("/acme/questions").json() == []
    assert execute(url, "select * from replies") == [(1, DRAFT)]


def test_the_timer_wins_when_the_customer_is_silent(url, monkeypatch):
    monkeypatch.setenv("REPLY_SECONDS", "0.1")
    with service() as app:
        ticket = open_ticket(app.http, "Late")
        await_state(app.http, ticket, "waiting")
        assert answer(app.http, ticket, True) == 204
        await_state(app.http, ticket, "completed", approved=True, outcome="timed_out")
        assert write_back(app.http, ticket, "Thanks") == 409
    assert execute(url, "select * from replies") == [(1, DRAFT)]


def test_a_late_answer_is_gone(url, monkeypatch):
    monkeypatch.setenv("REVIEW_SECONDS", "0.1")
    with service() as app:
        ticket = open_ticket(app.http, "Late")
        await_state(app.http, ticket, "completed", approved=False)
        assert answer(app.http, ticket, True) == 410
    assert execute(url, "select * from replies") == []


def test_a_ticket_that_does_not_commit_leaves_no_run(url):
    with service() as app:
        open_ticket(app.http, "Late")
        assert app.http.post("/acme/tickets", json={"text": "\0"}).status_code == 422
        assert app.http.post("/%00/tickets", json={"text": "Late"}).status_code == 422
        # Checked only at the commit, after the run has been started.
        execute(url, "alter table tickets add unique (text) deferrable initially deferred")
        assert app.http.post("/acme/tickets", json={"text": "Late"}).status_code == 500
    assert execute(url, "select id from tickets") == [(1,)]
    assert execute(url, "select id from perdure_runs where workflow = 'support'") == [("T-1",)]


class HeldReplies:
    """Holds the model's reply to each ticket until it is released, and notes how many were ever held at once."""

    def __init__(self, texts):
        self.gates = {text: threading.Event() for text in texts}
        self.asked, self.most = [], 0
        self._lock = threading.Lock()

    def __call__(self, handler):
        text = handler.body["messages"][-1]["content"]
        if text not in self.gates:
            return DRAFT
        with self._lock:
            self.asked.append(text)
            self.most = max(self.most, sum(not self.gates[each].is_set() for each in self.asked))
        self.gates[text].wait(PATIENCE)
        return DRAFT


def test_a_full_tenant_holds_up_no_other_and_its_premium_ticket_overtakes(url, model):
    texts = ["one", "two", "three", "four", "five", "premium"]
    model.otherwise = held = HeldReplies(texts)
    with service() as app:
        for text, http in zip(texts, cycle(app.processes.values())):
            open_ticket(http, text, premium=text == "premium")
            if text in ("one", "two"):
                eventually(lambda text=text: text in held.asked)
        for http in app.processes.values():
            await_state(http, open_ticket(http, "Late", "globex"), "waiting")
        assert held.asked == ["one", "two"]
        found = metrics(app.http)
        assert found['perdure_runs{workflow="support",status="running"}'] == 2
        assert found['perdure_runs{workflow="support",status="queued"}'] == 4
        assert found["perdure_open_questions"] == 2
        assert found["perdure_oldest_due_seconds"] > 0

        # Each reply frees one place, for one more ticket.
        for number in range(len(texts)):
            eventually(lambda number=number: len(held.asked) >= min(number + 2, len(texts)))
            held.gates[held.asked[number]].set()
        eventually(lambda: len(app.http.get("/acme/questions").json()) == len(texts))
    assert held.asked == ["one", "two", "premium", "three", "four", "five"]
    assert held.most == 2


def test_each_night_reports_on_each_tenant_once(url, monkeypatch):
    monkeypatch.setenv("NIGHTLY_CRON", "* * * * * *")
    tickets = {f"tenant-{number}": number for number in range(1, 13)}
    with service(), SqlStore(url) as store:
        # One statement adds them all, so a night sees every tenant or none.
        rows = ", ".join(f"('{tenant}', 'Late')" for tenant in Counter(tickets).elements())
        execute(url, f"insert into tickets (tenant, text) values {rows}")

        def two_nights():
            nights = [run for run in store.runs("completed", workflow="nightly") if run.scope["tenants"]]
            return nights if len(nights) >= 2 else None

        for night in eventually(two_nights):
            time = night.labels["scheduled_for"]
            runs = store.runs(labels={"scheduled_for": time})
            assert Counter(run.workflow for run in runs) == {"nightly": 1, "report": len(tickets)}
            reports = execute(url, f"select tenant, tickets from reports where night = '{time}'")
            assert sorted(reports) == sorted(tickets.items())


def server_sent(response):
    """Yields the id, name and data of each event."""
    assert response.headers["content-type"].startswith("text/event-stream")
    fields = {}
    for line in response.iter_lines():
        if line:
            name, fields[name] = line.split(": ", 1)
        else:
            yield SimpleNamespace(id=fields.pop("id"), name=fields.pop("event"), data=json.loads(fields.pop("data")))


def follow(http, ticket, after=""):
    with http.stream("GET", f"{ticket}/events", headers={"Last-Event-ID": after}) as response:
        return list(server_sent(response))


def text_of(events):
    return "".join(event.data for event in events if event.name == "token")


def test_a_stream_survives_the_kill_of_the_process_that_writes_and_serves_it(url, model):
    abandoned, draft = "This draft is never finished", "Dear customer,\n\ndata: wir prüfen das."
    # The first reply is cut off by the kill, and the second by the model's server.
    model.script(Say(abandoned, pieces=99, then=hold), Say("Nor is this", pieces=99, then=hang_up), draft)
    with service() as app:
        ticket = open_ticket(app.http, "Late")
        assert model.holding.wait(PATIENCE)

        def sole_busy_process():
            # The other process is busy for a moment too, if it tries to claim the run.
            busy = [pid for pid, http in app.processes.items() if http.get("/health").json()["running"]]
            return len(busy) == 1 and busy[0]

        owner = eventually(sole_busy_process)
        doomed = app.processes.pop(owner)
        [survivor] = app.processes.values()

        with doomed.stream("GET", f"{ticket}/events") as response:
            events, seen = server_sent(response), []
            while text_of(seen) != abandoned:
                seen.append(next(events))
            assert os.getpgid(owner) == app.server.pid != owner
            os.kill(owner, signal.SIGKILL)
            with pytest.raises(httpx.TransportError):
                next(events)

        rest = follow(survivor, ticket, seen[-1].id)
        restarts = [number for number, event in enumerate(rest) if (event.name, event.data) == ("restarted", "write")]
        assert [text_of(rest[start:end]) for start, end in pairwise([0, *restarts, None])] == ["", "Nor is this", draft]
        assert (rest[-1].name, rest[-1].data) == ("run_ended", "waiting")

        # A client that was cut off after any other event gets exactly the rest too.
        whole = follow(survivor, ticket)
        assert whole == seen + rest
        assert len({event.id for event in whole}) == len(whole)
        for count, event in enumerate(whole[:-1], 1):
            assert follow(survivor, ticket, event.id) == whole[count:]
        assert survivor.get(f"{ticket}/events", headers={"Last-Event-ID": whole[-1].id}).status_code == 204
        assert survivor.get(f"{ticket}/events", headers={"Last-Event-ID": "nonsense"}).status_code == 422

        assert answer(survivor, ticket, True) == 204
        await_state(survivor, ticket, "waiting", approved=True)
        # The killed run has given its place back, so two more tickets are drafted at once.
        model.otherwise = held = HeldReplies(["one", "two"])
        for text in held.gates:
            open_ticket(survivor, text)
        eventually(lambda: len(held.asked) == 2)
        for gate in held.gates.values():
            gate.set()
        eventually(lambda: app.server.stderr.count("Application startup complete") == 3)
    assert held.most == 2
    assert execute(url, "select * from replies") == [(1, draft)]


@pytest.fixture
def proxy(url, monkeypatch):
    with Proxy(url) as proxy:
        monkeypatch.setenv("DATABASE_URL", proxy.url)
        yield proxy


def cut_off(link, data):
    raise ConnectionResetError


def test_health_follows_the_store_and_metrics_escape_their_labels(url, proxy):
    with service() as app, SqlStore(url) as store:
        Workflow('a "b" \\ c\nd', store=store).run()
        found = metrics(app.http)
        assert found[r'perdure_runs{workflow="a \"b\" \\ c\nd",status="completed"}'] == 1
        assert found["perdure_open_questions"] == 0

        def await_health(status):
            for http in app.processes.values():
                eventually(lambda http=http: http.get("/health").status_code == status)
            return {pid: http.get("/health").json() for pid, http in app.processes.items()}

        for pid, health in await_health(200).items():
            assert {"pid": pid, "is_running": True, "reaches_store": True, "error": None}.items() <= health.items()
        proxy.on_request = cut_off
        assert all(health["error"] and not health["reaches_store"] for health in await_health(503).values())
        proxy.on_request = lambda link, data: None
        await_health(200)
