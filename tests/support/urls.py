"""What comes of a URL, for Perdure and for the drivers that it is compared with."""

from contextlib import closing

from perdure import InvalidArgument, SqlRetriever, SqlStore, StoreError, Workflow


def use_store(database):
    with SqlStore(database) as store:
        assert Workflow("w", lambda: "fine", store=store).run().output == "fine"


def ask(database, sql, **options):
    """The one value that the query gives."""
    with closing(SqlRetriever(database, None, **options)) as retriever:
        ((value,),) = retriever.query(sql).rows
    return value


def succeeds(work, errors):
    try:
        work()
    except errors:
        return False
    return True


def connects(database):
    """Whether a store and a retriever connect. They must agree."""
    errors = (InvalidArgument, StoreError)
    by_store = succeeds(lambda: use_store(database), errors)
    assert succeeds(lambda: ask(database, "select 1"), errors) == by_store
    return by_store
