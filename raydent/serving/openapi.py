"""OpenAPI metadata that FastAPI cannot infer, because /translate parses its own request."""

from typing import Any

from pydantic import BaseModel

from raydent.serving.protocol import CHANGE_HEADER, VERSION_HEADER
from raydent.serving.responses import TranslationResponse
from raydent.serving.upload import TranslationOptions


class ErrorResponse(BaseModel):
    """The JSON body of an error response."""

    detail: str
    source_mismatch: bool = False  # With 422: an explicit `from` would be accepted.


def _build_file_schema(description: str) -> dict[str, str]:
    return {"type": "string", "format": "binary", "description": description}


# Appended to the schemes that FastAPI lists: a server without a key needs no credentials.
_OPTIONAL_SECURITY: dict[str, Any] = {"security": [{}]}
_OPTIONS_SCHEMA = TranslationOptions.model_json_schema()
_FORM_SCHEMA = {
    "type": "object",
    "required": ["scan"],
    "properties": {
        "scan": _build_file_schema(
            "One tooth or a labelled jaw. The file's name gives its format."
        ),
        "labels": _build_file_schema("The JSON file of a Teeth3DS jaw."),
    },
}
_ERROR_DESCRIPTIONS = {
    400: "An option or the form is invalid.",
    401: "The API key is missing or invalid.",
    403: "The server has no API key, and the request is not from localhost.",
    408: "The upload timed out, or stalled while the server was full.",
    413: "Too many bytes, vertices or faces.",
    415: "The body is not multipart/form-data.",
    422: "The scan is unreadable, of an unsupported tooth type, or not of the inferred source.",
    429: "The queue is full. Retry-After gives the delay in seconds.",
    503: "A model deployment is restarting, or the server is stopping.",
    504: "The translation timed out.",
}

AUTHENTICATED_ROUTE_OPTIONS: dict[str, Any] = {"openapi_extra": _OPTIONAL_SECURITY}
TRANSLATE_ROUTE_OPTIONS: dict[str, Any] = {
    "responses": {
        200: {
            "description": "The translated file, or JSON if `format` requests it.",
            "model": TranslationResponse,
            "content": {
                "application/octet-stream": {
                    "schema": _build_file_schema("In the upload's format.")
                }
            },
            "headers": {
                name: {"description": description, "schema": {"type": "string"}}
                for name, description in [
                    (VERSION_HEADER, "The version of the model used."),
                    (CHANGE_HEADER, "With a file: the body of `format=json`."),
                ]
            },
        },
        **{
            status: {"description": description, "model": ErrorResponse}
            for status, description in _ERROR_DESCRIPTIONS.items()
        },
    },
    "openapi_extra": {
        **_OPTIONAL_SECURITY,
        "parameters": [
            {
                "name": name,
                "in": "query",
                "required": name in _OPTIONS_SCHEMA["required"],
                "schema": schema,
            }
            for name, schema in _OPTIONS_SCHEMA["properties"].items()
        ],
        "requestBody": {
            "required": True,
            "content": {"multipart/form-data": {"schema": _FORM_SCHEMA}},
        },
    },
}
