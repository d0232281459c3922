//! Reads the sources, and checks that imports point down the layers and form no circles.

use std::{
    collections::{BTreeMap, BTreeSet},
    fs,
    path::Path,
};

/// The top-level modules, lowest first. The folders are in the order of `docs/architecture.md`.
const LAYERS: &str = "error value journal process caller_runs world sqlite database store engine model retriever \
    runner bindings simulation layers";

/// Each file's module, such as `["bindings", "job"]`, with the modules that it names.
type Imports = BTreeMap<Vec<String>, BTreeSet<Vec<String>>>;

fn read_sources(folder: &Path, module: &[String], sources: &mut BTreeMap<Vec<String>, String>) {
    for path in fs::read_dir(folder).unwrap().map(|entry| entry.unwrap().path()) {
        let name = path.file_stem().unwrap().to_str().unwrap().to_owned();
        let module = if name == "mod" || name == "lib" { module.to_vec() } else { [module, &[name]].concat() };
        if path.is_dir() {
            read_sources(&path, &module, sources);
        } else if path.extension().is_some_and(|extension| extension == "rs") {
            sources.insert(module, fs::read_to_string(path).unwrap());
        }
    }
}

/// Returns every path in the code, with groups expanded: `a::{b, c}` gives `a::b` and `a::c`.
fn paths(source: &str) -> Vec<Vec<String>> {
    // In a file's own tests, `super` means the file itself.
    let code = source.split("\nmod tests {").next().unwrap();
    let code = code.lines().filter(|line| !line.trim_start().starts_with("//")).collect::<Vec<_>>().join(" ");
    let (mut paths, mut groups, mut path) = (Vec::new(), Vec::<Vec<String>>::new(), Vec::new());
    let code = code.replace("::", "\0");
    for piece in code.split_inclusive(|c: char| !c.is_alphanumeric() && c != '_' && c != '*') {
        let (word, end) = piece.split_at(piece.char_indices().last().unwrap().0);
        path.extend((!word.is_empty()).then(|| word.to_owned()));
        match end {
            "\0" => continue,
            "{" => groups.push(if word.is_empty() { path.clone() } else { Vec::new() }),
            "}" => drop(groups.pop()),
            _ => {}
        }
        paths.extend((!word.is_empty() && path.len() > 1).then_some(path));
        path = groups.last().cloned().unwrap_or_default();
    }
    paths
}

/// An item that is imported through a `mod.rs` counts as that file's, even if it is only re-exported there.
fn imports() -> Imports {
    let mut sources = BTreeMap::new();
    // Cargo runs tests in the package's root. A path that is compiled in may name another clone with the same target.
    read_sources(Path::new("src"), &[], &mut sources);
    let resolve = |from: &Vec<String>, path: Vec<String>| {
        let mut module = from.clone();
        for part in path {
            match &*part {
                "crate" => module.clear(),
                "super" => drop(module.pop()),
                "self" => {}
                _ if sources.contains_key(&[&module[..], std::slice::from_ref(&part)].concat()) => module.push(part),
                _ => break,
            }
        }
        Some(module).filter(|module| module != from && !module.is_empty())
    };
    let named = |from, source| paths(source).into_iter().filter_map(|path| resolve(from, path)).collect();
    sources.iter().map(|(module, source)| (module.clone(), named(module, source))).collect()
}

fn imports_itself(imports: &Imports, module: &Vec<String>) -> bool {
    let (mut seen, mut next) = (BTreeSet::new(), vec![module]);
    while let Some(from) = next.pop() {
        next.extend(imports[from].iter().filter(|to| seen.insert(*to)));
    }
    seen.contains(module)
}

#[test]
fn imports_point_down_the_layers() {
    let layer = |module: &[String]| {
        let position = LAYERS.split_whitespace().position(|name| name == module[0]);
        position.unwrap_or_else(|| panic!("add {} to LAYERS", module[0]))
    };
    let mut upwards = Vec::new();
    for (from, named) in imports().iter().filter(|(from, _)| !from.is_empty()) {
        let higher = named.iter().filter(|to| layer(to) > layer(from));
        upwards.extend(higher.map(|to| format!("{} imports {}", from.join("::"), to.join("::"))));
    }
    assert!(upwards.is_empty(), "these imports point upwards: {upwards:#?}");
}

#[test]
fn bindings_and_retriever_have_no_import_circles() {
    let imports = imports();
    for folder in ["bindings", "retriever"] {
        let modules = imports.keys().filter(|module| module.first().is_some_and(|top| top == folder));
        assert!(modules.clone().any(|module| !imports[module].is_empty()), "no import was found in {folder}");
        let circular: Vec<_> =
            modules.filter(|module| imports_itself(&imports, module)).map(|module| module.join("::")).collect();
        assert!(circular.is_empty(), "these modules import each other in a circle: {circular:#?}");
    }
}
