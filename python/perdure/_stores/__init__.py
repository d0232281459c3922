"""Where runs are kept, and the user's own connections to the same database."""
