"""A step that updates one row, so that a transaction which was left open blocks the next."""

from concurrent.futures import Future
from threading import Thread

from support.databases import execute

SELL = "update stock set sold = sold + 1 where id = 1"


def sell(ctx):
    ctx.tx.cursor().execute(SELL)


def sold(url):
    return execute(url, "select sold from stock")[0][0]


def in_background(function, *args, **kwargs):
    """A future of the call, on a thread that cannot keep a failed test from ending."""
    future = Future()

    def run():
        try:
            future.set_result(function(*args, **kwargs))
        except BaseException as error:
            future.set_exception(error)

    Thread(target=run, daemon=True).start()
    return future
