//! Any input gives a value or an error: no panic, no hang and no huge allocation.

use std::{
    alloc::{GlobalAlloc, Layout, System},
    cell::Cell,
    fmt::Debug,
    sync::{Arc, mpsc},
    time::Duration,
};

use bytes::Bytes;
use fastrand::Rng;
use xxhash_rust::xxh3::xxh3_64_with_seed;

use super::{code, schedule::simulate, world::RUN_IDS};
use crate::{
    database::Dialect,
    journal::{Entry, Stored},
    retriever::extract,
    runner::StoreClient,
    store::MemoryStore,
    value::{Blob, Patch, Value},
    world::RealWorld,
};

const TIMEOUT: Duration = Duration::from_secs(10);
const MOST_BYTES: usize = 32 << 20;

thread_local!(static LARGEST: Cell<usize> = const { Cell::new(0) });

/// Notes each thread's largest request, which the system might grant without complaint.
struct TrackingAllocator;

#[global_allocator]
static ALLOCATOR: TrackingAllocator = TrackingAllocator;

// SAFETY: every request goes to the system's allocator unchanged.
unsafe impl GlobalAlloc for TrackingAllocator {
    unsafe fn alloc(&self, layout: Layout) -> *mut u8 {
        if layout.size() > MOST_BYTES {
            LARGEST.set(layout.size());
        }
        unsafe { System.alloc(layout) }
    }

    unsafe fn dealloc(&self, pointer: *mut u8, layout: Layout) {
        unsafe { System.dealloc(pointer, layout) }
    }
}

/// Checks that `read` survives each input. It runs on a thread of its own, so that a hang can be reported with its
/// input.
fn survives<T: Clone + Debug + Send + 'static>(inputs: impl IntoIterator<Item = T>, read: fn(T)) {
    let ((give, given), (report, reports)) = (mpsc::channel(), mpsc::channel());
    std::thread::spawn(move || {
        for input in given {
            read(input);
            let _ = report.send(LARGEST.take());
        }
    });
    for input in inputs {
        give.send(input.clone()).unwrap();
        match reports.recv_timeout(TIMEOUT) {
            Ok(0) => {}
            Ok(bytes) => panic!("{bytes} bytes were allocated for {input:?}"),
            Err(mpsc::RecvTimeoutError::Timeout) => panic!("it hangs on {input:?}"),
            Err(mpsc::RecvTimeoutError::Disconnected) => panic!("it panics on {input:?}"),
        }
    }
}

fn noise(rng: &mut Rng) -> Vec<u8> {
    (0..rng.usize(..60)).map(|_| rng.u8(..)).collect()
}

fn mutate(rng: &mut Rng, bytes: &mut Vec<u8>) {
    // These CBOR headers announce a large or an unbounded length.
    const HEADERS: [u8; 10] = [0x1b, 0x3b, 0x5b, 0x7b, 0x9a, 0x9b, 0xbb, 0x9f, 0xbf, 0xd8];
    for _ in 0..rng.usize(1..3) {
        let at = rng.usize(..=bytes.len());
        let (end, header) = ((at + 1).min(bytes.len()), HEADERS[rng.usize(..HEADERS.len())]);
        let (end, new) = match rng.u8(..8) {
            0 => (rng.usize(at..=bytes.len()), Vec::new()),
            1 => (at, bytes[rng.usize(..=at)..at].to_vec()),
            2 => (end, [vec![header], vec![[0x0f, 0x7f, 0xff][rng.usize(..3)]; 8]].concat()),
            3 => (at, vec![[0x81, header][rng.usize(..2)]; rng.usize(..3_000)]),
            4 => (end, vec![rng.u8(..)]),
            _ => (end, bytes[at..end].iter().map(|byte| byte ^ (1 << rng.u8(..3))).collect()),
        };
        bytes.splice(at..end, new);
    }
}

/// Recomputes a damaged entry's checksum, so that the damage reaches the decoder.
fn reseal(mut bytes: Vec<u8>, seq: usize) -> Bytes {
    if bytes.len() >= 10 {
        let sum = xxh3_64_with_seed(&bytes[10..], (seq as u64) << 8 | u64::from(bytes[1]));
        bytes[2..10].copy_from_slice(&sum.to_be_bytes());
    }
    bytes.into()
}

