"""Decorators as people write them."""

import functools

import tenacity


def traced(function):
    @functools.wraps(function)
    def wrapper(*args, **kwargs):
        traced.calls += 1
        return function(*args, **kwargs)

    return wrapper


traced.calls = 0
retried = tenacity.retry(stop=tenacity.stop_after_attempt(2), reraise=True)
