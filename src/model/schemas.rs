//! JSON Schemas in the forms that the providers take. Replies and arguments are still checked against the originals.

use serde_json::{Map, Value, json};

use super::json::{fields, items, remove, text};

const UNIONS: [&str; 3] = ["anyOf", "oneOf", "allOf"];
const COMMON_FORMATS: &[&str] = &["date-time", "time", "date", "duration", "email", "hostname", "ipv4", "ipv6", "uuid"];
const NOT_IN_STRICT_MODE: &[&str] =
    &["allOf", "not", "if", "prefixItems", "uniqueItems", "contains", "propertyNames", "patternProperties"];
/// How many references and unions deep the root of a tool's schema is followed, since it may refer to itself.
const MAX_ROOT_DEPTH: u32 = 4;

/// The schemas directly inside this one.
fn subschemas(schema: &mut Value) -> Vec<&mut Value> {
    let mut found = Vec::new();
    for (keyword, value) in schema.as_object_mut().into_iter().flatten() {
        match (keyword.as_str(), value) {
            ("properties" | "$defs" | "definitions", Value::Object(members)) => found.extend(members.values_mut()),
            ("anyOf" | "oneOf" | "allOf" | "prefixItems", Value::Array(options)) => found.extend(options),
            ("items" | "additionalProperties", inner @ Value::Object(_)) => found.push(inner),
            _ => {}
        }
    }
    found
}

/// Changes each schema in the tree, the outer ones first. It stops at the first that cannot be changed.
fn rewrite(schema: &mut Value, change: &impl Fn(&mut Value) -> Option<()>) -> Option<()> {
    change(schema)?;
    subschemas(schema).into_iter().try_for_each(|inner| rewrite(inner, change))
}

fn has_type(schema: &Value, name: &str) -> bool {
    schema["type"] == name || items(&schema["type"]).iter().any(|listed| listed == name)
}

/// Moves keywords into the description, so that the model still reads them.
fn describe(schema: &mut Value, is_moved: impl Fn(&str, &Value) -> bool) {
    let moved: Vec<_> =
        fields(schema).filter(|(name, value)| is_moved(name, value)).map(|(name, _)| name.clone()).collect();
    let shown = |name: &String| match remove(schema, name).unwrap_or_default() {
        Value::String(text) => format!("{name}: {text}"),
        value => format!("{name}: {value}"),
    };
    if !moved.is_empty() {
        let keywords = moved.iter().map(shown).collect::<Vec<_>>().join(", ");
        schema["description"] = format!("{}\n\n{{{keywords}}}", text(&schema["description"])).trim_start().into();
    }
}

/// Makes a schema one that constrained decoding can follow. That is impossible for one that allows any value or any
/// key: closing it, as the providers' SDKs would, forces the model to give an empty object.
fn close(schema: &mut Value) -> Option<()> {
    if let Some(options) = remove(schema, "oneOf") {
        schema["anyOf"] = options;
    }
    ["type", "anyOf", "allOf", "$ref", "enum", "const"].iter().find_map(|keyword| schema.get(keyword))?;
    if has_type(schema, "object") {
        let is_open = schema.get("additionalProperties").is_some_and(|others| others != false);
        schema.get("properties").filter(|_| !is_open)?;
        schema["additionalProperties"] = false.into();
    }
    Some(())
}

/// The output schema for OpenAI's two APIs, in strict mode if that can express it.
pub fn openai_format(original: &Value) -> Value {
    let make_strict = |schema: &mut Value| {
        close(schema)?;
        if NOT_IN_STRICT_MODE.iter().any(|keyword| schema.get(keyword).is_some()) {
            return None;
        }
        if has_type(schema, "object") {
            schema["required"] = fields(&schema["properties"]).map(|(name, _)| name.as_str()).collect();
        }
        if schema["default"].is_null() {
            remove(schema, "default");
        }
        describe(schema, |name, value| name == "format" && !COMMON_FORMATS.contains(&text(value)));
        // A reference may have no keywords beside it.
        if fields(schema).count() > 1
            && let Some(target) = remove(schema, "$ref")
        {
            schema["anyOf"] = json!([{"$ref": target}]);
        }
        Some(())
    };
    let mut strict = original.clone();
    let is_strict = rewrite(&mut strict, &make_strict).is_some();
    json!({"name": "reply", "schema": if is_strict { &strict } else { original }, "strict": is_strict})
}

/// The output schema for Anthropic's API, or `None` if that cannot express it.
pub fn anthropic_format(original: &Value) -> Option<Value> {
    let is_taken = |name: &str, value: &Value| match name {
        "format" => value == "uri" || COMMON_FORMATS.contains(&text(value)),
        "minItems" => value == 0 || value == 1,
        "type" | "anyOf" | "allOf" | "enum" | "const" | "$ref" | "$defs" | "title" | "description" => true,
        "properties" | "required" | "additionalProperties" | "items" => true,
        _ => false,
    };
    let simplify = |schema: &mut Value| {
        close(schema)?;
        if schema.get("enum").or(schema.get("const")).is_some() {
            remove(schema, "type");
        }
        describe(schema, |name, value| !is_taken(name, value));
        Some(())
    };
    let mut schema = original.clone();
    rewrite(&mut schema, &simplify).map(|()| json!({"type": "json_schema", "schema": schema}))
}

/// A tool's parameters as every provider takes them: one object with properties, in which each list has `items`.
pub fn tool_parameters(original: &Value) -> Value {
    let mut schema = if original.is_object() { original.clone() } else { json!({}) };
    let (properties, required) = members(original, original, MAX_ROOT_DEPTH);
    remove(&mut schema, "$ref");
    describe(&mut schema, |name, _| UNIONS.contains(&name) || ["enum", "not"].contains(&name));
    (schema["type"], schema["properties"]) = ("object".into(), properties.into());
    if !required.is_empty() {
        schema["required"] = required.into();
    }
    let add_items = |schema: &mut Value| {
        if has_type(schema, "array") && schema.get("items").is_none() {
            schema["items"] = json!({});
        }
        Some(())
    };
    rewrite(&mut schema, &add_items);
    schema
}

/// Returns the properties that an object may have in any of its variants, and those that it needs in all of them.
fn members(schema: &Value, root: &Value, depth: u32) -> (Map<String, Value>, Vec<Value>) {
    let mut properties = schema["properties"].as_object().cloned().unwrap_or_default();
    let mut required = items(&schema["required"]).to_vec();
    let Some(depth) = depth.checked_sub(1) else { return (properties, required) };
    let target = text(&schema["$ref"]).strip_prefix('#').and_then(|pointer| root.pointer(pointer));
    // Each group is a list of variants, of which one applies.
    let certain = target.into_iter().chain(items(&schema["allOf"])).map(std::slice::from_ref);
    for group in certain.chain([items(&schema["anyOf"]), items(&schema["oneOf"])]) {
        let variants: Vec<_> = group.iter().map(|variant| members(variant, root, depth)).collect();
        for name in variants.iter().flat_map(|(offered, _)| offered.keys()) {
            let mut options: Vec<_> = variants.iter().filter_map(|(offered, _)| offered.get(name)).collect();
            options.dedup();
            properties.entry(name).or_insert(if let [only] = options[..] {
                only.clone()
            } else {
                json!({"anyOf": options})
            });
        }
        for name in variants.iter().flat_map(|(_, needed)| needed) {
            if !required.contains(name) && variants.iter().all(|(_, needed)| needed.contains(name)) {
                required.push(name.clone());
            }
        }
    }
    (properties, required)
}
