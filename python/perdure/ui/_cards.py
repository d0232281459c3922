"""A question as a page shows it: open with its form, or closed with what became of it."""

from __future__ import annotations

import hashlib
import re
from collections.abc import Mapping
from dataclasses import dataclass, field
from datetime import datetime
from functools import cached_property
from typing import Any

from .._base.checks import moment
from .._base.errors import PerdureError
from .._runs.approvals import Approve, decision_of
from .._runs.questions import PendingResponse
from ._forms import HtmlForm, is_same_person, vote_key
from ._posts import typed_texts
from ._showing import IN_QUESTION, Shown, entries, escaped_marks, shown

# These are the parts of an error from an answer's class that mean something only to a programmer.
_PYTHON = re.compile(
    r"^\S+ is not a valid \w+: ([\w.]+: )?(\d+ validation errors? for .*\n)?"
    r"| \[type=.*|\n *For further information .*|(Value|Assertion) (error|failed), "
)


@dataclass
class GivenAnswer:
    """One answer that was given: a word for a decision, and any values that came with it."""

    by: str
    at: datetime | None
    word: str
    values: list[Shown]


@dataclass
class Card:
    run_id: str
    question_id: str
    #: It is None if the question is gone, or could not be read.
    question: PendingResponse | None
    #: The name of whoever has just sent an answer that the store took, or that it had already.
    sender: str | None = None
    #: The name of whoever is shown the card, as far as it is known.
    viewer: str = ""
    #: A form that was not recorded, why not, and what is wrong with each of its controls.
    posted: Mapping[str, str] = field(default_factory=dict)
    refusal: str = ""
    errors: Mapping[str, str] = field(default_factory=dict)

    @classmethod
    def of(cls, question: PendingResponse) -> Card:
        return cls(question.run_id, question.id, question)

    @property
    def _fields(self) -> Mapping[str, Any]:
        return self.question._fields if self.question else {}

    @property
    def state(self) -> str:
        """One of `open`, `answered`, `expired`, `withdrawn` and `gone`."""
        return str(self._fields.get("state", "gone"))

    @property
    def has_failed(self) -> bool:
        """Whether another branch has failed the run, which an answer alone does not get going."""
        return bool(self._fields.get("has_failed"))

    @property
    def nonce(self) -> str:
        """It tells the run from a later one with the same id."""
        return self._fields["cursor"][0].hex() if self.question else self.posted.get("asked", "")

    @property
    def key(self) -> str:
        """An id for the card's element, which stays the same while the question is the same."""
        return "q" + _digest(self.nonce, self.question_id)

    @property
    def version(self) -> str:
        """It changes whenever the card has something new to show."""
        fields = self._fields
        votes = [(by, at) for by, _, at in fields.get("votes", ())]
        return _digest(self.state, fields.get("cursor"), fields.get("rejected"), votes)

    @cached_property
    def form(self) -> HtmlForm | None:
        """It is None if the form's values cannot be read in this process."""
        try:
            return HtmlForm(self.question, self.viewer) if self.question else None
        except PerdureError:
            return None

    @property
    def is_approval(self) -> bool:
        return self.question is not None and self.question.arguments_schema is not None

    @property
    def heading(self) -> str:
        assert self.question
        # The rest of an approval's prompt repeats its arguments.
        prompt = escaped_marks(self.question.prompt)
        return prompt.partition("\n")[0] if self.is_approval else prompt or self.question_id

    @cached_property
    def data(self) -> list[Shown]:
        assert self.question
        data = self.question.data
        return entries(data["arguments"] if self.is_approval and self.form else data, IN_QUESTION)

    @property
    def source(self) -> str:
        """Where links find the values of `data`."""
        kind = "arguments" if self.is_approval else "question" if self.state == "open" else "answered"
        return f"{kind}:{self.question_id}"

    @property
    def faulty_fields(self) -> list[str]:
        """The controls with an error, in words."""
        words = {"by": "your name", "value": "the answer", "reason": "the reason"}
        return [words.get(name) or name.partition(".")[2].replace("_", " ") for name in self.errors]

    @property
    def typed(self) -> list[tuple[str, str]]:
        return typed_texts(self.posted)

    @property
    def rejection(self) -> str:
        """Why the workflow could not use the last answer."""
        reason = self._fields.get("rejected") or ""
        return re.sub(r"\n +", ": ", _PYTHON.sub("", reason)).removeprefix("answer.").strip() or reason

    @property
    def votes(self) -> list[tuple[GivenAnswer, str | None]]:
        """Each vote, with the key by which the viewer can give the same answer unless it is their own."""
        return [
            (self._given_answer(by, value, moment(at)), None if is_same_person(by, self.viewer) else vote_key(by, at))
            for by, value, at in self._fields["votes"]
        ]

    @property
    def answer(self) -> GivenAnswer:
        names, value, at = self._fields["answer"]
        return self._given_answer(" and ".join(filter(None, [", ".join(names[:-1]), *names[-1:]])), value, moment(at))

    @property
    def default(self) -> GivenAnswer | None:
        """What counts as the answer once the deadline has passed."""
        return None if self._fields["default"] is None else self._given_answer("", self._fields["default"], None)

    @property
    def is_own(self) -> bool:
        """Whether the sender's answer is among those that the question has."""
        assert self.question
        names = [by for by, _, _ in self._fields["votes"]] if self.state == "open" else self.question._by
        return self.sender is not None and any(is_same_person(self.sender, name) for name in names)

    def _given_answer(self, by: str, stored: Any, at: datetime | None) -> GivenAnswer:
        assert self.question
        try:
            value = self.question._value(stored)
        except PerdureError:
            return GivenAnswer(by, at, "", [Shown("answer", "This value cannot be read here.")])
        if self.is_approval:
            decision = decision_of(value)
            if not isinstance(decision, Approve):
                return GivenAnswer(by, at, "Rejected", entries({"reason": decision.reason} if decision.reason else {}))
            changes = _changes(self.question.data["arguments"], decision.arguments)
            return GivenAnswer(
                by, at, "Approved with changes" if changes else "Approved", entries(changes, IN_QUESTION)
            )
        if isinstance(value, bool):
            return GivenAnswer(by, at, "Approved" if value else "Rejected", [])
        has_fields = isinstance(value, Mapping) and value and all(isinstance(key, str) for key in value)
        return GivenAnswer(
            by, at, "", entries(value, IN_QUESTION) if has_fields else [shown("answer", value, IN_QUESTION)]
        )


def _changes(before: Mapping[str, Any], after: Mapping[str, Any] | None) -> dict[str, Any]:
    if after is None:
        return {}
    changed = {key: value for key, value in after.items() if key not in before or before[key] != value}
    return changed | {key: "(left out)" for key in before if key not in after}


def _digest(*parts: object) -> str:
    return hashlib.sha256(ascii(parts).encode()).hexdigest()[:14]


def with_card(questions: list[PendingResponse], special: Card | None) -> list[Card]:
    """The cards of a page, with the one that was just answered or refused at the place where it stood."""
    cards = [card for card in map(Card.of, questions) if not (special and card.key == special.key)]
    if special is None:
        return cards
    place = special.question._cursor if special.question else None
    before = sum(
        bool(place and card.question and card.question._cursor and card.question._cursor < place) for card in cards
    )
    return [*cards[:before], special, *cards[before:]]
