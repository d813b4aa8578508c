"""A client of the HTTP endpoint. It imports neither torch nor Ray."""

import base64
import json
import os
import time
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Literal
from urllib.parse import urlsplit

import numpy as np
import requests

from raydent.api.arguments import PathArgument, require_integers
from raydent.errors import RaydentError, ScanError, format_error_cause
from raydent.geometry.mesh_io import find_label_file
from raydent.geometry.surface import FloatArray
from raydent.model.change_prediction import ChangeFields, ChangePrediction
from raydent.model.input_adapters import ToothInput, label_scan_errors
from raydent.model.translation_methods import TranslationMethods, TranslationRequest, warn_caller
from raydent.serving.addresses import is_loopback
from raydent.serving.protocol import API_KEY_ENV_VAR, CHANGE_HEADER, VERSION_HEADER

_CONNECT_TIMEOUT_S = 10
_MAX_RETRY_DELAY_S = 30
_SCAN_ERROR_STATUSES = (413, 422)

type _FormFiles = dict[str, tuple[str, bytes]]


@dataclass(frozen=True)
class TranslatedFile:
    """The result of `Client.translate_file`."""

    content: bytes  # In the scan's own format.
    model_version: str
    notices: list[str]
    changes: list[ChangeFields]  # One per translated tooth.
    refused: list[str]  # Why a jaw's tooth was left unchanged.
    source_mismatches: list[int]  # The teeth in `refused` that `source` would translate.


