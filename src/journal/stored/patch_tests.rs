//! Checks that patched values read as they were written, and that their cost is bounded.

use fastrand::Rng;

use super::*;
use crate::value::Value;

fn noise(rng: &mut Rng, len: usize) -> Vec<u8> {
    let mut bytes = vec![0; len];
    rng.fill(&mut bytes);
    bytes
}

/// Returns the version after a write of `new`, and the write's stored size. The change is encoded and read back.
fn write(old: &Stored, new: &Blob) -> (Stored, usize) {
    let bytes = minicbor::to_vec(old.change_to(new.clone())).unwrap();
    let version = match minicbor::decode(&bytes).unwrap() {
        Change::Set(blob) => Some(Stored::Whole(blob)),
        Change::Keep => Some(old.clone()),
        Change::Extend(items) => Stored::grow(Some(old), &items),
        Change::Patch(patch) => old.patch(&patch),
        other => panic!("a write became {other:?}"),
    };
    (version.unwrap(), bytes.len())
}

/// Inserts, removes, replaces, moves or repeats some items.
fn edit(rng: &mut Rng, items: &mut Vec<Blob>, alphabet: u8) {
    let at = rng.usize(..=items.len());
    let end = (at + rng.usize(..4)).min(items.len());
    let new = Value::Bytes((0..rng.usize(..200)).map(|_| rng.u8(..=alphabet)).collect()).encode();
    match rng.u8(..40) {
        0 => items.truncate(at),
        1 => items.rotate_left(at),
        2..6 => drop(items.drain(at..end)),
        6..12 => drop(items.splice(at..end, [new])),
        12..16 => items.extend_from_within(at..end),
        16..28 => items.insert(at, new),
        _ => items.push(new),
    }
}

#[test]
fn every_version_reads_as_it_was_written() {
    let mut patched = 0;
    for seed in 0..60 {
        let mut rng = Rng::with_seed(seed);
        // Few different bytes make many false matches.
        let (alphabet, is_list) = ([0, 1, 255][rng.usize(..3)], rng.bool());
        let (mut items, mut versions) = (Vec::new(), vec![(Stored::Whole(Blob::none()), Blob::none())]);
        (0..80).for_each(|_| edit(&mut rng, &mut items, alphabet));
        for _ in 0..100 {
            (0..rng.usize(..4)).for_each(|_| edit(&mut rng, &mut items, alphabet));
            let list = Blob::list_of(&items);
            let new = if is_list { list } else { Blob::new([&[0xa1, 0][..], list.bytes()].concat()) };
            // Lanes write over versions that are not the newest.
            let base = if rng.u8(..10) == 0 { rng.usize(..versions.len()) } else { versions.len() - 1 };
            let (version, _) = write(&versions[base].0, &new);
            assert_eq!(version.is_list(), is_list, "seed {seed}");
            if let Stored::Patched(_) = version {
                assert_eq!(version.size(), new.bytes().len(), "seed {seed}");
                patched += 1;
            }
            versions.push((version, new));
        }
        assert!(versions.iter().all(|(version, written)| version.blob() == *written), "seed {seed}");
    }
    assert!(patched > 2_000, "only {patched} versions were patched");
}

#[test]
fn a_patch_applies_only_to_its_base() {
    let mut rng = Rng::with_seed(1);
    let first = Blob::list_of(&[Value::Bytes(noise(&mut rng, 5_000)).encode(), Value::Int(0).encode()]);
    let ending_in = |byte| Blob::new([&first.bytes()[..first.bytes().len() - 1], &[byte]].concat());
    let patch = Patch::between(ending_in(1).bytes(), ending_in(2).bytes()).unwrap();
    let patched = |byte| write(&Stored::Whole(first.clone()), &ending_in(byte)).0;
    let appended = |items| Stored::grow(Some(&patched(1)), &Blob::list_of(items)).unwrap();
    for base in [Stored::Whole(ending_in(1)), patched(1), appended(&[])] {
        assert_eq!(base.patch(&patch).unwrap().blob(), ending_in(2));
    }
    for other in [Stored::Whole(ending_in(3)), patched(2), patched(3), appended(&[Blob::none()])] {
        assert!(other.patch(&patch).is_none());
    }
}

