"""Reads the Markdown pages of the manual."""

import re
from pathlib import Path
from typing import NamedTuple

ROOT = Path(__file__).parents[2]
DOCS = ROOT / "docs"
TUTORIAL = DOCS / "tutorial.md"

_BLOCK = re.compile(r"^```(\w*)\n(.*?)^```$", re.MULTILINE | re.DOTALL)


class Block(NamedTuple):
    """A fenced block, with the last line of prose between it and the block before."""

    lead: str
    language: str
    text: str


def blocks(markdown):
    parts = _BLOCK.split(markdown)
    return [
        Block(prose.strip().rpartition("\n")[2], language, text)
        for prose, language, text in zip(parts[:-1:3], parts[1::3], parts[2::3], strict=True)
    ]
