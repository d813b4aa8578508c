"""Parse a /translate request, without writing to disk."""

from collections.abc import AsyncIterable
from dataclasses import dataclass
from pathlib import PureWindowsPath
from typing import Literal, Self

from fastapi import HTTPException, Request
from pydantic import Field, ValidationError, model_validator

from raydent.records import StrictModel, format_validation_error
from raydent.serving.forms import FormPart, parse_form

_FILE_FIELDS = ("scan", "labels")
_MAX_OPTION_BYTES = 1024


class TranslationOptions(StrictModel):
    """The query or form options of /translate."""

    to: str = Field(description="A domain, such as `old`, or an age for an age model.")
    source: str | None = Field(
        None,
        alias="from",
        description="Needed with an age model, or three or more domains. Without it, a tooth that "
        "is classified as the target domain is rejected.",
    )
    tooth: str | None = Field(
        None, description="An FDI number: the side of one tooth, or which teeth of a jaw."
    )
    format: Literal["file", "json", "view", "arrays"] = Field(
        "file",
        description="The translated file, the measured change, the viewer's data, or arrays.",
    )
    outcome: Literal["slow", "typical", "fast"] = Field(
        "typical", description="The median, or the 80% interval's smaller or larger change."
    )
    sample: int | None = Field(
        None, ge=1, lt=2**63, description="Instead of `outcome`: the number of a random outcome."
    )
    seed: int = Field(0, ge=0, lt=2**63, description="Selects the draws of `sample`.")

    @model_validator(mode="after")
    def _require_one_outcome(self) -> Self:
        if self.sample and self.outcome != "typical":
            raise ValueError(f"sample={self.sample} and outcome={self.outcome} exclude each other")
        return self


@dataclass(frozen=True)
class Upload:
    """A parsed request: its options, and the contents of its files."""

    options: TranslationOptions
    filename: str
    scan: bytes
    labels: bytes | None = None


async def read_upload(request: Request, chunks: AsyncIterable[bytes]) -> Upload:
    """Parse the query of `request` and its body, `chunks`. Raises HTTP 400 or 415."""
    content_type = request.headers.get("content-type", "")
    if not content_type.lower().startswith("multipart/form-data"):
        raise HTTPException(415, "send multipart/form-data, with the file in the field 'scan'")
    files: dict[str, FormPart] = {}
    option_items = request.query_params.multi_items()
    for part in await parse_form(content_type, chunks):
        if part.name in files:
            raise HTTPException(400, f"{part.name}: is given twice; send one scan per request")
        if part.name in _FILE_FIELDS:
            files[part.name] = part
        elif len(part.content) > _MAX_OPTION_BYTES:
            raise HTTPException(400, f"{part.name}: is not a file field; use 'scan' or 'labels'")
        else:
            option_items.append((part.name, part.content.decode(errors="replace")))
    scan, labels = (files.get(name) for name in _FILE_FIELDS)
    if scan is None or not scan.filename:
        raise HTTPException(
            400, "send the scan as a named file in 'scan', and any JSON in 'labels'"
        )
    options = _parse_options(option_items, request.headers.get("accept"))
    # The name only gives the format. Windows paths take either slash as a separator.
    name = PureWindowsPath(scan.filename).name
    # An HTML form sends an empty part for a file input that was left blank.
    return Upload(options, name, scan.content, (labels and labels.content) or None)


def _parse_options(items: list[tuple[str, str]], accept_header: str | None) -> TranslationOptions:
    items = [(name, value) for name, value in items if value]
    fields = dict(items)
    if duplicate_names := [name for name, value in items if fields[name] != value]:
        raise HTTPException(400, f"{duplicate_names[0]}: is given twice, with different values")
    if accept_header == "application/json":
        fields.setdefault("format", "json")
    try:
        return TranslationOptions.model_validate(fields)
    except ValidationError as error:
        raise HTTPException(400, format_validation_error(error)) from None
