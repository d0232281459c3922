"""Workers and clients under random faults, and an audit of what they leave. See `python -m storm --help`."""
