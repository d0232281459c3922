"""PostgreSQL's notifications, which spare other processes the wait for their next poll."""

import os
import queue
import threading
from contextlib import closing
from urllib.parse import urlsplit
from uuid import uuid4

import pytest

from perdure import SqlStore, Worker, Workflow, human, loop, parallel, wait_for
from support.databases import connect, execute
from support.processes import PATIENCE, eventually, in_child, say
from support.proxy import Proxy

SESSIONS = "select pid from pg_stat_activity where datname = current_database() and pid <> pg_backend_pid()"
LISTENERS = f"{SESSIONS} and application_name = 'perdure listener'"


@pytest.fixture
def url(new_database):
    return new_database("postgres")


def listener(url):
    """Returns the listener's process id, once it listens."""
    found = []
    eventually(lambda: found.extend(execute(url, f"{LISTENERS} and state = 'idle' and query ~ '^LISTEN'")) or found)
    return found[0][0]


def test_actions_notify_without_user_data_and_steps_do_not(url):
    def payloads():
        store.close()
        execute(url, "notify perdure_hints, 'end'")
        seen = []
        while not seen or seen[-1] != "end":
            seen += [each.payload for each in spy.notifies(timeout=PATIENCE, stop_after=1)]
        return seen[:-1]

    store = SqlStore(url)
    workflow = Workflow("secret", loop(lambda: 1, max_iterations=5), human("ok", prompt="?"), store=store)
    with closing(connect(url, autocommit=True)) as spy:
        spy.execute("listen perdure_hints")
        workflow.run(run_id="secret")
        assert payloads() == []
        store.complete("secret", "ok", "secret")
        assert payloads() == [""]
        workflow.start()
        assert payloads() == [""]
        Workflow("w", lambda ctx: store.send(ctx.run_id, "secret", 1), store=store).run(run_id="owned")
        assert [(each,) for each in payloads()] == execute(
            url, "select encode(nonce, 'hex') from perdure_runs where id = 'owned'"
        )


def test_a_hint_reaches_an_owner_whose_polls_go_unanswered(url):
    heard = threading.Event()
    branch = Workflow("branch", wait_for("word", output_key="word"), lambda: heard.set())
    # With this lease a silent poll is not given up for ten seconds.
    with Proxy(url) as proxy, SqlStore(url) as other:
        workflow = Workflow("w", parallel(branch, lambda: heard.wait(PATIENCE)), store=SqlStore(proxy.url, lease=3600))
        owner = threading.Thread(target=workflow.run, kwargs={"run_id": "r"})
        owner.start()
        listener(url)
        proxy.on_request = lambda link, data: setattr(link, "is_silent", b"SELECT v.column3" in data)
        assert proxy.swallowed.wait(PATIENCE)
        other.send("r", "word", 1)
        owner.join(PATIENCE)
        assert other.get("r").output is True


def test_a_worker_outlives_its_listener_and_gets_another(url):
    with SqlStore(url) as store, SqlStore(url) as other, Worker(store, Workflow("w", lambda: 1, store=store)):
        first = listener(url)
        execute(url, "notify perdure_hints, 'nonsense'", f"select pg_terminate_backend({first})")
        assert Workflow("w", lambda: 1, store=other).start().wait(PATIENCE).output == 1
        eventually(lambda: listener(url) != first)
    eventually(lambda: not execute(url, SESSIONS))


def test_closing_drops_a_silent_listener(url):
    with Proxy(url) as proxy:
        store, listening = SqlStore(proxy.url), queue.Queue()
        proxy.on_request = lambda link, data: b"LISTEN" in data and listening.put(link)
        with Worker(store, Workflow("w", lambda: 1, store=store)):
            listener(url)
            link = listening.get(timeout=PATIENCE)
            link.is_silent = True
        store.close()
        assert link.has_closed.wait(PATIENCE)


def test_nothing_listens_behind_a_pooler(url, pgbouncer):
    with Proxy(pgbouncer.before(url)) as proxy, SqlStore(proxy.url) as store, SqlStore(proxy.url) as other:
        requests = []
        proxy.on_request = lambda link, data: requests.append((link, data))
        with Worker(store, Workflow("w", lambda: 1, store=store)):
            eventually(lambda: any(b"pg_settings" in data and link.has_closed.is_set() for link, data in requests))
            assert Workflow("w", lambda: 1, store=other).start().wait(PATIENCE).output == 1
    assert not any(b'LISTEN "' in data for _, data in requests)


def test_the_listener_gives_way_when_connections_are_short(url, postgres):
    name = f"app_{uuid4().hex[:8]}"
    execute(url, f"create user {name} password 'p'", f"grant create on schema public to {name}")
    store = SqlStore(f"postgresql://{name}:p@127.0.0.1:{postgres.port}{urlsplit(url).path}")
    workflow = Workflow("w", lambda: 1, store=store)
    with store, Worker(store, workflow):
        kept = listener(url)
        others = f"select pg_terminate_backend(pid) from ({SESSIONS} and pid <> {kept}) as others"
        execute(url, f"alter user {name} connection limit 1", others)
        eventually(lambda: not execute(url, LISTENERS))
        assert workflow.start().wait(PATIENCE).output == 1


def listen_across_a_fork(url):
    store = SqlStore(url)
    workflow = Workflow("w", lambda: 1, store=store)
    with Worker(store, workflow):
        parents = listener(url)
        if (child := os.fork()) == 0:
            with store, Worker(store, workflow):
                eventually(lambda: len(execute(url, LISTENERS)) == 2)
            os._exit(0)
        status = os.waitpid(child, 0)[1]
        eventually(lambda: execute(url, LISTENERS) == [(parents,)])
    say(status)


@pytest.mark.skipif(not hasattr(os, "fork"), reason="it needs fork")
def test_a_forked_child_has_its_own_listener_and_leaves_its_parents(url):
    assert in_child(listen_across_a_fork, url) == 0
