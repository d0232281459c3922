"""Turns the result of an MCP call into a tool's result. The tool has had its effect, so odd content raises nothing."""

from __future__ import annotations

import base64
import contextlib
import json
import mimetypes
import re
from collections.abc import Iterator
from itertools import groupby
from typing import Any
from urllib.parse import unquote

from ..._base.attachments import IMAGE_SIGNATURES, Attachment
from ..._base.errors import InvalidArgument
from ..._base.escaping import printable
from ..._text import shortened

Part = str | Attachment

_UNKNOWN_TYPE = "application/octet-stream"
_SIGNATURES = {**IMAGE_SIGNATURES, "application/pdf": rb"%PDF-", "audio/wav": rb"RIFF....WAVE", "audio/mpeg": rb"ID3"}
# The official SDK and the reference servers put a value that is not an object under one of these keys.
_WRAPPERS = (["result"], ["content"])
# This much is shown of content that cannot be read.
_EXCERPT = 1000


def value_of(result: Any) -> Any:
    """Text, structured content if there is nothing else, an attachment, or a list of texts and attachments."""
    parts = _content(result)
    if parts in ([], [""]):
        return result.structured_content
    parts = _joined([*parts, *_structured_text(result)])
    return parts[0] if len(parts) == 1 else parts


def error_text(result: Any) -> str:
    """All that a result says, with a description in the place of each attachment."""
    return "\n".join(map(str, _joined([*_content(result), *_structured_text(result)])))


def repair(result: Any) -> None:
    """Mends the content of a result as it came from the server, since the client refuses it all for one bad block."""
    from mcp.types import CallToolResult

    content = result.get("content") if isinstance(result, dict) else None
    if not isinstance(content, list):
        return
    for index, block in enumerate(content):
        if isinstance(block, dict):
            holder = block["resource"] if isinstance(block.get("resource"), dict) else block
            if ("data" in holder or "mimeType" in holder) and not isinstance(holder.get("mimeType"), str):
                holder["mimeType"] = ""
        try:
            CallToolResult.model_validate({"content": [block]})
        except ValueError:
            content[index] = {"type": "text", "text": _json(block)}


def _content(result: Any) -> list[Part]:
    return [part for block in result.content for part in _parts(block)]


def _joined(parts: list[Part]) -> list[Part]:
    """Makes one text of texts that follow each other."""
    joined: list[Part] = []
    for is_text, group in groupby(parts, lambda part: isinstance(part, str)):
        members = list(group)
        joined += ["\n".join(map(str, members))] if is_text else members
    return [part for part in joined if part != ""]


def _parts(block: Any) -> Iterator[Part]:
    if block.type == "text":
        yield block.text
    elif block.type in ("image", "audio"):
        yield _binary(block.type, block.data, block.mime_type)
    elif block.type == "resource":
        resource = block.resource
        yield f"Resource {resource.uri}{f' ({resource.mime_type})' if resource.mime_type else ''}:"
        if hasattr(resource, "text"):
            yield resource.text
        else:
            name = printable(unquote(re.split("[?#]", str(resource.uri))[0].rpartition("/")[2]))
            yield _binary("resource", resource.blob, resource.mime_type, name or None)
    elif block.type == "resource_link":
        size = None if block.size is None else f"{block.size:,} bytes"
        details = ", ".join(filter(None, [block.name, block.title, block.mime_type, size]))
        yield f"Link to {block.uri} ({details}){f': {block.description}' if block.description else ''}"
    else:
        yield _json(_as_sent(block))


def _binary(kind: str, encoded: str, declared: str | None, name: str | None = None) -> Part:
    """Decodes base64, also as a data URL, in lines, without padding or in the alphabet for URLs."""
    if prefix := re.match(r"data:([^,]*);base64,", encoded):
        declared = declared or prefix[1]
    digits = "".join(encoded[prefix.end() if prefix else 0 :].split()).rstrip("=")
    try:
        data = base64.b64decode(digits + "=" * (-len(digits) % 4), altchars=b"-_", validate=True)
    except ValueError:
        return f"({kind} that is not valid base64: {shortened(encoded, _EXCERPT)})"
    return Attachment(data, _media_type(data, declared, name), name) if data else f"(empty {kind})"


def _media_type(data: bytes, declared: str | None, name: str | None) -> str:
    """The declared type if it is usable, or else what the content or the name suggests."""
    found = next((kind for kind, start in _SIGNATURES.items() if re.match(start, data, re.DOTALL)), None)
    try:
        kind = Attachment(b"", declared or _UNKNOWN_TYPE).media_type
    except InvalidArgument:
        kind = _UNKNOWN_TYPE
    # Providers refuse an image that is declared as another kind of image.
    if found and (kind == _UNKNOWN_TYPE or (kind.startswith("image/") and found in IMAGE_SIGNATURES)):
        return found
    if kind == _UNKNOWN_TYPE and name:
        with contextlib.suppress(ValueError):
            guess, compression = mimetypes.guess_type(name)
            return guess if guess and not compression else kind
    return kind


def _structured_text(result: Any) -> list[str]:
    """The structured content as JSON, unless the other content already says all of it."""
    if (data := result.structured_content) in (None, {}):
        return []
    if not result.content:
        return [_json(data)]
    texts = [block.text for block in result.content if block.type == "text"]
    blocks = [_as_sent(block) for block in result.content]
    is_wrapped = isinstance(data, dict) and list(data) in _WRAPPERS
    for value in [data, *data.values()] if is_wrapped else [data]:
        # A server may send each item of a list as a block, and may repeat the blocks themselves as its data.
        items = value if isinstance(value, list) else [value]
        is_itemised = bool(items) and len(items) == len(texts) and all(map(_says, texts, items))
        are_blocks = _holds(blocks, items) and all(item.get("type") for item in items)
        if is_itemised or are_blocks or any(_says(text, value) for text in texts):
            return []
    return [_json(data)]


def _says(text: str, value: Any) -> bool:
    """Whether the text is the value itself, or JSON that holds all of it."""
    try:
        return text == value or _holds(json.loads(text), value)
    except (ValueError, RecursionError):
        return False


def _holds(whole: Any, value: Any) -> bool:
    """Whether the two are equal, except that objects in `whole` may have more keys, and may leave out null ones."""
    if isinstance(value, dict):
        return isinstance(whole, dict) and all(_holds(whole.get(key), item) for key, item in value.items())
    if isinstance(value, list):
        return isinstance(whole, list) and len(whole) == len(value) and all(map(_holds, whole, value))
    # NaN is not equal to itself, and becomes null in strict JSON.
    return bool(whole == value or (whole != whole and (value is None or value != value)))


def _as_sent(block: Any) -> Any:
    return block.model_dump(mode="json", by_alias=True, exclude_none=True)


def _json(value: Any) -> str:
    return json.dumps(value, ensure_ascii=False, default=str)
