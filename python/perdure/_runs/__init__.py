"""Runs as their readers see them: scope, history, questions and events."""
