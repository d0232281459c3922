"""One call of the user's code: its arguments, its context and its transaction."""
