"""Everything public has a docstring, whose `Args:` names its parameters.

ruff checks the style of docstrings. It takes whatever a private module defines for private, and so misses absent ones.
"""

import dataclasses
import functools
import inspect
import re

import pytest

import perdure
import perdure.adapters
import perdure.otel
import perdure.testing
import perdure.ui

EXPORTS = {
    f"{package.__name__}.{name}": getattr(package, name)
    for package in (perdure, perdure.testing, perdure.ui, perdure.otel, perdure.adapters)
    for name in package.__all__
    if callable(getattr(package, name))
}
# Only Perdure makes their instances, so their constructors' parameters are not public.
MADE_BY_PERDURE = {"Context", "Recorder", "Run", "Scope", "StateLog", "Step", "Turn"}


def own_bases(cls):
    return [
        base for base in cls.__mro__ if base.__module__.partition(".")[0] == "perdure" or base.__module__ == __name__
    ]


def section(docstring, title):
    """The names that a section of the docstring describes."""
    found = re.search(rf"^{title}:\n((?: +.*\n?|\n)*)", docstring, re.MULTILINE)
    return re.findall(r"^    \*{0,2}(\w+):", found[1], re.MULTILINE) if found else []


def parameters(function, is_method):
    return list(inspect.signature(function).parameters)[is_method:]


def argument_problems(described, expected):
    yield from (f"{name} is not described" for name in expected if name not in described)
    yield from (f"{name} is described, but is no parameter" for name in described if name not in expected)


def function_problems(function, docstring, owner=None, is_method=False):
    if not docstring:
        yield "there is no docstring"
        return
    expected = parameters(function, is_method)
    if "\n" not in docstring and function.__name__.startswith("a"):
        # An async method may name its sync twin instead, if that has the same parameters.
        twins = [getattr(owner, name, None) for name in re.findall(r"`(\w+)`", docstring)]
        if any(
            inspect.isfunction(twin) and twin is not function and parameters(twin, True) == expected for twin in twins
        ):
            return
    yield from argument_problems(section(docstring, "Args"), expected)


def constructor_problems(cls):
    docstring = inspect.cleandoc(vars(cls).get("__doc__") or "")
    if not docstring or docstring.startswith(f"{cls.__name__}("):  # A dataclass writes that one for itself.
        yield "there is no docstring"
    elif dataclasses.is_dataclass(cls):
        fields = [field.name for field in dataclasses.fields(cls) if not field.name.startswith("_")]
        yield from argument_problems(section(docstring, "Args") + section(docstring, "Attributes"), fields)
    elif inspect.isfunction(constructor := vars(cls).get("__init__")) and cls.__name__ not in MADE_BY_PERDURE:
        described = section(docstring, "Args") or section(inspect.cleandoc(constructor.__doc__ or ""), "Args")
        yield from argument_problems(described, parameters(constructor, True))


def member_problems(cls, name):
    definitions = [vars(base)[name] for base in own_bases(cls) if name in vars(base)]
    member = definitions[0]
    # An override without a docstring inherits one.
    docstring = inspect.cleandoc(next((each.__doc__ for each in definitions if each.__doc__), ""))
    if isinstance(member, property | functools.cached_property):
        yield from [] if docstring else ["there is no docstring"]
    elif inspect.isfunction(function := getattr(member, "__func__", member)):
        yield from function_problems(function, docstring, cls, not isinstance(member, staticmethod))


def problems(value):
    if not inspect.isclass(value):
        return list(function_problems(value, inspect.getdoc(value)))
    names = {name for base in own_bases(value) for name in vars(base) if not name.startswith("_")}
    in_members = [f"{name}: {problem}" for name in sorted(names) for problem in member_problems(value, name)]
    return [*constructor_problems(value), *in_members]


@pytest.mark.parametrize("name", EXPORTS)
def test_everything_public_is_described(name):
    assert problems(EXPORTS[name]) == []


def test_what_is_absent_or_out_of_date_is_found():
    class Base:
        """Its docstring does not serve a subclass."""

        @property
        def inherited(self): ...

    class Sample(Base):
        def send(self, to, text):
            """Sends a message.

            Args:
                to: Whom to send it to.
                body: What to send.
            """

        async def asend(self, to, text):
            """The async form of `send`."""

        async def apost(self, url):
            """The async form of `send`."""

    assert problems(Sample) == [
        "there is no docstring",
        "apost: url is not described",
        "inherited: there is no docstring",
        "send: text is not described",
        "send: body is described, but is no parameter",
    ]
