//! Records the questions that a step puts to people, and gives each its id.

use std::collections::HashSet;

use super::{Ask, Behaviour, Call, Plan, QuestionDraft, planner::Recorder};
use crate::{
    journal::{Asked, Awaited, Carried, Kind, Millis, Name, Notes, Question, Record, Resolution, State, Wait, Write},
    value::Value,
};

/// Records a question whose answer is the step's result. It comes from a `human` step, or an agent returned it.
pub fn ask_for_result(recorder: &mut Recorder, plan: &Plan, call: &Call, draft: QuestionDraft, writes: Vec<Write>) {
    let timeout = match plan.nodes[call.node].spec.behaviour {
        Behaviour::Human { timeout, .. } => timeout,
        _ => None,
    };
    let base = base_id(recorder.state, plan, call, draft.name.as_ref());
    let mut question = question_from(draft, timeout, recorder.now);
    // A question that was reopened for a refused answer keeps its id, under which people are answering it.
    let can_use = |earlier: &Asked| {
        earlier.step == call.step && (earlier.resolution == Resolution::Open || earlier.question.reads_like(&question))
    };
    question.id = numbered_ids(&base, &call.indices)
        .find(|id| is_unused_or(recorder.state, id, can_use))
        .expect("the ids never run out");
    record_question(recorder, call, question, writes);
}

/// Reopens the question whose answer was to be the step's result.
pub fn reject_result(recorder: &mut Recorder, call: &Call, reason: String) {
    let latest = recorder.state.questions_of(&call.step).rfind(|asked| asked.question.asked_as.is_none());
    if let Some(asked) = latest {
        recorder.record(Record::Rejected { question: asked.question.id.clone(), reason });
    }
}

/// Records that an agent waits at these calls of `ctx.ask` and `ctx.sleep`.
pub fn pause(recorder: &mut Recorder, plan: &Plan, call: &Call, asks: Vec<Ask>) {
    let mut names = HashSet::new();
    let mut awaited = indexmap::IndexSet::new();
    let (mut new, mut until) = (Vec::new(), None);
    for ask in asks {
        match ask {
            Ask::Open(id) => {
                names.extend(recorder.state.questions.get(&id).and_then(|asked| asked.question.asked_as.clone()));
                awaited.insert(id);
            }
            Ask::Timer { name, duration } => {
                until = until.into_iter().chain([start_timer(recorder, call, name, duration)]).min()
            }
            Ask::New { draft, timeout, rejects } => {
                if let Some((question, reason)) = rejects {
                    recorder.record(Record::Rejected { question, reason });
                }
                names.extend(draft.name.clone());
                let base = base_id(recorder.state, plan, call, draft.name.as_ref());
                let mut question =
                    Question { asked_as: draft.name.clone(), ..question_from(draft, timeout, recorder.now) };
                question.id = numbered_ids(&base, &call.indices)
                    .find(|id| !awaited.contains(id) && can_use_id(recorder.state, call, id, &question))
                    .expect("the ids never run out");
                awaited.insert(question.id.clone());
                new.push(question);
            }
        }
    }

    let is_left_open = |asked: &&Asked| asked.resolution == Resolution::Open && !awaited.contains(&asked.question.id);
    let left_open: Vec<_> = recorder.state.questions_of(&call.step).filter(is_left_open).collect();
    let before = recorder.state.steps.get(&call.step).details();
    let has_timer = until.is_some() || before.wait.as_ref().is_some_and(|wait| wait.until.is_some());
    // A step that asks one question at a time needs no record beyond the question itself.
    if new.len() != 1 || awaited.len() != 1 || before.awaited.len() > 1 || !left_open.is_empty() || has_timer {
        // A question that the agent did not reach this time stays open, unless it has been reworded.
        let is_reworded = |asked: &&Asked| asked.question.asked_as.as_ref().is_some_and(|name| names.contains(name));
        let (reworded, kept): (Vec<_>, Vec<_>) = left_open.into_iter().partition(is_reworded);
        let withdrawn = reworded.iter().map(|asked| asked.question.id.clone()).collect();
        awaited.extend(kept.iter().map(|asked| asked.question.id.clone()));
        let questions = Some(Awaited { open: awaited.into_iter().collect(), withdrawn });
        let wait = Wait { until, event: None, questions };
        recorder.record(Record::Waiting { step: call.step.clone(), lane: call.lane.clone(), wait });
    }
    new.into_iter().for_each(|question| record_question(recorder, call, question, Vec::new()));
}

