"""`Attachment` as a value."""

import dataclasses
from pathlib import Path

import pytest

from perdure import Attachment, InvalidArgument
from perdure._values import encode

from .support import python, resume_elsewhere, round_trip

PROGRAM = """
from dataclasses import dataclass

import pydantic

from perdure import Attachment

@dataclass
class Claim:
    receipt: Attachment

class Letter(pydantic.BaseModel):
    files: list[Attachment]

def make():
    scan = Attachment(bytes(range(256)) * 100, "image/png", "Büro.png")
    return [scan, Claim(scan), Letter(files=[scan, Attachment(b"", "text/plain")]), {scan: {scan}}]

def check(value):
    assert value == make() and type(value[2].files[0]) is Attachment
"""

READER = """
from perdure import SqlStore

scan, claim, *_ = SqlStore("runs.db").get("r").scope["value"]
print(type(scan).__name__, len(scan.data), type(claim).__name__, claim.data["receipt"] == scan)
"""


def test_it_comes_back_equal_in_another_process_even_one_without_the_classes_around_it(tmp_path):
    resume_elsewhere(tmp_path, PROGRAM)
    assert python("-c", READER, cwd=tmp_path) == "Attachment 25600 Opaque True"


def test_it_is_stored_under_its_public_name():
    attachment = Attachment(b"1", "image/png")
    assert round_trip(attachment) == attachment and b"perdure.Attachment" in bytes(encode(attachment, "value"))


@pytest.mark.parametrize(
    ("given", "kept"),
    [
        ("IMAGE/PNG", "image/png"),
        (" text/csv ; charset=utf-8", "text/csv"),
        ("image/JPG", "image/jpeg"),
        ("audio/mp3", "audio/mpeg"),
        ("audio/x-wav", "audio/wav"),
        ("image/svg+xml", "image/svg+xml"),
        ("application/vnd.ms-excel", "application/vnd.ms-excel"),
    ],
)
def test_a_media_type_is_normalised(given, kept):
    assert Attachment(b"1", given).media_type == kept


@pytest.mark.parametrize(
    ("argument", "values"),
    [
        ("data", ["text", Path("a.png"), None, 3, [1]]),
        ("media_type", ["", "png", "image/", "image/*", "a/b/c", "a/b\r\nc: d", 'a/b"', "é/é", b"a/b", None]),
        ("name", ["", 3, Path("a.png"), "\ud800"]),
    ],
)
def test_a_bad_argument_is_refused_by_name(argument, values):
    for value in values:
        with pytest.raises(InvalidArgument, match=f"Attachment's {argument}"):
            Attachment(**{"data": b"1", "media_type": "image/png", argument: value})


@pytest.mark.parametrize("wrap", [lambda buffer: buffer, memoryview], ids=["bytearray", "memoryview"])
def test_it_cannot_change(wrap):
    buffer = bytearray(b"1")
    attachment = Attachment(wrap(buffer), "image/png")
    buffer[0] = 0
    assert type(attachment.data) is bytes and {attachment} == {Attachment(b"1", "image/png")}
    assert attachment != Attachment(b"2", "image/png")
    with pytest.raises(dataclasses.FrozenInstanceError):
        attachment.data = b"2"


def test_its_repr_and_str_hold_no_content():
    attachment = Attachment(b"SECRET" * 200, "text/plain", "a.txt")
    assert repr(attachment) == "Attachment(media_type='text/plain', name='a.txt')"
    assert str(attachment) == "(attachment a.txt: text/plain, 1,200 bytes)"
    assert str(Attachment(b"SECRET", "text/plain")) == "(attachment: text/plain, 6 bytes)"
