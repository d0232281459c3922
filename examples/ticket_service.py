"""A support desk over HTTP: each ticket gets a drafted reply, which is sent once a person approves it.

    pip install fastapi gunicorn uvicorn-worker "psycopg[binary]"
    export DATABASE_URL=postgresql://localhost/shop
    gunicorn ticket_service:app --preload --workers 2 --worker-class uvicorn_worker.UvicornWorker

Try it at http://127.0.0.1:8000/docs. It has no authentication; add your own.
"""

import os
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from functools import partial
from typing import Annotated, Any

import psycopg
from fastapi import Body, FastAPI, Request
from fastapi.responses import JSONResponse

import perdure
from perdure import Context, SqlStore, Worker, Workflow, agent, human, when

connect = partial(psycopg.connect, os.environ["DATABASE_URL"])
store = SqlStore(os.environ["DATABASE_URL"])  # Safe before the fork: each process opens its own connections.

with connect() as db:  # Stands in for your migrations.
    db.execute("create table if not exists tickets (id serial primary key, text text not null)")
    db.execute("create table if not exists replies (ticket_id integer references tickets, text text not null)")


@agent(output_key="draft")
async def write(text: str) -> str:
    return f"We are looking into it: {text}"  # Call your model here.


@agent(transaction=connect)  # The row and the checkpoint commit together, so there is exactly one reply.
def send(ticket_id: int, draft: str, ctx: Context) -> None:
    ctx.tx.execute("insert into replies values (%s, %s)", (ticket_id, draft))


REVIEW_SECONDS = float(os.environ.get("REVIEW_SECONDS", 24 * 3600))
review = human("approved", prompt="Send this?\n{draft}", answer_type=bool, timeout=REVIEW_SECONDS, default=False)
support = Workflow("support", write, review, when(lambda approved: approved, send), store=store)


@asynccontextmanager
async def lifespan(app: FastAPI) -> AsyncIterator[None]:
    async with store, Worker(store, support):  # One in each process, after the fork.
        yield


def refuse(status: int, request: Request, error: Exception) -> JSONResponse:
    return JSONResponse({"detail": str(error)}, status)


app = FastAPI(lifespan=lifespan)
app.add_exception_handler(perdure.NoSuchRun, partial(refuse, 404))
app.add_exception_handler(perdure.NoSuchPending, partial(refuse, 404))
app.add_exception_handler(perdure.AlreadyAnswered, partial(refuse, 409))
app.add_exception_handler(perdure.QuestionExpired, partial(refuse, 410))
app.add_exception_handler(perdure.InvalidAnswer, partial(refuse, 422))


@app.post("/tickets", status_code=201)
def open_ticket(text: Annotated[str, Body(embed=True, pattern=r"^[^\x00]+$")]) -> dict[str, str]:
    with connect() as db:  # The ticket and its run come to exist together, or not at all.
        [(ticket_id,)] = db.execute("insert into tickets (text) values (%s) returning id", (text,))
        run = support.start({"ticket_id": ticket_id, "text": text}, run_id=f"T-{ticket_id}", tx=db)
    return {"ticket": run.id}


@app.get("/tickets/{ticket}")
async def read_ticket(ticket: str) -> dict[str, Any]:
    run = await store.aget(ticket)
    return {"status": run.status, "approved": run.scope.get("approved")}


@app.get("/questions")
async def list_questions() -> list[dict[str, Any]]:
    questions = await store.apending(workflow=support.name, limit=100)
    return [{"ticket": q.run_id, "id": q.id, "prompt": q.prompt, "schema": q.schema} for q in questions]


@app.put("/tickets/{ticket}/answers/{question:path}", status_code=204)
async def answer(ticket: str, question: str, value: Annotated[Any, Body(embed=True)]) -> None:
    await store.acomplete(ticket, question, value)  # Whichever worker is free goes on with the run.