fn client() -> StoreClient {
    StoreClient::new(Arc::new(MemoryStore::default()), Arc::new(RealWorld), 1)
}

/// Returns sound journals. If they did not fold, damage to them would never reach the fold either.
fn journals() -> Vec<Vec<Bytes>> {
    let all = (0..30).map(|seed| simulate(seed, false).entries);
    let journals: Vec<_> = all.filter(|entries| (1..80).contains(&entries.len())).collect();
    assert!(journals.iter().all(|entries| matches!(client().fold(RUN_IDS[0], entries), Ok(Some(_)))));
    journals
}

fn fold(entries: Vec<Bytes>) {
    if let Ok(Some(journal)) = client().fold(RUN_IDS[0], &entries) {
        let state = journal.state;
        drop((state.summary(), state.branches.merged().keys(), state.questions.answerable(0).count()));
        state.branches.live_values().into_iter().for_each(|(_, value)| read_value(value));
    }
}

fn read_value(blob: Blob) {
    drop((blob.decode(), blob.canonical(), blob.to_json(), blob.has_classes(), blob.items()));
    let stored = Stored::Whole(blob.clone());
    drop(Stored::grow(Some(&stored), &blob).map(|grown| (stored.change_to(grown.blob()), grown.change_to(blob))));
}

#[test]
fn any_bytes_as_an_entry() {
    let mut rng = Rng::with_seed(1);
    let inputs = (0..10_000).map(|_| reseal([vec![1; rng.usize(..2)], vec![0; 25], noise(&mut rng)].concat(), 0));
    survives(inputs, |bytes| fold(vec![bytes]));
}

#[test]
fn journals_with_a_damaged_entry() {
    let (mut rng, journals) = (Rng::with_seed(2), journals());
    assert_eq!(reseal(journals[0][0].to_vec(), 0), journals[0][0], "the checksum has changed");
    let inputs = (0..5_000).map(|_| {
        let mut entries = journals[rng.usize(..journals.len())].clone();
        let seq = rng.usize(..entries.len());
        let mut bytes = entries[seq].to_vec();
        mutate(&mut rng, &mut bytes);
        entries[seq] = reseal(bytes, seq);
        entries
    });
    survives(inputs, fold);
}

#[test]
fn sound_records_in_any_order() {
    let mut rng = Rng::with_seed(3);
    let decode = |(bytes, seq): (&Bytes, u64)| Entry::decode(bytes, seq, None).unwrap().unwrap();
    let journals: Vec<Vec<_>> =
        journals().iter().map(|entries| entries.iter().zip(0..).map(decode).collect()).collect();
    let inputs = (0..3_000).map(|_| {
        let [own, other] = [(); 2].map(|()| &journals[rng.usize(..journals.len())]);
        let mut records: Vec<_> = own.iter().flat_map(|entry| entry.records.clone()).collect();
        for _ in 0..rng.usize(1..4) {
            let (from, to) = (rng.usize(..records.len()), rng.usize(1..=records.len()));
            match rng.u8(..4) {
                0 => records.truncate(to),
                1 => records.swap(from, to - 1),
                2 => records.insert(to, records[from].clone()),
                _ => drop(records.splice(to..to, other[rng.usize(..other.len())].records.clone())),
            }
        }
        vec![Entry { records, ..own[0].clone() }.encode(0)]
    });
    survives(inputs, fold);
}

#[test]
fn any_bytes_as_a_value() {
    let mut rng = Rng::with_seed(4);
    let parts = vec![Value::Float(0.5), "é".into(), Value::Bytes(vec![1]), Value::Set(vec![Value::Int(-7)])];
    let whole = Value::Dict(vec![("k".into(), Value::Tuple(parts))]).encode();
    let whole = Blob::list_of(&[Blob::failed(&whole, "E", "m"), whole]);
    let inputs = (0..10_000).map(|_| {
        let mut bytes = if rng.bool() { noise(&mut rng) } else { whole.bytes().to_vec() };
        mutate(&mut rng, &mut bytes);
        Blob::new(bytes)
    });
    survives(inputs, read_value);
}

