"""Drives runs: the dispatcher, workflows, workers and streams."""
