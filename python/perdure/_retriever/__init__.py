"""Plain-language questions to a relational database. The work is done in Rust."""
