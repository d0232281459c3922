//! Tells whether two answers mean the same, for a quorum and for a repeated answer.

use std::sync::LazyLock;

use regex::Regex;
use serde_json::{Value as Json, json};

use crate::{journal::Question, value::Blob};

/// The most references and unions that are followed at one place. A schema may refer to itself.
const DEEPEST_UNION: u8 = 8;

/// Both answers must fit the question.
pub(super) fn is_same_answer(question: &Question, one: &Blob, other: &Blob) -> bool {
    if one.canonical().ok() == other.canonical().ok() {
        return true;
    }
    let schema = question.form.as_ref().and_then(|form| form.schema.as_ref()).unwrap_or(&question.schema);
    let root: Json = serde_json::from_str(schema).unwrap_or_default();
    let meaning = |answer: &Blob| Some(normal_form(&root, &root, answer.to_json()?));
    // Without a type, 40 and 40.0 are stored as they are, and differ.
    root.as_object().is_some_and(|schema| !schema.is_empty())
        && meaning(one).is_some_and(|it| Some(it) == meaning(other))
}

fn options<'a>(root: &'a Json, schema: &'a Json, depth: u8) -> Vec<&'a Json> {
    let target = schema["$ref"].as_str().and_then(|path| root.pointer(path.strip_prefix('#')?));
    let inner = ["anyOf", "oneOf"].into_iter().filter_map(|word| schema[word].as_array()).flatten().chain(target);
    let inner = inner.filter(|_| depth < DEEPEST_UNION).flat_map(|option| options(root, option, depth + 1));
    [schema].into_iter().chain(inner).collect()
}

/// Returns the value with its defaults filled in, its sets in order, and one spelling for each number and time.
fn normal_form(root: &Json, schema: &Json, value: Json) -> Json {
    let options = options(root, schema, 0);
    // Among several kinds of object or list, it is not known which one the value is.
    let only = |kind: &str| match options.iter().filter(|option| option["type"] == kind).collect::<Vec<_>>()[..] {
        [option] => *option,
        _ => &Json::Null,
    };
    let pattern = only("string")["pattern"].as_str();
    match value {
        Json::Object(mut fields) => {
            let object = only("object");
            for (name, field) in object["properties"].as_object().into_iter().flatten() {
                if let Some(default) = field.get("default") {
                    fields.entry(name).or_insert_with(|| default.clone());
                }
            }
            fields.sort_keys();
            let normal = |(name, value): (String, Json)| {
                let schema = object["properties"].get(&name).unwrap_or(&object["additionalProperties"]);
                (name, normal_form(root, schema, value))
            };
            Json::Object(fields.into_iter().map(normal).collect())
        }
        Json::Array(items) => {
            let array = only("array");
            let normal = |(at, item)| normal_form(root, array["prefixItems"].get(at).unwrap_or(&array["items"]), item);
            let mut items: Vec<_> = items.into_iter().enumerate().map(normal).collect();
            if array["uniqueItems"] == true {
                items.sort_by_cached_key(Json::to_string);
            }
            Json::Array(items)
        }
        Json::Number(number) => number_form(&number.to_string()),
        // A `Decimal` may be given as text.
        Json::String(text) if pattern.is_some() && !only("number").is_null() => number_form(&text),
        Json::String(text) if pattern.is_some_and(|pattern| pattern.contains("[Zz]")) => time_form(&text).into(),
        other => other,
    }
}

fn number_form(text: &str) -> Json {
    let has_plain_fraction = text.contains('.') && !text.contains(['e', 'E']);
    json!({ "\0number": if has_plain_fraction { text.trim_end_matches('0').trim_end_matches('.') } else { text } })
}

fn time_form(text: &str) -> String {
    static WITHOUT_SECONDS: LazyLock<Regex> =
        LazyLock::new(|| Regex::new(r"^((?:[^T]*T)?\d\d:\d\d)($|[+-])").expect("the pattern is valid"));
    let text = text.to_uppercase().replace(' ', "T").replace('Z', "+00:00");
    WITHOUT_SECONDS.replace(&text, "$1:00$2").into()
}
