//! Checks the stored form of values, and that damaged bytes are refused.

use serde_json::json;

use super::{
    token::MAX_NESTING,
    tree::{Extension, Text},
    *,
};

fn extension(kind: &str, class: Option<&str>, payload: Value) -> Value {
    Value::Extension(Box::new(Extension { kind: kind.into(), class: class.map(Into::into), payload }))
}

fn dict<const N: usize>(entries: [(&str, Value); N]) -> Value {
    Value::Dict(entries.into_iter().map(|(key, value)| (key.into(), value)).collect())
}

fn canonical(value: Value) -> Vec<u8> {
    value.encode().canonical().unwrap()
}

fn one_of_each() -> Value {
    Value::List(vec![
        Value::None,
        Value::Bool(true),
        Value::Int(i64::MIN),
        Value::Int(i64::MAX),
        Value::BigInt { negative: true, magnitude: vec![1; 20] },
        Value::Float(f64::NEG_INFINITY),
        "a\0b".into(),
        Value::Str(Text::WithSurrogates(vec![0xed, 0xa0, 0x80])),
        Value::Bytes(vec![0xff]),
        Value::Tuple(vec![Value::List(vec![])]),
        Value::Set(vec![Value::Int(1), Value::Int(2)]),
        Value::FrozenSet(vec!["a".into()]),
        dict([("z", Value::Int(1)), ("a", Value::Int(2))]),
        extension("date", None, "2024-02-29".into()),
        extension("decimal", None, "1.50".into()),
        extension("enum", Some("shop.Color"), "RED".into()),
    ])
}

#[test]
fn every_variant_comes_back() {
    assert_eq!(one_of_each().encode().decode(), Ok(one_of_each()));
    assert_eq!(Blob::none().decode(), Ok(Value::None));
    assert_eq!(Blob::text("é").decode(), Ok("é".into()));
}

#[test]
fn the_format_is_fixed() {
    for (value, expected) in [
        (Value::Set(vec![Value::Int(2), Value::Int(1)]), "d90102820102"),
        (Value::Tuple(vec![Value::None]), "d81b82657475706c6581f6"),
        (extension("uuid", None, Value::Bytes(vec![7])), "d8254107"),
        (extension("enum", Some("m.C"), "A".into()), "d81b8364656e756d636d2e436141"),
    ] {
        assert_eq!(hex::encode(value.encode().bytes()), expected);
    }
}

#[test]
fn a_list_is_its_items_back_to_back() {
    let Value::List(items) = one_of_each() else { unreachable!() };
    let blobs: Vec<_> = items.iter().map(Value::encode).collect();
    assert_eq!(Blob::list_of(&blobs), one_of_each().encode());
    assert_eq!(one_of_each().encode().items(), Some(blobs));
    assert_eq!(Value::Tuple(items).encode().list_parts(), None);
}

#[test]
fn comparison_ignores_order_nan_bits_and_modules() {
    let nan = |bits| Value::Float(f64::from_bits(bits));
    let one = dict([("a", nan(0x7ff8 << 48)), ("b", dict([("x", Value::None), ("y", Value::Int(1))]))]);
    let other = dict([("b", dict([("y", Value::Int(1)), ("x", Value::None)])), ("a", nan(u64::MAX))]);
    assert_eq!(canonical(one), canonical(other));

    let member = |class| canonical(extension("enum", Some(class), "RED".into()));
    assert_eq!(member("__main__.Color"), member("shop.Color"));
    assert_ne!(member("shop.Flag"), member("shop.Color"));
}

#[test]
fn comparison_keeps_types_and_the_order_of_lists() {
    let pair = |a, b| vec![Value::Int(a), Value::Int(b)];
    assert_ne!(canonical(Value::List(pair(1, 2))), canonical(Value::List(pair(2, 1))));
    assert_ne!(canonical(Value::List(pair(1, 2))), canonical(Value::Tuple(pair(1, 2))));
    assert_ne!(canonical(Value::Int(1)), canonical(Value::Bool(true)));
}

