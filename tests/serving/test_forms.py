"""Multipart bodies as real HTTP clients write them."""

import asyncio
import base64
from itertools import batched
from urllib.parse import quote

import pytest
from fastapi import HTTPException
from hypothesis import given, settings
from hypothesis import strategies as st

from raydent.serving.forms import FormPart, parse_form
from tests.serving.clients import matches_expected
from tests.serving.in_process import FORM_HEADERS, create_client


def encode_form(*parts):
    template = b"--b\r\nContent-Disposition: form-data; %s\r\n\r\n%s\r\n"
    encoded_parts = [template % (parameters.encode(), content) for parameters, content in parts]
    return b"".join(encoded_parts) + b"--b--\r\n"


def encode_filename_variants(filename):
    """As browsers, urllib3 1.24, .NET Framework and .NET write the parameter."""
    extended = f"filename*=utf-8''{quote(filename, safe='')}"
    encoded_word = f'filename="=?utf-8?B?{base64.b64encode(filename.encode()).decode()}?="'
    return [f'filename="{filename}"', extended, encoded_word, f"{encoded_word}; {extended}"]


def parse_body(body, chunk_size=64):
    async def generate_chunks():
        for chunk in batched(body, chunk_size, strict=False):
            yield bytes(chunk)

    return asyncio.run(parse_form(FORM_HEADERS["content-type"], generate_chunks()))


@settings(derandomize=True, deadline=None, max_examples=50)
@given(
    stem=st.text("aZ09 ;'=%é歯🦷", max_size=20),
    content=st.binary(max_size=200).filter(lambda content: b"--b" not in content),
    chunk_size=st.integers(1, 300),
)
def test_filename_and_content_survive_every_encoding(stem, content, chunk_size):
    filename = f"scan{stem}.ply"
    for parameter in encode_filename_variants(filename):
        body = encode_form((f"name=scan; {parameter}", content))
        assert parse_body(body, chunk_size) == [FormPart("scan", filename, content)]


@pytest.mark.parametrize(
    ("body", "cause"),
    [
        (encode_form(("name=scan", b"content"))[:-9], "closing boundary"),
        (encode_form(("filename=a.ply", b"")), "no name parameter"),
        (encode_form(('name=scan; filename="=?unknown?B?YQ==?="', b"")), "unknown encoding"),
        (encode_form(*[("name=to", b"old")] * 11), "more than 10 parts"),
    ],
    ids=["truncated", "unnamed", "charset", "part count"],
)
def test_malformed_form_is_rejected_with_cause(body, cause):
    with pytest.raises(HTTPException, match=f"400: .*{cause}"):
        parse_body(body)


@pytest.mark.anyio
@pytest.mark.usefixtures("without_ray")
async def test_endpoint_accepts_encoded_filenames_and_empty_parts(model_path, scans):
    client = await create_client(model_path)
    empty_parts = ['name=labels; filename=""', "name=labels", "name=labels; filename=a.json"]
    empty_parts.append("name=to")
    for parameter, empty_part in zip(encode_filename_variants("é.ply"), empty_parts, strict=True):
        body = encode_form((f"name=scan; {parameter}", scans[0].read_bytes()), (empty_part, b""))
        response = await client.post("/translate?to=old", content=body, headers=FORM_HEADERS)
        assert response.status_code == 200, response.text
        assert response.headers["content-disposition"].endswith("''%C3%A9.ply")
        assert matches_expected(response.content, model_path, scans[0])
