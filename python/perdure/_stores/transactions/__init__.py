"""Entries that commit on the user's own connection, together with the user's writes."""
