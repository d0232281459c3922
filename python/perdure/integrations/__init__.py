"""Makes the agents and stacks of other libraries durable. Each module is an extra, and imports its library."""