class Client(TranslationMethods):
    """The endpoint at `url`, with the translation methods of `Model`.

    `api_key` defaults to RAYDENT_API_KEY. `timeout` limits the wait for each response, in seconds.
    A request that the server asks to repeat, such as HTTP 429, is sent up to `max_attempts` times.
    """

    def __init__(
        self, url: str, api_key: str | None = None, *, timeout: float = 180, max_attempts: int = 10
    ) -> None:
        require_integers(1, max_attempts=max_attempts)
        if not timeout > 0:
            raise RaydentError(f"timeout={timeout!r} must be a positive number of seconds")
        if "@" in url:
            raise RaydentError("`url` must not contain credentials; pass `api_key`")
        if not url.lower().startswith(("http://", "https://")):
            raise RaydentError(f"url={url!r} must start with http:// or https://")
        self._api_key = os.environ.get(API_KEY_ENV_VAR, "") if api_key is None else api_key
        if not all("!" <= character <= "~" for character in self._api_key):
            raise RaydentError("`api_key` must have only ASCII characters and no spaces")
        self.url, self.timeout, self.max_attempts = url.rstrip("/"), timeout, max_attempts
        self.model_version: str | None = None  # Of the latest response, such as "molars/3".

    def fetch_model_info(self) -> dict[str, Any]:
        """Return GET /model: the version, the domains or ages, the notices and the limits."""
        info: dict[str, Any] = self._parse_json(self._send_request("GET", "model").content)
        self.model_version = info["model_version"]
        return info

    def translate_file(
        self,
        scan: PathArgument,
        to: str | float,
        *,
        source: str | float | None = None,
        fdi: int | None = None,
        labels: PathArgument | None = None,
        outcome: Literal["slow", "typical", "fast"] = "typical",
        sample: int | None = None,
        seed: int = 0,
    ) -> TranslatedFile:
        """Translate the file `scan`, keeping its format, as `raydent translate` does.

        `labels` is a jaw's JSON file, by default the one beside `scan`. `outcome`, or `sample` with
        `seed`, selects another outcome than the median. Raises as `translate` does.
        """
        path = Path(scan)
        label_path = Path(labels) if labels else find_label_file(path)
        try:
            files = _build_form_files(path.suffix, path.read_bytes(), label_path)
        except OSError as error:
            raise ScanError(f"{error.filename}: cannot be read: {error.strerror}") from None
        options = {"to": to, "from": source, "tooth": fdi, "outcome": outcome, "sample": sample}
        with label_scan_errors(str(path)):
            response = self._send_request("POST", "translate", options | {"seed": seed}, files)
        payload = self._parse_json(response.headers.get(CHANGE_HEADER, ""))
        return TranslatedFile(
            response.content,
            payload["model_version"],
            payload["notices"],
            [ChangeFields.from_record(record) for record in payload["changes"]],
            payload["refused"],
            payload["source_mismatches"],
        )

    def _predict_medians(
        self, inputs: Sequence[ToothInput], request: TranslationRequest
    ) -> list[ChangePrediction[FloatArray]]:
        return [self._request_arrays(item, request, None) for item in inputs]

    def _draw_samples(
        self, inputs: Sequence[ToothInput], request: TranslationRequest
    ) -> list[list[FloatArray]]:
        return [
            [self._request_arrays(item, request, number).mesh for number in request.sample_numbers]
            for item in inputs
        ]

    def _request_arrays(
        self, item: ToothInput, request: TranslationRequest, sample_number: int | None
    ) -> ChangePrediction[FloatArray]:
        scan_file = item.scan_file
        files = _build_form_files(
            scan_file.suffix,
            scan_file.serialize_with_vertices(scan_file.surface.vertices),
            find_label_file(item.path) if item.path else None,
        )
        options = {"to": request.to, "from": request.source, "tooth": request.tooth}
        options |= {"sample": sample_number, "seed": request.seed, "format": "arrays"}
        with label_scan_errors(item.label):
            response = self._send_request("POST", "translate", options, files)
        payload = self._parse_json(response.content)
        if payload["extrapolation"]:
            warn_caller(payload["extrapolation"])
        for reason in payload["refused"]:
            warn_caller(f"{item.label}: {reason}")
        return ChangePrediction.from_record(
            payload["changes"][payload["chosen_index"]],
            mesh=_decode_array(payload["vertices_base64"]).reshape(-1, 3),
            change_mm=_decode_array(payload["change_mm_base64"]),
            model_version=payload["model_version"],
        )

    def _send_request(
        self,
        method: str,
        route: str,
        options: dict[str, Any] | None = None,
        files: _FormFiles | None = None,
    ) -> requests.Response:
        """Return a successful response, after any retries. Raises `ScanError` or `RaydentError`."""
        for attempt in range(1, self.max_attempts + 1):
            response = self._attempt_request(method, route, options, files)
            delay_s = _get_retry_delay_s(response)
            if delay_s is None or attempt == self.max_attempts:
                break
            time.sleep(delay_s)
        self.model_version = response.headers.get(VERSION_HEADER, self.model_version)
        if response.status_code == 200:
            return response
        try:
            detail = str(response.json()["detail"])
        except ValueError, LookupError, TypeError:  # From Serve's proxy, or another server.
            detail = " ".join(response.text.split())[:200] or response.reason
        if response.status_code in _SCAN_ERROR_STATUSES:
            raise ScanError(detail.removeprefix("scan: "))
        attempts = f" after {attempt} attempts" if attempt > 1 else ""
        raise RaydentError(f"{self.url}: HTTP {response.status_code}{attempts}: {detail}")

    def _attempt_request(
        self, method: str, route: str, options: dict[str, Any] | None, files: _FormFiles | None
    ) -> requests.Response:
        timeouts_s = (min(_CONNECT_TIMEOUT_S, self.timeout), self.timeout)
        try:
            with requests.Session() as session:
                # `http_proxy` must not receive local uploads, nor a redirect's target any upload.
                session.trust_env = not is_loopback(urlsplit(self.url).hostname)
                return session.request(
                    method,
                    f"{self.url}/{route}",
                    params=options,
                    files=files,
                    auth=self._add_api_key,  # Unlike a header, this takes precedence over .netrc.
                    timeout=timeouts_s,
                    allow_redirects=False,
                )
        except requests.ReadTimeout:
            raise RaydentError(f"{self.url}: no response within {self.timeout:g} s") from None
        except (requests.RequestException, ValueError) as error:
            cause: BaseException = error
            while inner_error := cause.__cause__ or cause.__context__:
                cause = inner_error
            raise RaydentError(f"{self.url}: request failed: {format_error_cause(cause)}") from None

    def _add_api_key(self, request: requests.PreparedRequest) -> requests.PreparedRequest:
        if self._api_key:
            request.headers["Authorization"] = f"Bearer {self._api_key}"
        return request

    def _parse_json(self, content: str | bytes) -> Any:
        try:
            payload = json.loads(content)
        except ValueError:
            payload = None
        if not isinstance(payload, dict) or "model_version" not in payload:
            raise RaydentError(f"{self.url}: the response is not from a raydent endpoint")
        return payload


def _build_form_files(suffix: str, content: bytes, label_path: Path | None) -> _FormFiles:
    # The server needs only the format, and a file's name may identify a patient.
    files = {"scan": (f"scan{suffix}", content)}
    return files | ({"labels": ("labels.json", label_path.read_bytes())} if label_path else {})


def _get_retry_delay_s(response: requests.Response) -> int | None:
    """Return the seconds to wait before repeating the request, or None if it must not be."""
    retry_after = response.headers.get("Retry-After")
    if response.ok or (retry_after is None and response.status_code != 429):
        return None
    return (
        min(int(retry_after), _MAX_RETRY_DELAY_S) if retry_after and retry_after.isdecimal() else 1
    )


def _decode_array(text: str) -> FloatArray:
    return np.frombuffer(base64.b64decode(text), "<f8").astype(np.float64)
