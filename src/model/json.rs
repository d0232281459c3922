//! Lenient readers of JSON, for which a missing or mistyped field is an empty one.

use serde_json::Value;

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
