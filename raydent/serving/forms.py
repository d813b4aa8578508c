"""Parse multipart/form-data in memory.

Starlette's parser spools large files to disk, and does not decode `filename*=` (RFC 2231) or
encoded words (RFC 2047), which .NET and older urllib3 clients send for non-ASCII file names.
"""

from collections.abc import AsyncIterable
from dataclasses import dataclass
from email.errors import MessageError
from email.header import decode_header, make_header
from email.parser import HeaderParser
from io import BytesIO

from fastapi import HTTPException
from python_multipart import MultipartParser
from python_multipart.multipart import parse_options_header

_MAX_PARTS = 10


@dataclass(frozen=True)
class FormPart:
    """One field of a multipart form."""

    name: str
    filename: str  # Empty if the part has none.
    content: bytes


async def parse_form(content_type: str, chunks: AsyncIterable[bytes]) -> list[FormPart]:
    """Return the parts of the body `chunks`. Raises HTTP 400 if it is malformed or truncated."""
    collector = _PartCollector()
    try:
        parser = collector.create_parser(content_type)
        async for chunk in chunks:
            parser.write(chunk)
        if not collector.is_complete:
            raise ValueError("the body ends before its closing boundary")
    except (ValueError, LookupError, MessageError) as error:
        raise HTTPException(400, f"the form cannot be read: {error}") from None
    return collector.parts


class _PartCollector:
    def __init__(self) -> None:
        self.parts: list[FormPart] = []
        self.is_complete = False
        self._header_name, self._header_value = BytesIO(), BytesIO()
        self._header_lines: list[bytes] = []
        self._content = BytesIO()

    def create_parser(self, content_type: str) -> MultipartParser:
        boundary = parse_options_header(content_type)[1].get(b"boundary")
        if not boundary:
            raise ValueError("Content-Type has no boundary parameter")
        return MultipartParser(
            boundary,
            {
                "on_header_field": self._append_header_name,
                "on_header_value": self._append_header_value,
                "on_header_end": self._finish_header,
                "on_part_data": self._append_content,
                "on_part_end": self._finish_part,
                "on_end": self._finish_form,
            },
        )

    def _append_header_name(self, data: bytes, start: int, end: int) -> None:
        self._header_name.write(data[start:end])

    def _append_header_value(self, data: bytes, start: int, end: int) -> None:
        self._header_value.write(data[start:end])

    def _append_content(self, data: bytes, start: int, end: int) -> None:
        self._content.write(data[start:end])

    def _finish_header(self) -> None:
        self._header_lines.append(
            self._header_name.getvalue() + b":" + self._header_value.getvalue()
        )
        self._header_name, self._header_value = BytesIO(), BytesIO()

    def _finish_part(self) -> None:
        if len(self.parts) == _MAX_PARTS:
            raise ValueError(f"it has more than {_MAX_PARTS} parts")
        headers = HeaderParser().parsestr(b"\n".join(self._header_lines).decode(errors="replace"))
        name = headers.get_param("name", header="content-disposition")
        if not isinstance(name, str):
            raise ValueError("a part's Content-Disposition has no name parameter")
        filename = str(make_header(decode_header(headers.get_filename(""))))
        self.parts.append(FormPart(name, filename, self._content.getvalue()))
        self._header_lines, self._content = [], BytesIO()

    def _finish_form(self) -> None:
        self.is_complete = True
