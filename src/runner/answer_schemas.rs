//! Checks and compares answers by their JSON Schema.

use jsonschema::{ValidationError, error::ValidationErrorKind};
use serde_json::Value as Json;

use crate::{journal::Question, value::Blob};

const LONGEST_CAUSE: usize = 300;

/// Returns why the value does not fit the schema, if it does not.
pub fn schema_problem(schema: &Json, value: &Blob) -> Option<String> {
    let Some(value) = value.to_json() else { return Some("it cannot be written as JSON".into()) };
    // A pattern that only Python understands is left to the check that runs with the workflow's code.
    let validator = jsonschema::options().should_validate_formats(true).build(schema).ok()?;
    validator.validate(&value).err().map(|error| describe(&error))
}

fn describe(error: &ValidationError) -> String {
    let cause = match error.kind() {
        ValidationErrorKind::AnyOf { context } | ValidationErrorKind::OneOfNotValid { context } => {
            // An alternative of the right type says the most. Without one, the first is the usual one.
            let errors = || context.iter().filter_map(|errors| errors.first());
            let has_right_type = |inner: &&ValidationError| {
                inner.instance_path() != error.instance_path() || !matches!(inner.kind().keyword(), "type" | "pattern")
            };
            return errors().find(has_right_type).or(errors().next()).map_or_else(|| error.to_string(), describe);
        }
        ValidationErrorKind::Pattern { pattern } if pattern.len() > LONGEST_CAUSE / 5 => {
            format!("{} is not written in the expected form", error.instance())
        }
        _ => error.to_string(),
    };
    let cause: String = cause.chars().take(LONGEST_CAUSE).collect();
    match error.instance_path().as_str() {
        "" => cause,
        path => format!("at {path}, {cause}"),
    }
}

/// Whether two answers that fit the question mean the same, such as 40 and 40.0, or a field's default and no field.
pub(super) fn is_same_answer(question: &Question, one: &Blob, other: &Blob) -> bool {
    if one.canonical().ok() == other.canonical().ok() {
        return true;
    }
    let parse = |text: &str| serde_json::from_str::<Json>(text).unwrap_or_default();
    let schema = parse(&question.schema);
    let defaults =
        question.form.as_ref().and_then(|form| form.field_defaults.as_deref()).map(parse).unwrap_or_default();
    let with_defaults = |answer: &Blob| {
        let mut answer = answer.to_json()?;
        for (name, default) in defaults.as_object().into_iter().flatten() {
            answer.as_object_mut()?.entry(name).or_insert_with(|| default.clone());
        }
        Some(answer)
    };
    // Without a type, 40 and 40.0 are stored as they are, and differ.
    schema.as_object().is_some_and(|schema| !schema.is_empty())
        && with_defaults(one).zip(with_defaults(other)).is_some_and(|(one, other)| is_same(&schema, &one, &other))
}

fn is_same(schema: &Json, one: &Json, other: &Json) -> bool {
    let digits = |value| digits(schema, value);
    match (one, other) {
        (Json::Object(one), Json::Object(other)) => {
            let has_same =
                |(name, value)| other.get(name).is_some_and(|it| is_same(&schema["properties"][name], value, it));
            one.len() == other.len() && one.iter().all(has_same)
        }
        (Json::Array(one), Json::Array(other)) => {
            one.len() == other.len() && one.iter().zip(other).all(|(one, other)| is_same(&schema["items"], one, other))
        }
        _ => one == other || digits(one).is_some_and(|it| Some(it) == digits(other)),
    }
}

/// Returns a number as text without zeros at the end of its fraction. A `Decimal` may be given as text.
fn digits(schema: &Json, value: &Json) -> Option<String> {
    let text = match value {
        Json::Number(number) => number.to_string(),
        Json::String(text) if is_decimal(schema) => text.clone(),
        _ => return None,
    };
    let has_plain_fraction = text.contains('.') && !text.contains(['e', 'E']);
    Some(if has_plain_fraction { text.trim_end_matches('0').trim_end_matches('.').into() } else { text })
}

fn is_decimal(schema: &Json) -> bool {
    let options = || schema["anyOf"].as_array().into_iter().flatten();
    (options().any(|it| it["type"] == "number") && options().any(|it| it["pattern"].is_string()))
        || options().any(is_decimal)
}
