//! Lenient readers of JSON, for which a missing or mistyped field is an empty one.

use std::sync::LazyLock;

use regex::bytes::{Captures, Regex};
use serde_json::Value;

/// Parses JSON. An integer beyond 64 bits becomes text, since as a float it would lose digits.
pub fn parse(json: &[u8]) -> Option<Value> {
    static STRING_OR_NUMBER: LazyLock<Regex> =
        LazyLock::new(|| Regex::new(r#"(?s-u)"(?:[^"\\]|\\.)*"|-?\d[\d.eE+-]*"#).expect("the pattern is valid"));
    // The shortest such integer has 19 digits, and nearly no body has that many in a row.
    if json.split(|byte| !byte.is_ascii_digit()).all(|digits| digits.len() < 19) {
        return serde_json::from_slice(json).ok();
    }
    let exact = STRING_OR_NUMBER.replace_all(json, |found: &Captures| {
        let is_integer = found[0].iter().all(|byte| byte.is_ascii_digit() || *byte == b'-');
        let is_too_large = is_integer && serde_json::from_slice(&found[0]).ok().is_none_or(|it: Value| it.is_f64());
        if is_too_large { [b"\"", &found[0], b"\""].concat() } else { found[0].to_vec() }
    });
    serde_json::from_slice(&exact).ok()
}

pub fn text(value: &Value) -> &str {
    value.as_str().unwrap_or_default()
}

pub fn count(value: &Value) -> u64 {
    value.as_u64().unwrap_or_default()
}

pub fn items(value: &Value) -> &[Value] {
    value.as_array().map_or(&[], Vec::as_slice)
}

pub fn fields(value: &Value) -> impl Iterator<Item = (&String, &Value)> {
    value.as_object().into_iter().flatten()
}

/// The text of a message's content, which is text itself or a list of parts.
pub fn text_of(content: &Value) -> String {
    items(content).iter().map(|part| text(&part["text"])).chain([text(content)]).collect()
}

/// Returns the value as a list that can be changed. Anything else becomes an empty list first.
pub fn list_mut(value: &mut Value) -> &mut Vec<Value> {
    if !value.is_array() {
        *value = Value::Array(Vec::new());
    }
    value.as_array_mut().expect("it is a list now")
}

/// Returns an object's field to be changed. Anything but an object becomes an empty one first.
pub fn field_mut<'a>(value: &'a mut Value, name: &str) -> &'a mut Value {
    if !value.is_object() {
        *value = Value::Null;
    }
    &mut value[name]
}

pub fn remove(value: &mut Value, name: &str) -> Option<Value> {
    value.as_object_mut()?.shift_remove(name)
}

/// Returns an object without its null fields.
pub fn without_nulls(mut value: Value) -> Value {
    value.as_object_mut().into_iter().for_each(|fields| fields.retain(|_, field| !field.is_null()));
    value
}
