//! Puts JSON together from pieces, also in fields that we know nothing about.

use serde_json::Value;

use super::json::{field_mut, fields};

/// Whether a field's pieces are always joined. In other fields, a piece that equals all before it is a repeat.
fn is_running_text(name: &str) -> bool {
    name.starts_with("reasoning")
        || ["content", "text", "thinking", "summary", "refusal", "transcript", "arguments", "partial_json"]
            .contains(&name)
}

/// Adds the next piece of a streamed object.
pub fn add(whole: &mut Value, piece: Value) {
    add_field("", whole, piece);
}

fn add_field(name: &str, whole: &mut Value, piece: Value) {
    match (whole, piece) {
        (_, Value::Null) => {}
        (Value::String(whole), Value::String(piece)) if is_running_text(name) || *whole != piece => *whole += &piece,
        (whole, Value::Object(pieces)) if !pieces.is_empty() || whole.is_object() => {
            pieces.into_iter().for_each(|(name, piece)| add_field(&name, field_mut(whole, &name), piece));
        }
        (Value::Array(entries), Value::Array(pieces)) => {
            for piece in pieces {
                match entries.last_mut().filter(|last| continues(last, &piece)) {
                    Some(last) => add(last, piece),
                    None => entries.push(piece),
                }
            }
        }
        (whole, piece) => *whole = piece,
    }
}

/// A piece continues a list's last entry unless the two disagree in more than their running text.
fn continues(entry: &Value, piece: &Value) -> bool {
    let is_blank = |value: &Value| value.is_null() || value == "";
    let agrees = |(name, value): (&String, &Value)| {
        is_running_text(name) || is_blank(value) || is_blank(&entry[name]) || entry[name] == *value
    };
    entry.is_object() && piece.is_object() && fields(piece).all(agrees)
}

/// Takes over the values that `newer` has, since later events omit or blank what earlier ones said.
pub fn update(known: &mut Value, newer: &Value) {
    match newer {
        Value::Object(newer) => newer.iter().for_each(|(name, value)| update(field_mut(known, name), value)),
        blank if blank.is_null() || blank == "" || blank == 0 => {}
        _ => *known = newer.clone(),
    }
}

/// Merges two objects. Lists are joined, and any other value of `more` wins.
pub fn extend(whole: &mut Value, more: Value) {
    match (whole, more) {
        (Value::Array(items), Value::Array(more)) => items.extend(more),
        (whole @ Value::Object(_), Value::Object(more)) => {
            more.into_iter().for_each(|(name, value)| extend(&mut whole[&name], value));
        }
        (whole, more) => *whole = more,
    }
}
