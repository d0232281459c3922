//! Judges an answer by its question, and says what it adds to the run.

use serde_json::Value as Json;

use super::{answer_schemas::schema_problem, same_answers::is_same_answer};
use crate::{
    error::{Error, Result},
    journal::{Asked, Decision, Millis, Name, Question, Record, Resolution, State, is_same_person},
    value::{Blob, Value},
};

/// A value, or the reason why the host could not encode it.
type Checked = std::result::Result<Blob, String>;

#[derive(Clone)]
pub struct Answer {
    pub question: Name,
    /// The value as it is, which a question without a type stores.
    pub exact: Checked,
    /// The value as JSON-shaped data, which a typed question stores.
    pub plain: Checked,
    pub by: Option<String>,
    /// The class's name, if the value is an `Approve` or a `Reject`.
    pub decision_class: Option<String>,
}

/// Returns the records of these answers. Each is judged as if those before it had been recorded.
pub(super) fn records(state: &State, answers: &[Answer], now: Millis) -> Result<Vec<Record>> {
    let (before, mut state, mut records) = (state, state.clone(), Vec::new());
    for answer in answers {
        let record = answer.record(&state, now).map_err(|error| match error {
            Error::AlreadyAnswered(_) if answer.record(before, now).is_ok() => Error::AlreadyAnswered(format!(
                "{:?} of run {:?} is given two different answers",
                answer.question, before.start.run_id
            )),
            error => error,
        });
        if let Some(record) = record? {
            state.apply(&record, now, 0).expect("the question has been asked");
            records.push(record);
        }
    }
    Ok(records)
}

impl Answer {
    pub(super) fn can_be_judged_by(&self, state: &State) -> bool {
        state.questions.get(&self.question).is_some_and(|asked| {
            asked.votes.iter().map(|vote| &vote.value).chain(asked.answer()).all(|it| it.placeholder().is_none())
        })
    }

    /// Returns `None` if this answer has been recorded already.
    fn record(&self, state: &State, now: Millis) -> Result<Option<Record>> {
        let (id, run_id) = (&self.question, &state.start.run_id);
        let Some(asked) = state.questions.get(id).filter(|asked| asked.resolution != Resolution::Withdrawn) else {
            let open: Vec<_> = state.questions.answerable(now).take(10).map(|asked| &asked.question.id).collect();
            let what = if state.questions.get(id).is_some() { "has withdrawn" } else { "has not asked" };
            return Err(Error::NoSuchPending(format!(
                "run {run_id:?} {what} {id:?}; it is {}, and its open questions are {open:?}",
                state.status().label()
            )));
        };
        let checked = self.value_for(&asked.question);
        let is_repeat_of = |earlier| checked.as_ref().is_ok_and(|new| is_same_answer(&asked.question, new, earlier));
        let invalid = |cause| {
            Error::InvalidAnswer(format!(
                "that does not answer {id:?} of run {run_id:?}: {cause}. It is still open; its schema says what fits"
            ))
        };
        match &asked.resolution {
            Resolution::Answered(earlier) if is_repeat_of(earlier) => Ok(None),
            Resolution::Answered(_) => {
                let by = if asked.by.is_empty() { String::new() } else { format!(" from {:?}", asked.by.join(", ")) };
                Err(Error::AlreadyAnswered(format!(
                    "{id:?} of run {run_id:?} already has another answer{by}, which stands; the run's history shows it"
                )))
            }
            Resolution::Open if !asked.is_overdue(now) => {
                checked.and_then(|value| self.count(asked, value)).map_err(invalid)
            }
            _ => Err(Error::QuestionExpired(format!(
                "the deadline of {id:?} in run {run_id:?} has passed, so the run goes on without an answer"
            ))),
        }
    }

    /// Returns the value to store, or why it does not fit the question.
    fn value_for(&self, question: &Question) -> Checked {
        let schema: Json = serde_json::from_str(&question.schema).unwrap_or_default();
        if schema.as_object().is_none_or(|schema| schema.is_empty()) {
            return self.exact.clone();
        }
        let plain = self.plain.clone()?;
        let is_boolean = schema["type"] == "boolean";
        // As the fields of another class, a rejection could pass for an approval.
        if let Some(class) = self.decision_class.as_ref().filter(|_| !is_boolean)
            && !question
                .answer_type
                .as_ref()
                .is_some_and(|described| described.contains(&format!("\"perdure.{class}\"")))
        {
            return Err(format!("{class} answers only an approval or a yes-or-no question"));
        }
        let may_decide = is_boolean && (self.decision_class.is_some() || question.is_approval());
        let decision = may_decide.then(|| Decision::of(&plain)).flatten();
        match (decision, question.arguments_schema()) {
            (Some(Decision::Approve), _) => checked(&schema, Value::Bool(true).encode()),
            (Some(Decision::Reject), _) => checked(&schema, Value::Bool(false).encode()),
            (Some(Decision::ApproveWith(arguments)), Some(schema)) => {
                checked(&serde_json::from_str(schema).unwrap_or_default(), arguments)
                    .map_err(|cause| format!("the arguments do not fit the tool: {cause}"))?;
                Ok(plain)
            }
            (Some(Decision::RejectWithReason), Some(_)) => Ok(plain),
            (Some(_), None) => Err("it takes only yes or no, and has no place for arguments or a reason".into()),
            (None, Some(_)) => Err("an approval takes True, False, Approve(arguments) or Reject(reason)".into()),
            (None, None) => checked(&schema, plain),
        }
    }

    /// Returns the record of a value that fits an open question. It closes the question once the quorum is reached.
    fn count(&self, asked: &Asked, value: Blob) -> std::result::Result<Option<Record>, String> {
        let (question, quorum) = (self.question.clone(), asked.question.quorum());
        if quorum == 1 {
            return Ok(Some(asked.question.answered(value, self.by.clone(), None)));
        }
        let by = self.by.clone().filter(|by| !by.trim().is_empty());
        let by = by.ok_or_else(|| format!("{quorum} different people have to agree, so give by= with a name"))?;
        let agreeing = asked.votes.iter().filter(|vote| is_same_answer(&asked.question, &vote.value, &value));
        let with: Vec<_> = agreeing.map(|vote| vote.by.clone()).collect();
        Ok(match with.iter().any(|name| is_same_person(name, &by)) {
            true => None,
            false if with.len() + 1 < quorum as usize => Some(Record::Voted { question, value, by }),
            false => Some(asked.question.answered(value, Some(by), Some(with))),
        })
    }
}

fn checked(schema: &Json, value: Blob) -> Checked {
    schema_problem(schema, &value).map_or(Ok(value), Err)
}