/// Returns the end of a timer, and records it if this is the first time that the agent has come to it.
fn start_timer(recorder: &mut Recorder, call: &Call, name: Name, duration: Millis) -> Millis {
    timer_end(&recorder.state.steps.get(&call.step).details().notes, &name).unwrap_or_else(|| {
        let (step, lane, until) = (call.step.clone(), call.lane.clone(), recorder.now + duration);
        recorder.record(Record::Noted { step, lane, name, value: Value::Int(until).encode(), is_failure: None });
        until
    })
}

pub fn timer_end(notes: &Notes, name: &str) -> Option<Millis> {
    if let Ok(Value::Int(until)) = notes.get(name)?.1.decode() { Some(until) } else { None }
}

/// Builds a question from a draft. The caller gives it its id.
fn question_from(
    QuestionDraft { prompt, data, schema, answer_type, form, .. }: QuestionDraft,
    timeout: Option<Millis>,
    now: Millis,
) -> Question {
    let deadline = timeout.map(|timeout| now + timeout);
    Question { id: Name::default(), prompt, data, schema, answer_type, deadline, asked_as: None, form }
}

/// Returns a question's id without its indices. If two steps choose one id, the second is told apart by its step's
/// name.
fn base_id(state: &State, plan: &Plan, call: &Call, name: Option<&Name>) -> Name {
    let node = &plan.nodes[call.node];
    let is_free = |id: &Name| is_unused_or(state, &id.indexed(&call.indices), |asked| asked.step == call.step);
    let is_human_step =
        |id: &Name| plan.nodes.iter().any(|node| node.name == *id && node.spec.behaviour.kind() == Kind::Human);
    let plain = match name {
        Some(name) => Some(format!("{}{name}", node.prefix).into()).filter(|id| !is_human_step(id)),
        None => Some(node.name.clone()),
    };
    plain.filter(is_free).unwrap_or_else(|| format!("{}:{}", node.name, name.map_or("gate", |name| name)).into())
}

/// Whether no question has had this id, or the one that has it passes `test`. A trimmed one belongs to another step.
fn is_unused_or(state: &State, id: &Name, test: impl FnOnce(&Asked) -> bool) -> bool {
    state.questions.get(id).map_or_else(|| !state.questions.was_trimmed(id), test)
}

/// Returns the ids `ok`, `ok#2`, `ok#3` and so on, each with the step's indices.
fn numbered_ids(base: &Name, indices: &[u32]) -> impl Iterator<Item = Name> {
    let later = (2..).map(move |number| Name::from(format!("{base}#{number}")));
    [base.clone()].into_iter().chain(later).map(|id| id.indexed(indices))
}

/// Whether the question may use this id. A reworded question needs a new one, so that an answer to the old form cannot
/// reach it.
fn can_use_id(state: &State, call: &Call, id: &Name, question: &Question) -> bool {
    is_unused_or(state, id, |earlier| {
        earlier.step == call.step
            && !matches!(earlier.resolution, Resolution::Answered(_))
            && earlier.question.reads_like(question)
    })
}

/// Records a question, and also its answer if this run is a fork whose origin answered the same question.
fn record_question(recorder: &mut Recorder, call: &Call, question: Question, writes: Vec<Write>) {
    let is_same = |Carried { question: earlier, .. }: &&Carried| {
        // An approval also showed the defaults of the tool's arguments.
        let shown = earlier.form.as_ref().and_then(|form| form.arguments_schema.as_deref());
        earlier.id == question.id
            && earlier.reads_like(&question)
            && shown.is_none_or(|it| Some(it) == question.arguments_schema())
    };
    let carried = recorder.state.carried.iter().find(is_same).cloned();
    recorder.record(Record::Asked {
        step: call.step.clone(),
        lane: call.lane.clone(),
        question: Box::new(question),
        writes,
    });
    if let Some(Carried { question, value, by, with }) = carried {
        recorder.record(question.answered(value, by, with));
    }
}
