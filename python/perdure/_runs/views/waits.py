"""What a run waits for, in words."""

WAIT_WORDS = {
    "event": "event",
    "timer": "timer",
    "child": "child run",
    "limit": "limit",
    "queued_event": "a step to take the event",
}
