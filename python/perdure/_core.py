"""Stands in for the extension module, which Python imports instead wherever it has been built."""

raise ImportError("Perdure's Rust core has not been built; run `make develop`, or install the package with pip")
