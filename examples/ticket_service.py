"""A support desk for many tenants: a model drafts each ticket's reply, which is sent once a person approves it.

    pip install fastapi gunicorn uvicorn-worker "psycopg[binary]"
    export DATABASE_URL=postgresql://localhost/shop MODEL=<name> OPENAI_API_KEY=<key>  # Or set OPENAI_BASE_URL.
    gunicorn ticket_service:app --preload --workers 2 --worker-class uvicorn_worker.UvicornWorker

Try it at http://127.0.0.1:8000/docs; docs/service.md explains it. It has no authentication, so add your own.
"""

import json
import os
from collections.abc import AsyncIterator
from contextlib import aclosing, asynccontextmanager
from dataclasses import asdict
from functools import partial
from typing import Annotated, Any

import psycopg
from fastapi import Body, Depends, FastAPI, Header, HTTPException, Path, Request, Response
from fastapi.responses import JSONResponse, PlainTextResponse, StreamingResponse

import perdure
from perdure import Context, LlmAgent, Run, Workflow, agent, child, first, for_each, human, sleep, wait_for, when

REVIEW_SECONDS = float(os.environ.get("REVIEW_SECONDS", 24 * 3600))
REPLY_SECONDS = float(os.environ.get("REPLY_SECONDS", 3 * 24 * 3600))
NIGHTLY_CRON = os.environ.get("NIGHTLY_CRON", "0 2 * * *")

connect = partial(psycopg.connect, os.environ["DATABASE_URL"])
store = perdure.SqlStore(os.environ["DATABASE_URL"])  # Safe before the fork: each process opens its own connections.
model = perdure.OpenAIChat(os.environ["MODEL"])

with connect() as db:  # Stands in for your migrations.
    db.execute("create table if not exists tickets (id serial primary key, tenant text not null, text text not null)")
    db.execute("create table if not exists replies (ticket_id integer references tickets, text text not null)")
    db.execute("create table if not exists reports (night timestamptz, tenant text, tickets integer)")


@agent(transaction=connect)  # The row and the checkpoint commit together, so there is exactly one reply.
def send(ticket_id: int, draft: str, ctx: Context) -> None:
    ctx.tx.execute("insert into replies values (%s, %s)", (ticket_id, draft))


write = LlmAgent("write", model, "{text}", system="Answer the ticket.", output_key="draft", retry=perdure.Retry(3))
review = human("approved", prompt="Send this?\n{draft}", answer_type=bool, timeout=REVIEW_SECONDS, default=False)
# Either the customer writes back or the time runs out. The winner's name is written to "outcome".
race = first(
    wait_for("message", output_key="message", name="replied"),
    sleep(REPLY_SECONDS, name="timed_out"),
    winner_key="outcome",
)
support = Workflow(
    "support",
    write,
    review,
    when(lambda approved: approved, send, race),
    store=store,
    limits=perdure.Limit(concurrent=2, per="tenant"),  # It counts runs in all processes, but not those that wait.
    publish="token",  # The model's tokens are stored, so any process can stream them.
)


@agent(output_key="tenants")
def list_tenants() -> list[str]:
    with connect() as db:
        return [tenant for (tenant,) in db.execute("select distinct tenant from tickets")]


@agent(transaction=connect)
def count_tickets(tenant: str, ctx: Context) -> None:
    query = "insert into reports select %s, tenant, count(*) from tickets where tenant = %s group by tenant"
    ctx.tx.execute(query, (ctx.labels["scheduled_for"], tenant))


# Each tenant's report is a run of its own, which any worker may take up.
report = Workflow("report", count_tickets, store=store)
nightly = Workflow("nightly", list_tenants, for_each("tenants", child(report), item_key="tenant"), store=store)


@asynccontextmanager
async def lifespan(app: FastAPI) -> AsyncIterator[None]:
    # Each process makes a worker after the fork. They all have the schedule, and each night still gets one run.
    app.state.worker = perdure.Worker(store, support, schedules=perdure.Schedule(nightly, NIGHTLY_CRON))
    async with store, app.state.worker:
        yield


def refuse(status: int, request: Request, error: Exception) -> JSONResponse:
    return JSONResponse({"detail": str(error)}, status)


app = FastAPI(lifespan=lifespan)
app.add_exception_handler(perdure.NoSuchRun, partial(refuse, 404))
app.add_exception_handler(perdure.NoSuchPending, partial(refuse, 404))
app.add_exception_handler(perdure.AlreadyAnswered, partial(refuse, 409))
app.add_exception_handler(perdure.RunConflict, partial(refuse, 409))
app.add_exception_handler(perdure.QuestionExpired, partial(refuse, 410))
app.add_exception_handler(perdure.InvalidAnswer, partial(refuse, 422))
app.add_exception_handler(perdure.InvalidArgument, partial(refuse, 422))

