//! Checks an answer against its JSON Schema.

use jsonschema::{ValidationError, error::ValidationErrorKind};
use serde_json::Value as Json;

use crate::value::Blob;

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
