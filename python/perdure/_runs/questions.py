"""Questions put to people, and their answers."""

from __future__ import annotations

from collections.abc import Mapping
from datetime import datetime
from functools import partial
from typing import Any

from .. import _core
from .._base.checks import moment, text
from .._base.errors import NoSuchPending
from .._base.public import public
from .._values import decode
from .drafts import schema_of
from .on_demand import resolved
from .protocols import RunStore
from .scope import StoredValues


def _read(store: RunStore, fields: Mapping[str, Any], blob: _core.Blob) -> Any:
    return decode(resolved(store, fields["run_id"], fields["cursor"][0], blob))


@public
class PendingResponse:
    """A question that waits for a person.

    `store.pending()` and `run.pending` list these. An agent may also return a new one: the run waits, and the answer
    becomes the agent's result.

    Args:
        id: The question's id. The run adds any nested workflow's name and all indices, as in `review/ok[2]`.
        prompt: The text that the person sees.
        answer_type: The type of the answer, such as `bool` or a dataclass. With None, any storable value will do.
        data: Values to show with the question, by name.

    Attributes:
        schema: The answer's JSON Schema. It is empty if any value will do.
        run_id: The id of the run that asks. It is empty until the question has been asked.
        workflow: The name of that run's workflow.
        asked_at: When the question was asked, in UTC.
        deadline: When it expires, or None if it has no timeout.
        rejected: Why the last answer could not be used, if the question is being asked again.
        quorum: How many different people have to give the same answer.
        arguments_schema: For a tool's approval, the JSON Schema of the tool's arguments. Otherwise it is None.

    Raises:
        InvalidArgument: The id is empty, or `answer_type` is not a type that an answer can have.
    """

    def __init__(
        self, id: str, prompt: str = "", answer_type: Any = None, *, data: Mapping[str, Any] | None = None
    ) -> None:
        self.id: str = text("a question's id", id)
        self.prompt: str = prompt
        self.data: Mapping[str, Any] = {} if data is None else data
        self.schema: dict[str, Any] = schema_of(answer_type)
        self.run_id: str = ""
        self.workflow: str = ""
        self.asked_at: datetime | None = None
        self.deadline: datetime | None = None
        self.rejected: str | None = None
        self.quorum: int = 1
        self.arguments_schema: dict[str, Any] | None = None
        #: All that Rust has told of a recorded question.
        self._fields: Mapping[str, Any] = {}
        self._answer_type = answer_type
        self._store: RunStore | None = None
        self._cursor: tuple[bytes, int] | None = None

    @classmethod
    def _stored(cls, store: RunStore, fields: dict[str, Any]) -> PendingResponse:
        import json

        self = cls(fields["id"], fields["prompt"], data=StoredValues(fields["data"], partial(_read, store, fields)))
        self.run_id, self.workflow, self.rejected = fields["run_id"], fields["workflow"], fields["rejected"]
        self.schema = json.loads(fields["schema"])
        self.asked_at = moment(fields["asked_at"])
        self.deadline = None if fields["deadline"] is None else moment(fields["deadline"])
        self.quorum = fields["quorum"]
        self.arguments_schema = fields["arguments_schema"] and json.loads(fields["arguments_schema"])
        self._store, self._cursor, self._fields = store, fields["cursor"], fields
        return self

    def _value(self, blob: _core.Blob | None) -> Any:
        return None if blob is None else _read(self._bound_store(), self._fields, blob)

    @property
    def _is_open(self) -> bool:
        return self._fields.get("state") == "open"

    @property
    def _form_schema(self) -> dict[str, Any]:
        import json

        schema: dict[str, Any] = json.loads(self._fields["form_schema"])
        return schema

    @property
    def _by(self) -> list[str]:
        """Who gave the answer that closed the question."""
        return self._fields["answer"][0] if self._fields.get("answer") else []

    @property
    def initial(self) -> Any:
        """The value that fills the form, or None. For a question with a type it is JSON-shaped data."""
        return self._value(self._fields.get("initial"))

    @property
    def votes(self) -> dict[str, Any]:
        """Under a quorum, the latest answer of each person who has given one, by name."""
        return {by: self._value(value) for by, value, _ in self._fields.get("votes", ())}

    def __repr__(self) -> str:
        return f"PendingResponse(id={self.id!r}, run_id={self.run_id!r}, prompt={self.prompt!r})"

    def _repr_html_(self) -> str:
        from .views.notebook import question_html

        return question_html(self)

    def __eq__(self, other: object) -> bool:
        if not isinstance(other, PendingResponse):
            return NotImplemented
        return (self.id, self._cursor, self.prompt) == (other.id, other._cursor, other.prompt)

    def __hash__(self) -> int:
        return hash((self.id, self._cursor))

    def complete(self, value: Any, by: str | None = None, *, tx: Any = None) -> None:
        """Records the answer. The run goes on when it is resumed, or when a worker takes it up.

        Args:
            value: The answer, as an instance of its type or as JSON-shaped data. The same answer again changes nothing.
            by: Who answered. The run's history keeps it. A question with a `quorum` needs it, and stays open until that
                many names have given the same answer.
            tx: A connection or session on a `SqlStore`'s database. The answer then commits with its open transaction.

        Raises:
            InvalidAnswer: The value does not fit the question, which stays open.
            AlreadyAnswered: The question has another answer.
            QuestionExpired: Its deadline has passed.
            NoSuchPending: It has not been asked yet, or has been withdrawn.
            NoSuchRun: Its run has been deleted.
            TransactionError: `tx` cannot share a transaction with the store.
        """
        self._bound_store().complete(self.run_id, self.id, value, by, tx=tx)

    async def acomplete(self, value: Any, by: str | None = None, *, tx: Any = None) -> None:
        """The async form of `complete`."""
        await self._bound_store().acomplete(self.run_id, self.id, value, by, tx=tx)

    def _bound_store(self) -> RunStore:
        if self._store is None:
            raise NoSuchPending(
                f"{self.id!r} has not been asked yet; return it from an agent, then answer run.pending[0]"
            )
        return self._store


@public
class Questions(list[PendingResponse]):
    """A list of open questions, as `store.pending()` and `run.pending` give it."""

    def to_pandas(self) -> Any:
        """Returns a pandas DataFrame with a row for each question.

        Its columns are `run_id`, `id`, `workflow`, `prompt`, `asked_at`, `deadline`, `rejected`, `quorum`, `votes`,
        `initial` and `data`. Each key of the data is a column too, named like `data.id` if its own name is taken.

        Raises:
            ImportError: pandas is not installed.
        """
        from .views.frames import frame_of_questions

        return frame_of_questions(self)
