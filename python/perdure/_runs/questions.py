"""Questions put to people, and their answers."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from datetime import datetime
from typing import Any, TypeAlias

from .. import _core
from .._base.checks import Duration, moment, text
from .._base.errors import InvalidAnswer, InvalidArgument, InvalidWorkflow, NoSuchPending
from .._base.escaping import printable
from .._base.public import public
from .._values import decode, encode
from .on_demand import resolved
from .protocols import RunStore
from .scope import StoredValues

# A question that is about to be recorded: its name, prompt, data, JSON Schema and the description of its answer type.
QuestionDraft: TypeAlias = tuple[str | None, str, list[tuple[str, _core.Blob]], str, str | None]
# What an agent waits for. It is the id of a question that is still open, a timer's name and duration, or a new question
# with its timeout and, if an earlier answer could not be used, that question's id and the reason.
Ask: TypeAlias = str | tuple[str, int] | tuple[QuestionDraft, int | None, tuple[str, str] | None]


def schema_of(answer_type: Any) -> dict[str, Any]:
    if answer_type is None:
        return {}
    from .. import _answers

    return _answers.schema_of(answer_type)


def draft(name: str | None, prompt: str, answer_type: Any, data: Mapping[str, Any] | None) -> QuestionDraft:
    import json

    from .._answers import describe_type

    if not isinstance(prompt, str):
        raise InvalidArgument(
            f"a question's prompt must be a str, not {type(prompt).__name__}; attach other things as data"
        )
    schema = schema_of(answer_type)
    attached = [(text("a key of a question's data", key), encode(value, key)) for key, value in (data or {}).items()]
    return name, printable(prompt), attached, json.dumps(schema), describe_type(answer_type) if schema else None


def stored_default(name: str, default: Any, answer_type: Any, timeout: Duration | None) -> _core.Blob | None:
    """Encodes the result of a wait that times out, as an instance of its type. `...` stands for no default."""
    if default is ...:
        return None
    if timeout is None:
        raise InvalidWorkflow(f"the default of {name!r} would never be used; give it a timeout= too")
    if default is not None and schema_of(answer_type):
        from .._answers import build, to_plain

        try:
            default = build(answer_type, to_plain(default))
        except InvalidAnswer as error:
            raise InvalidWorkflow(f"the default of {name!r} does not fit its answer_type: {error}") from None
    return encode(default, name)


def take_answer(answer: _core.Blob, answer_type: Any, read: Callable[[_core.Blob], Any], key: str) -> _core.Blob:
    """Turns a stored answer into a stored instance of its type, or raises `InvalidAnswer`."""
    if not schema_of(answer_type):
        return answer
    from .._answers import build, to_plain

    return encode(build(answer_type, to_plain(read(answer))), key)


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
        self._answer_type = answer_type
        self._store: RunStore | None = None
        self._cursor: tuple[bytes, int] | None = None

    @classmethod
    def _stored(cls, store: RunStore, fields: dict[str, Any]) -> PendingResponse:
        import json

        def read(blob: _core.Blob) -> Any:
            return decode(resolved(store, fields["run_id"], fields["cursor"][0], blob))

        self = cls(fields["id"], fields["prompt"], data=StoredValues(fields["data"], read))
        self.run_id, self.workflow, self.rejected = fields["run_id"], fields["workflow"], fields["rejected"]
        self.schema = json.loads(fields["schema"])
        self.asked_at = moment(fields["asked_at"])
        self.deadline = None if fields["deadline"] is None else moment(fields["deadline"])
        self._store, self._cursor = store, fields["cursor"]
        return self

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
            by: Who answered. The run's history keeps it.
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