#[test]
fn a_rewritten_value_is_a_plain_write() {
    let mut rng = Rng::with_seed(2);
    let [old, new] = [(); 2].map(|()| Value::Bytes(noise(&mut rng, 100_000)).encode());
    assert_eq!(Stored::Whole(old).change_to(new.clone()), Change::Set(new));
}

/// Returns every version of a dict that gains an item of `size` bytes in each step, and the bytes stored for them.
fn growing_dict(steps: u16, size: usize) -> (Vec<Stored>, usize) {
    let (mut rng, mut body) = (Rng::with_seed(3), Vec::new());
    let (mut versions, mut stored) = (vec![Stored::Whole(Blob::none())], 0);
    for count in 1..=steps {
        body.extend(noise(&mut rng, size));
        let new = Blob::new([&[0xb9][..], &count.to_be_bytes(), &body].concat());
        let (version, bytes) = write(versions.last().unwrap(), &new);
        versions.push(version);
        stored += bytes;
    }
    (versions, stored)
}

#[test]
fn the_versions_of_a_growing_value_share_their_bytes() {
    let (steps, size) = (600, 200);
    let (versions, stored) = growing_dict(steps, size);
    let final_size = usize::from(steps) * size;
    assert!(stored < final_size * 3 / 2, "{stored} bytes are stored");
    let (mut whole, mut pieces) = (0, 0);
    for version in &versions {
        match version {
            Stored::Patched(patched) => pieces += patched.layers().0[0],
            other => whole += other.size(),
        }
    }
    assert!(whole < 2 * final_size, "{whole} bytes are held whole");
    assert!(pieces < 20 * usize::from(steps), "{pieces} pieces are held");
}

#[test]
fn layers_and_dead_bytes_are_bounded() {
    let mut rng = Rng::with_seed(4);
    let mut bytes = noise(&mut rng, 20_000);
    let mut version = Stored::Whole(Blob::new(bytes.clone()));
    // A window moves over the bytes, so that nothing of a bottom value is in use after 100 steps.
    let (mut bottom, mut age, mut patched_versions) = (version.blob(), 0, 0);
    for _ in 0..400 {
        bytes = [&bytes[200..], &noise(&mut rng, 200)].concat();
        version = write(&version, &Blob::new(bytes.clone())).0;
        if let Stored::Patched(patched) = &version {
            let (layers, its_bottom) = patched.layers();
            assert!(layers.windows(2).all(|pair| pair[1] > 2 * pair[0]), "{layers:?}");
            (age, bottom) = (if *its_bottom == bottom { age + 1 } else { 0 }, its_bottom.clone());
            assert!(age < 100, "a value that is no longer used is still held");
            patched_versions += 1;
        }
    }
    assert!(patched_versions > 200, "only {patched_versions} versions were patched");
    assert_eq!(version.blob().bytes(), &bytes);
}

#[test]
fn a_long_history_of_a_patched_list_drops_without_recursion() {
    let list = |first| Blob::list_of(&[Value::Int(first).encode(), Value::Bytes(vec![0; 1 << 20]).encode()]);
    let (patched, item) = (write(&Stored::Whole(list(0)), &list(1)).0, Blob::list_of(&[Blob::none()]));
    let grown = (0..8_000).fold(patched, |list, _| Stored::grow(Some(&list), &item).unwrap());
    let Stored::Patched(patched) = &grown else { panic!("{grown:?} is not patched") };
    assert!(patched.layers().0.len() <= 13);
    assert_eq!(grown.blob().items().unwrap().len(), 8_002);
}
