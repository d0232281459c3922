//! Decides whether this target gets the lock protection of `src/sqlite/locks`, and compiles the part that is C.

use std::env;

const SHIM: &str = "src/sqlite/locks/variadic.c";

fn main() {
    println!("cargo::rerun-if-changed={SHIM}");
    println!("cargo::rustc-check-cfg=cfg(ofd_locks)");
    let target = |property| env::var(format!("CARGO_CFG_TARGET_{property}")).expect("Cargo describes the target");
    if matches!(&*target("OS"), "linux" | "macos") && target("POINTER_WIDTH") == "64" {
        println!("cargo::rustc-cfg=ofd_locks");
        cc::Build::new().file(SHIM).compile("perdure_variadic");
    }
}