#[test]
fn damaged_patches() {
    let mut rng = Rng::with_seed(6);
    let versions: Vec<_> =
        std::iter::successors(Some(code::document()), |old| Some(code::edit(old, 7))).take(5).collect();
    let patch = |pair: &[Blob]| minicbor::to_vec(Patch::between(pair[0].bytes(), pair[1].bytes()).unwrap()).unwrap();
    let patches: Vec<_> = versions.windows(2).map(patch).collect();
    let inputs = (0..5_000).map(|_| {
        let mut damaged = patches.clone();
        mutate(&mut rng.fork(), &mut damaged[rng.usize(..patches.len())]);
        (versions[0].clone(), damaged)
    });
    survives(inputs, |(base, patches)| {
        patches.iter().try_fold(Stored::Whole(base), |old, bytes| {
            let new = old.patch(&minicbor::decode(bytes).ok()?)?;
            assert!(new.blob().bytes().len() == new.size() && new.size() <= old.size() + bytes.len());
            Some(new)
        });
    });
}

fn find_sql(reply: String) {
    for dialect in [Dialect::Sqlite, Dialect::Postgres, Dialect::MySql] {
        extract(dialect, &reply);
    }
}

#[test]
fn any_text_as_a_reply() {
    const PIECES: &str = "SELECT |select |Select |WITH a AS |FROM t |WHERE |DELETE |VALUES |UNION |CASE |NOT |IN |x|1|\
        (|)|[|]|,|;|:|.|*|'|\"|`|```|```sql\n|````|--|#|/*|*/|/*!|$$|$a$|\\|E'|U&'|\n|\n\n|\r|\t| |<think>|</think>|\
        <sql>|</|>|CANNOT_ANSWER|This |é|İ|ß|\u{feff}|\u{2028}|\u{301}|\0|😀";
    let (mut rng, pieces) = (Rng::with_seed(5), PIECES.split('|').collect::<Vec<_>>());
    let inputs = (0..5_000).map(|_| {
        let mut reply = String::from(["", "SELECT "][rng.usize(..2)]);
        for _ in 0..rng.usize(..25) {
            match rng.u8(..20) {
                0 => reply.push(rng.char(..)),
                _ => reply.push_str(pieces[rng.usize(..pieces.len())]),
            }
        }
        reply
    });
    survives(inputs, find_sql);
}

/// What opens a level and what closes it. A parser that backtracks does worst when the levels are never closed.
const NESTINGS: [(&str, &str); 24] = [
    ("(", ")"),
    ("(SELECT ", ")"),
    ("* FROM (SELECT ", ")"),
    ("* FROM ((SELECT ", "))"),
    ("f(", ")"),
    ("1 IN (", ")"),
    ("1 + ", ""),
    ("- ", ""),
    ("NOT ", ""),
    ("NOT (", ")"),
    ("CASE WHEN ", " THEN 1 END"),
    ("CASE ", " END"),
    ("CAST(", " AS int)"),
    ("POSITION(", " IN a)"),
    ("SUBSTRING(", " FROM 1)"),
    ("EXISTS (SELECT ", ")"),
    ("ARRAY[", "]"),
    ("a[", "]"),
    ("a.", ""),
    ("INTERVAL ", " DAY"),
    ("1 UNION SELECT ", ""),
    ("(WITH a AS (SELECT ", ") SELECT 1)"),
    ("/*", "*/"),
    ("```\nSELECT ", "\n```"),
];

fn nested((open, close): (&str, &str)) -> impl Iterator<Item = String> {
    [12, 22, 45, 1_000].into_iter().flat_map(move |depth| {
        let opened = format!("SELECT {}", open.repeat(depth));
        [format!("{opened}1{}", close.repeat(depth)), format!("{opened},")]
    })
}

#[test]
fn deeply_nested_replies() {
    let from = [12, 22, 45].map(|depth| format!("SELECT * FROM {}t,", "(".repeat(depth)));
    survives(NESTINGS.into_iter().flat_map(nested).chain(from), find_sql);
}

#[test]
fn deeply_nested_joins() {
    survives([12, 30].map(|depth| format!("SELECT * FROM {}1", "(t JOIN ".repeat(depth))), find_sql);
}
