"""Decode the text files that users write: manifests, config files and sweep files."""

import chardet

from raydent.errors import RaydentError

# Unrestricted, a file with few non-ASCII characters is often assigned the wrong code page.
_ENCODINGS = ["utf-8", "utf-8-sig", "utf-16", "utf-16-le", "utf-16-be", "utf-32", "cp1252"]


def decode_text(content: bytes) -> str:
    """Return `content` as text, without a byte order mark. The error does not name the file."""
    result = chardet.detect(content, max_bytes=len(content) + 1, include_encodings=_ENCODINGS)
    try:
        return content.decode(result["encoding"] or "utf-8")
    except UnicodeDecodeError:
        raise RaydentError("is not UTF-8, UTF-16 or Windows-1252 text; save it as UTF-8") from None
