"""`SqlRetriever`, which answers plain-language questions from a database."""

from __future__ import annotations

import re
from collections.abc import Callable, Iterable, Mapping
from functools import partial
from typing import TYPE_CHECKING, Any

from .. import _core
from .._base import checks
from .._base.callables import NEVER_BOUND
from .._base.checks import Duration, Names, text
from .._base.errors import CannotAnswer, InvalidArgument, ReplyCutOff, RetrievalFailed
from .._base.escaping import printable
from .._base.log import warn
from .._base.public import public
from .._base.retrievals import FailedQuery, Retrieval
from .._bridge import Waiter, blocking, loop_waiter
from .._models import ask, check_model
from .._models.functions import call_without_blocking
from .._steps.agent import Agent
from .._steps.options import OptionsWithName, Unpack, check_options
from .._steps.tools import Tool, ToolOptions
from .._steps.wrapping import described_to_models
from .._stores.builtin import SqlStore
from . import arguments, django_models, entities
from .step import RetrievalAgent
from .tool import SqlTool

if TYPE_CHECKING:
    from typing_extensions import Self

    from .._core import Retriever

Params = Mapping[str, Any] | None


@public
class SqlRetriever:
    """Has a model write SQL for a question, checks it, and runs it read-only. It connects on first use.

    `docs/guard.md` says what the checks protect against, and what they do not.

    Args:
        database: The URL of a SQLite, PostgreSQL or MySQL database, the path of a SQLite file, a `SqlStore`, or a dict
            from table names to pandas or polars frames, which are copied.
        model: A chat client or a function from messages to text. With None, `retrieve` cannot be used.
        tables: The visible tables, as a list of names or a dict from each to its visible columns. The default is all.
        exclude: What to hide, each as "table" or "table.column".
        row_filters: For each table, an SQL condition that limits the visible rows. `:name` takes its value from
            `params`.
        max_retries: How often a query that fails is sent back to the model with its error.
        max_rows: The most rows in a result. Beyond it, the result's `truncated` is set.
        timeout: The longest time for each query, in seconds or as a `timedelta`.
        instructions: Text to add to the prompt.
        examples: `(question, sql)` pairs to show the model. If not all fit, those most like the question are shown.
        schemas: The PostgreSQL schemas to keep visible, or other MySQL databases to add.
        functions: SQL functions to allow, beside the built-in ones that only compute.
        descriptions: Notes for the model, by "table" or "table.column".
        samples: How many values of each text column to show the model.
        schema_budget: The most bytes of schema text. Beyond it, the tables that best match the question are shown,
            and the model can ask for the others by name.
        max_bytes: The most bytes in a result. Beyond it, the result's `truncated` is set.
        prompt: A system message to use instead of the built-in one. It must hold `{schema}`.
        match_values: Whether the model is shown the stored values that resemble the question's words, and is asked once
            more when a condition on text finds nothing.
        candidates: How many queries the model may write. The result that most of them agree on is kept.
        select_tables: A function that chooses the tables to show. It gets the question and a dict from each table's
            name to its definition, and returns names, the best first.
        _relationships: For `from_sqlalchemy` and `from_django` only.

    Raises:
        InvalidArgument: An argument cannot be used.
    """

    def __init__(
        self,
        database: Any,
        model: Any,
        *,
        tables: arguments.Tables = None,
        exclude: Names = (),
        row_filters: Mapping[str, str] | None = None,
        max_retries: int = 2,
        max_rows: int = 200,
        timeout: Duration = 10,
        instructions: str | None = None,
        examples: Iterable[Any] = (),
        schemas: Names = None,
        functions: Names = (),
        descriptions: Mapping[str, str] | None = None,
        samples: int = 0,
        schema_budget: int = 24_000,
        max_bytes: int = 1_000_000,
        prompt: str | None = None,
        match_values: bool = False,
        candidates: int = 1,
        select_tables: arguments.SelectTables | None = None,
        _relationships: list[dict[str, Any]] | None = None,
    ) -> None:
        if model is not None:
            check_model(model)
        if select_tables is not None and not callable(select_tables):
            raise InvalidArgument(
                "select_tables= must be a function of the question and the tables; a list goes in tables="
            )
        self.model, self._select_tables = model, select_tables
        settings = {
            "tables": arguments.tables(tables),
            "exclude": checks.texts("exclude", exclude),
            "row_filters": arguments.pairs("row_filters", row_filters),
            "schemas": None if schemas is None else checks.texts("schemas", schemas),
            "functions": checks.texts("functions", functions),
            "descriptions": arguments.pairs("descriptions", descriptions),
            "relationships": _relationships or [],
            "from_model": _relationships is not None,
            "samples": checks.count("samples", 3 if samples is True else samples or 0, 0),
            "schema_budget": checks.count("schema_budget", schema_budget),
            "match_values": checks.flag("match_values", match_values),
            "candidates": checks.count("candidates", candidates),
            "max_retries": checks.count("max_retries", max_retries, 0),
            "max_rows": checks.count("max_rows", max_rows),
            "max_bytes": checks.count("max_bytes", max_bytes),
            "timeout": checks.millis("timeout", timeout, positive=True),
            "prompt": checks.optional_text("prompt", prompt),
            "instructions": checks.optional_text("instructions", instructions or None),
            "examples": arguments.examples(examples),
        }
        if prompt is not None and instructions and "{instructions}" not in prompt:
            settings["prompt"] = prompt + "\n{instructions}"
        if prompt is not None and "{schema}" not in prompt:
            raise InvalidArgument("prompt= has no {schema}, so the model would not see the tables; add it")
        self._filter_names = set(re.findall(r":(\w+)", " ".join((row_filters or {}).values())))
        self._settings = settings
        # A store that finds its URL by a function may move to another database, and the retriever moves with it.
        self._moving_store = database if isinstance(database, SqlStore) and database._find_url else None
        self._store_client: _core.StoreClient | None = None
        self._frames = None
        # A frame without a name is passed on too, so that the error shows the dict.
        if isinstance(database, Mapping) or hasattr(type(database), "columns"):
            from .frames import FrameDatabase

            self._frames = FrameDatabase(database)
        if self._moving_store is None:
            source = self._frames.path if self._frames else database
            source = source._client if isinstance(source, SqlStore) else arguments.database_url(source)
            self._latest = _core.Retriever(source, settings)

    @property
    def _core(self) -> Retriever:
        if self._moving_store is not None and (client := self._moving_store._client) is not self._store_client:
            self._latest, self._store_client = _core.Retriever(client, self._settings), client
        return self._latest

    @classmethod
    def from_sqlalchemy(
        cls, base: Any, database: Any, model: Any, **options: Unpack[arguments.RetrieverOptions]
    ) -> Self:
        """Makes a retriever that sees only the tables and columns that SQLAlchemy classes map.

        Their relationships, comments, docstrings and enums are described to the model.

        Args:
            base: A declarative base, a registry, a `MetaData` or a list of mapped classes.
            database: The database, as for `SqlRetriever`.
            model: The model, as for `SqlRetriever`.
            **options: The keyword arguments of `SqlRetriever`. `tables` narrows the mapped tables.

        Returns:
            The retriever.

        Raises:
            InvalidArgument: An argument is unknown or cannot be used, or `tables` names something that is not mapped.
        """
        return cls._from_entities(cls.from_sqlalchemy, entities.read(base), database, model, options)

    @classmethod
    def from_django(cls, models: Any, database: Any, model: Any, **options: Unpack[arguments.RetrieverOptions]) -> Self:
        """Makes a retriever that sees only the tables and columns of some Django models.

        Their relations, comments, docstrings, help texts and choices are described to the model. Managers do not
        apply, so limit the visible rows with `row_filters`.

        Args:
            models: A model class, a label such as `"shop"` or `"shop.Order"`, or a list of these.
            database: The database, as for `SqlRetriever`. `perdure.integrations.django.store()` is the project's own.
            model: The model, as for `SqlRetriever`.
            **options: The keyword arguments of `SqlRetriever`. `tables` narrows the models' tables.

        Returns:
            The retriever.

        Raises:
            InvalidArgument: An argument is unknown or cannot be used, or `tables` names something that no model has.
        """
        return cls._from_entities(cls.from_django, django_models.read(models), database, model, options)

    @classmethod
    def _from_entities(
        cls,
        method: Callable[..., Any],
        found: entities.Entities,
        database: Any,
        model: Any,
        options: arguments.RetrieverOptions,
    ) -> Self:
        # A subclass's constructor may take options of its own.
        if cls.__init__ is SqlRetriever.__init__:
            check_options(method, options, arguments.RetrieverOptions)
        tables, descriptions, relationships = found
        if (chosen := arguments.tables(options.get("tables"))) is not None:
            unmapped = [name for name, _ in chosen if name not in tables]
            unmapped += [
                f"{name}.{c}" for name, columns in chosen for c in columns or () if c not in tables.get(name, ())
            ]
            if unmapped:
                raise InvalidArgument(f"tables= names {unmapped[0]!r}, which the entity model does not have")
            tables = {name: [c for c in tables[name] if columns is None or c in columns] for name, columns in chosen}
        options["tables"] = tables
        options["descriptions"] = {**descriptions, **(options.get("descriptions") or {})}
        return cls(database, model, _relationships=relationships, **options)

    def __repr__(self) -> str:
        return f"SqlRetriever({self._core.address()!r})"

    @described_to_models("The rows that answer the question. Raises `RetrievalFailed` once the attempts are spent.")
    def retrieve(self, question: str, params: Params = None, history: Iterable[Retrieval] = NEVER_BOUND) -> Retrieval:
        """Has the model write a query for the question, and runs it. A query that fails is sent back to the model.

        Args:
            question: The question, in plain language.
            params: The values of the `:name` parameters in the row filters.
            history: The results of earlier questions, oldest first, for a question that follows on from them. The
                model is shown the last five questions with their queries, and none of their rows.

        Returns:
            The rows, with the query that found them.

        Raises:
            RetrievalFailed: The model wrote no query that worked.
            CannotAnswer: The model says that the visible data cannot answer. This is a kind of `RetrievalFailed`.
            ModelError: The model gave no usable reply.
            InvalidArgument: The retriever has no model, or a row filter's parameter has no value.
        """
        return blocking(self._retrieve, question, params, ask, history)

    @described_to_models("")
    async def aretrieve(
        self, question: str, params: Params = None, history: Iterable[Retrieval] = NEVER_BOUND
    ) -> Retrieval:
        """The async form of `retrieve`."""
        return await self._retrieve(loop_waiter(), question, params, ask, history)

    @described_to_models(
        "Runs given SQL through the same guard. `params` binds the row filters, and any `:name` in the query."
    )
    def query(self, sql: str, params: Params = None) -> Retrieval:
        """Runs SQL that you give, under the same checks and limits as a model's.

        Args:
            sql: One read-only query.
            params: The values of the `:name` parameters in the query and in the row filters.

        Returns:
            The rows.

        Raises:
            QueryRefused: It is not one read-only query over visible tables, columns and functions.
            QueryFailed: The database could not run it, or not within the timeout.
        """
        return blocking(self._query, sql, params)

    @described_to_models("")
    async def aquery(self, sql: str, params: Params = None) -> Retrieval:
        """The async form of `query`."""
        return await self._query(loop_waiter(), sql, params)

    @described_to_models(
        "The schema text that the model would see for this question; without one, all that is visible."
    )
    def describe(self, question: str | None = None, params: Params = None) -> str:
        """Gives the schema text that the model would see for a question. Without one, it gives all that is visible.

        Args:
            question: The question, which decides the tables to show if they do not all fit in `schema_budget`.
            params: The values of the `:name` parameters in the row filters.

        Returns:
            The text.
        """
        return blocking(self._describe, question, params)

    @described_to_models("")
    async def adescribe(self, question: str | None = None, params: Params = None) -> str:
        """The async form of `describe`."""
        return await self._describe(loop_waiter(), question, params)

    def refresh(self) -> None:
        """Makes the next call read the schema again. New tables and columns are found without it, but not grants."""
        blocking(lambda waiter: waiter.call(self._core.reset, False))

    async def arefresh(self) -> None:
        """The async form of `refresh`."""
        await loop_waiter().call(self._core.reset, False)

    def close(self) -> None:
        """Closes the connections. They open again if the retriever is used again."""
        blocking(lambda waiter: waiter.call(self._core.reset, True))

    async def aclose(self) -> None:
        """The async form of `close`."""
        await loop_waiter().call(self._core.reset, True)

    def as_agent(
        self,
        input_key: str,
        output_key: str,
        params: Callable[..., Params] | None = None,
        **options: Unpack[OptionsWithName],
    ) -> Agent[..., Retrieval]:
        """Makes a step that answers a question from the scope.

        Args:
            input_key: The key of the scope that holds the question.
            output_key: The key under which the `Retrieval` is written. It is also the step's default name.
            params: A function that returns the values of the row filters' parameters. Its own parameters are read from
                the scope, so the model never chooses them.
            **options: The other options of `agent`. With `transaction` on a SQLite store, the step fails with
                `TransactionError`.

        Returns:
            The step.

        Raises:
            InvalidArgument: An argument is unknown or cannot be used.
        """
        check_options(self.as_agent, options, OptionsWithName)
        return RetrievalAgent(self, input_key, output_key, params, options)

    def as_tool(self, params: Callable[..., Params] | None = None, **options: Unpack[ToolOptions]) -> Tool:
        """Makes a tool with which an `LlmAgent` can ask the database. Its default name is `ask_database`.

        Args:
            params: A function that returns the values of the row filters' parameters. Its own parameters are read from
                the scope, so the model never chooses them.
            **options: `approval` and `meanwhile`, as for `tool`, and the options of `agent`. With `transaction` on a
                SQLite store, each call fails with `TransactionError`.

        Returns:
            The tool.

        Raises:
            InvalidArgument: An argument is unknown or cannot be used.
        """
        check_options(self.as_tool, options, ToolOptions)
        return SqlTool(self, params, **options)

    async def _describe(self, waiter: Waiter, question: str | None, params: Params) -> str:
        asked = await self._question(waiter, question, ()) if checks.optional_text("question", question) else None
        return str(await waiter.call(self._core.describe, asked, arguments.params(params)))

    async def _question(self, waiter: Waiter, question: Any, history: Any) -> dict[str, Any]:
        """Returns a question as Rust takes it, with its history and the user's choice of tables."""
        asked: dict[str, Any] = {
            "text": text("question", question),
            "history": arguments.history(history),
            "tables": None,
        }
        if self._select_tables is not None:
            tables = dict(await waiter.call(self._core.tables))
            chosen = await call_without_blocking(waiter, partial(self._select_tables, question, tables))
            asked["tables"] = arguments.chosen_tables(chosen)
        return asked

    async def _query(self, waiter: Waiter, sql: str, params: Params) -> Retrieval:
        sql = sql if sql == "" else text("sql", sql)
        return Retrieval(sql, *await waiter.call(self._core.query, sql, arguments.params(params)))

    async def _retrieve(
        self, waiter: Waiter, question: str, params: Params, ask: Any = ask, history: Any = ()
    ) -> Retrieval:
        if isinstance(params, list | tuple | Retrieval) and history is NEVER_BOUND:
            params, history = None, params
        if self.model is None:
            raise InvalidArgument("this retriever has no model, so it can only run query(sql); give it one")
        if isinstance(params, Mapping) and (unused := [name for name in params if name not in self._filter_names]):
            warn(f"no row filter uses the parameter {unused[0]!r}, so it limits nothing; add one to row_filters=")
        asked = await self._question(waiter, question, history)
        messages, inquiry = await waiter.call(self._core.inquire, asked, arguments.params(params))
        while True:
            try:
                reply = await ask(waiter, self.model, [{"role": role, "content": said} for role, said in messages])
                said = printable(reply.text)
            except ReplyCutOff:
                said = None
            outcome, detail, failed = await waiter.call(inquiry.attempt, said)
            failures = [FailedQuery(*failure) for failure in failed]
            if outcome == "answered":
                sql, (columns, rows, truncated) = detail
                return Retrieval(sql, columns, rows, truncated, failures, asked["text"])
            if outcome == "cannot_answer":
                raise CannotAnswer(f"the model says that this data cannot answer the question: {detail}", failures)
            if outcome == "spent":
                tried = "".join(f"\n{n}. {f.sql or '(no query)'}\n   {f.error}" for n, f in enumerate(failures, 1))
                advice = "add instructions= or examples=, or use a stronger model"
                raise RetrievalFailed(f"no query worked in {len(failures)} attempts; {advice}{tried}", failures)
            messages = detail
