"""Images and documents, for a model or a person to look at."""

import re
from dataclasses import dataclass, field

from .checks import optional_text
from .errors import InvalidArgument
from .public import public

_MEDIA_TYPE = re.compile(r"[a-z0-9][\w!#$&^.+-]*/[a-z0-9][\w!#$&^.+-]*", re.ASCII)
# People write these, and the providers take only the registered names.
_ALIASES = {
    "image/jpg": "image/jpeg",
    "audio/x-wav": "audio/wav",
    "audio/mp3": "audio/mpeg",
    "application/x-pdf": "application/pdf",
}

#: The pictures that every provider and every browser takes, each with a pattern for its first bytes.
IMAGE_SIGNATURES = {
    "image/png": rb"\x89PNG\r\n\x1a\n",
    "image/jpeg": rb"\xff\xd8\xff",
    "image/gif": rb"GIF8[79]a",
    "image/webp": rb"RIFF....WEBP",
}
COMMON_IMAGES = tuple(IMAGE_SIGNATURES)


@public
@dataclass(frozen=True)
class Attachment:
    """An image or a document. It can be stored, sent to a model, returned by a tool and shown to a person.

    Args:
        data: The file's content.
        media_type: Its type, such as "image/png", "application/pdf" or "text/csv". It is kept in lower case, and
            without parameters such as `; charset=utf-8`.
        name: The file's name.

    Raises:
        InvalidArgument: An argument cannot be used.
    """

    data: bytes = field(repr=False)
    media_type: str
    name: str | None = None

    def __post_init__(self) -> None:
        if not isinstance(self.data, bytes | bytearray | memoryview):
            raise InvalidArgument(
                f"an Attachment's data must be bytes, not {type(self.data).__name__}; read a file with "
                "Path(...).read_bytes(), and encode text with .encode()"
            )
        kind = self.media_type.partition(";")[0].strip().lower() if isinstance(self.media_type, str) else ""
        if not _MEDIA_TYPE.fullmatch(kind):
            raise InvalidArgument(
                f"an Attachment's media_type must be like 'image/png' or 'application/pdf', not {self.media_type!r:.80}"
            )
        optional_text("an Attachment's name", self.name)
        object.__setattr__(self, "data", bytes(self.data))
        object.__setattr__(self, "media_type", _ALIASES.get(kind, kind))

    def __str__(self) -> str:
        """Describes the attachment without its content."""
        return f"(attachment{f' {self.name}' if self.name else ''}: {self.media_type}, {len(self.data):,} bytes)"


def digest_of(attachment: Attachment) -> str:
    """Identifies an attachment by all its fields. Runs store this, so it must not change."""
    import hashlib
    import json

    digest = hashlib.sha256(json.dumps([attachment.media_type, attachment.name]).encode())
    digest.update(attachment.data)
    return digest.hexdigest()