#[test]
fn arrow_data_is_compared_by_its_digest() {
    let frame = |digest, bytes| {
        let payload = Value::List(vec![Value::Bytes(vec![digest]), Value::Bytes(vec![bytes])]);
        canonical(extension("polars.DataFrame", None, payload))
    };
    assert_eq!(frame(1, 1), frame(1, 2));
    assert_ne!(frame(1, 1), frame(2, 1));
}

#[test]
fn classes_are_found_at_any_depth_but_not_in_bytes() {
    let blob = one_of_each().encode();
    assert!(blob.has_classes());
    assert!(Blob::failed(&blob, "E", "m").has_classes());
    assert!(!Blob::failed(&Blob::none(), "E", "m").has_classes());
    assert!(!Value::Bytes(blob.bytes().to_vec()).encode().has_classes());
}

#[test]
fn only_json_shaped_values_have_json() {
    let largest = Value::BigInt { negative: false, magnitude: vec![0xff; 8] };
    let value = dict([("a", Value::List(vec![Value::None, Value::Float(0.5), "x".into(), largest]))]);
    assert_eq!(value.encode().to_json(), Some(json!({"a": [null, 0.5, "x", u64::MAX]})));
    for other in [
        Value::Float(f64::NAN),
        Value::Tuple(vec![]),
        Value::Bytes(vec![]),
        Value::Dict(vec![(Value::Int(1), Value::None)]),
        Value::BigInt { negative: false, magnitude: vec![1; 9] },
    ] {
        assert_eq!(Value::List(vec![other]).encode().to_json(), None);
    }
}

#[test]
fn nesting_is_bounded() {
    for opener in [&[0x81][..], &[0xa1, 0xf6], &[0xd8, 0x25]] {
        let nested = |levels| Blob::new([opener.repeat(levels), vec![0xf6]].concat());
        assert_eq!(nested(MAX_NESTING).decode().unwrap().encode(), nested(MAX_NESTING));
        assert!(nested(MAX_NESTING).canonical().is_ok());
        let abyss = nested(100_000);
        assert_eq!(abyss.decode(), Err(ValueError::TooDeep));
        assert_eq!(abyss.canonical(), Err(ValueError::TooDeep));
        assert_eq!(abyss.to_json(), None);
    }
}

#[test]
fn cut_padded_and_overlong_values_are_errors() {
    let whole = one_of_each().encode().bytes().clone();
    for length in 0..whole.len() {
        assert!(Blob::new(whole.slice(..length)).decode().is_err());
    }
    assert!(Blob::new([&whole[..], &[0]].concat()).decode().is_err());
    for header in [0x5b, 0x7b, 0x9b, 0xbb] {
        assert!(Blob::new([&[header][..], &[0xff; 8]].concat()).decode().is_err());
    }
}

#[test]
fn damaged_bytes_are_read_consistently_or_refused() {
    let mut random = fastrand::Rng::with_seed(1);
    let whole = one_of_each().encode();
    let mut refused = 0;
    for _ in 0..20_000 {
        let mut bytes = whole.bytes().to_vec();
        for _ in 0..random.usize(1..4) {
            let at = random.usize(..bytes.len());
            bytes[at] = random.u8(..);
        }
        let blob = Blob::new(bytes);
        let seen = (blob.canonical().ok(), blob.has_classes(), blob.to_json());
        match blob.decode().map(|value| value.encode()) {
            Ok(again) => assert_eq!(seen, (again.canonical().ok(), again.has_classes(), again.to_json())),
            Err(_) => {
                assert_eq!(seen.0, None);
                refused += 1;
            }
        }
    }
    assert!((1_000..19_000).contains(&refused), "both outcomes must be common, but {refused} values were refused");
}

#[test]
fn a_failure_has_the_bytes_that_python_reads() {
    let expected = "d81b82666661696c6564a2646974656df6656572726f72d81b82656572726f72a3\
                    64747970656145676d657373616765616d6974726163656261636b60";
    assert_eq!(hex::encode(Blob::failed(&Blob::none(), "E", "m").bytes()), expected);
}
