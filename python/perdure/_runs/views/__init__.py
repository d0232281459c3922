"""Workflows and runs, as people see them."""
