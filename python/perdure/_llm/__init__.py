"""Agents and planners that ask a model. Each model call and each tool call is a record of its own."""