Tenant = Annotated[str, Path(pattern=r"^[a-z0-9-]{1,40}$")]
Text = Annotated[str, Body(embed=True, pattern=r"^[^\x00]+$")]


async def find_ticket(tenant: Tenant, ticket: str) -> Run:
    run = await store.aget(ticket)
    if run.labels.get("tenant") != tenant:
        raise HTTPException(404)
    return run


Ticket = Annotated[Run, Depends(find_ticket)]


@app.post("/{tenant}/tickets", status_code=201)
def open_ticket(tenant: Tenant, text: Text, premium: Annotated[bool, Body()] = False) -> dict[str, str]:
    with connect() as db:  # The ticket and its run come to exist together, or not at all.
        [(number,)] = db.execute("insert into tickets (tenant, text) values (%s, %s) returning id", (tenant, text))
        inputs, priority = {"ticket_id": number, "text": text}, 10 if premium else 0
        run = support.start(inputs, run_id=f"T-{number}", labels={"tenant": tenant}, priority=priority, tx=db)
    return {"ticket": run.id}


@app.get("/{tenant}/tickets/{ticket}")
async def read_ticket(run: Ticket) -> dict[str, Any]:
    return {"status": run.status} | {key: run.scope.get(key) for key in ("approved", "outcome", "message")}


@app.get("/{tenant}/questions")
async def list_questions(tenant: Tenant) -> list[dict[str, Any]]:
    questions = await store.apending(workflow=support.name, labels={"tenant": tenant}, limit=100)
    return [{"ticket": q.run_id, "id": q.id, "prompt": q.prompt, "schema": q.schema} for q in questions]


@app.put("/{tenant}/tickets/{ticket}/answers/{question:path}", status_code=204)
async def answer(run: Ticket, question: str, value: Annotated[Any, Body(embed=True)]) -> None:
    await store.acomplete(run.id, question, value)  # Whichever worker is free goes on with the run.


@app.post("/{tenant}/tickets/{ticket}/messages", status_code=204)
async def write_back(run: Ticket, text: Text) -> None:
    await store.asend(run.id, "message", text)


def server_sent(event: perdure.Event) -> str:
    name: str = event.kind
    if event.kind == "started" and event.is_repeat:
        name = "restarted"  # The client must discard the tokens that it has from this step.
    data = event.data if event.kind == "token" else event.data.status if event.kind == "run_ended" else event.path
    return f"id: {event.id}\nevent: {name}\ndata: {json.dumps(data)}\n\n"


@app.get("/{tenant}/tickets/{ticket}/events")
async def follow(run: Ticket, last_event_id: Annotated[str | None, Header()] = None) -> Response:
    events = store.afollow(run.id, after=last_event_id)
    # The first event is read before the headers go out, so that a wrong id can still be refused.
    if (head := await anext(events, None)) is None:
        return Response(status_code=204)  # The run has ended or waits. This tells a browser not to reconnect.

    async def stream() -> AsyncIterator[str]:
        async with aclosing(events):
            yield server_sent(head)
            async for event in events:
                yield server_sent(event)

    return StreamingResponse(stream(), media_type="text/event-stream", headers={"Cache-Control": "no-store"})


@app.get("/health")
async def read_health() -> JSONResponse:
    health = app.state.worker.health()  # It covers only the process that answers.
    return JSONResponse(asdict(health) | {"pid": os.getpid()}, 200 if health else 503)


@app.get("/metrics", response_class=PlainTextResponse)
async def read_metrics() -> str:
    stats = await store.astats()  # It covers the whole store, whichever process answers.
    lines = ["# TYPE perdure_runs gauge"]
    for workflow, counts in stats.counts.items():
        name = workflow.replace("\\", r"\\").replace('"', r"\"").replace("\n", r"\n")
        lines += [f'perdure_runs{{workflow="{name}",status="{status}"}} {count}' for status, count in counts.items()]
    oldest_due = stats.oldest_due.total_seconds() if stats.oldest_due else 0
    for metric, value in [("perdure_open_questions", stats.open_questions), ("perdure_oldest_due_seconds", oldest_due)]:
        lines += [f"# TYPE {metric} gauge", f"{metric} {value}"]
    return "\n".join(lines) + "\n"
