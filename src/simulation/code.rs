//! The user's code, which the host and the reference both run. Every result depends on the whole scope, so that a
//! wrong value anywhere shows.

use std::collections::BTreeMap;

use xxhash_rust::xxh3::xxh3_64;

use super::program::Step;
use crate::{
    engine::Behaviour,
    journal::Scope,
    value::{Blob, Value},
};

pub const LOG: &str = "log";
pub const DEFAULT: i64 = -1;
pub const SUBSTITUTE: i64 = -2;
/// An answer that a `human` step's code rejects.
pub const UNUSABLE: i64 = 0;

#[derive(Clone, Debug, PartialEq)]
pub enum Datum {
    None,
    Int(i64),
    /// The hash of some bytes.
    Bytes(u64),
    List(Vec<Datum>),
    Failed,
}

pub type Data = BTreeMap<String, Datum>;

impl Datum {
    pub fn of(blob: &Blob) -> Self {
        fn convert(value: Value) -> Datum {
            match value {
                Value::None => Datum::None,
                Value::Int(number) => Datum::Int(number),
                Value::Bytes(bytes) => Datum::Bytes(xxh3_64(&bytes)),
                Value::List(items) | Value::Tuple(items) => Datum::List(items.into_iter().map(convert).collect()),
                Value::Extension(extension) if extension.kind == "failed" => Datum::Failed,
                other => panic!("nothing wrote {other:?}"),
            }
        }
        convert(blob.decode().expect("a stored value can be read"))
    }

    pub fn items(&self) -> &[Datum] {
        if let Datum::List(items) = self { items } else { panic!("{self:?} is no list") }
    }
}

pub fn int(number: i64) -> Blob {
    Value::Int(number).encode()
}

/// Returns a value that is large enough to be patched: two lists with bytes between them.
pub fn document() -> Blob {
    let filler = (0..550_u32).flat_map(u32::to_be_bytes).collect();
    Value::Tuple(vec![Value::List(Vec::new()), Value::Bytes(filler), Value::List(Vec::new())]).encode()
}

/// Returns the document with this number added to both of its lists.
pub fn edit(document: &Blob, number: i64) -> Blob {
    let Ok(Value::Tuple(mut parts)) = document.decode() else { panic!("{document:?} is no document") };
    for part in &mut parts {
        if let Value::List(items) = part {
            items.push(Value::Int(number));
        }
    }
    Value::Tuple(parts).encode()
}

pub fn read(scope: &Scope) -> Data {
    scope.keys().iter().map(|key| (key.to_string(), Datum::of(&scope.get(key).unwrap().blob()))).collect()
}

pub fn digest(id: &str, scope: &Data) -> i64 {
    (xxh3_64(format!("{id}{scope:?}").as_bytes()) >> 34) as i64
}

/// Mixes into a digest what a call sees besides the scope: an agent's argument, or a planner's earlier rounds.
pub fn mix(digest: i64, seen: &[Datum]) -> i64 {
    if seen.is_empty() { digest } else { (xxh3_64(format!("{digest}{seen:?}").as_bytes()) >> 34) as i64 }
}

/// Describes a round as its planner sees it later. A pick that was skipped has no result.
pub fn round(memo: Datum, results: impl IntoIterator<Item = Option<Datum>>) -> Datum {
    let results = results.into_iter().map(|result| Datum::List(result.into_iter().collect()));
    Datum::List([memo].into_iter().chain(results).collect())
}

/// Returns the children that a planner picks in the round with this memo, each with its argument.
pub fn picks(step: &Step, memo: i64) -> impl Iterator<Item = (usize, Option<i64>)> {
    let count = [0, 1, 1, 2][memo.rem_euclid(4) as usize];
    // Each child of a parallel round is picked once, or it would write its keys in two branches.
    let (is_parallel, children) = (step.body.picks_in_parallel, step.children.len());
    (1..=if is_parallel { children.min(3) } else { count }).map(move |nth| {
        let bits = memo >> (8 * nth);
        let child = if is_parallel { memo as usize + nth } else { bits as usize };
        (child % children, Some(bits % 100).filter(|argument| argument % 5 > 0))
    })
}

pub fn result(digest: i64, answer: Option<&Datum>) -> i64 {
    digest + if let Some(Datum::Int(answer)) = answer { *answer } else { 0 }
}

pub fn arm(step: &Step, digest: i64) -> &'static str {
    let arms: &[_] =
        if let Behaviour::When = step.spec.behaviour { &["then", "otherwise"] } else { &["0", "1", "otherwise"] };
    arms[digest as usize % arms.len()]
}

pub fn is_met(digest: i64, pass: u32) -> bool {
    (digest + i64::from(pass)) % 3 == 0
}
