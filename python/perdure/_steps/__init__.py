"""The kinds of step. Each describes itself to Rust, and has a method for every task that Rust may give it."""
