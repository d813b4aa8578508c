"""A model as an MLflow pyfunc. Nothing is pickled: MLflow calls `_load_pyfunc` with its path.

Every registered version stores this module's name. docs/registry.md describes the inputs.
"""

import base64
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd
from mlflow.exceptions import MlflowException
from mlflow.protos.databricks_pb2 import INVALID_PARAMETER_VALUE
from trimesh import Trimesh

from raydent.errors import RaydentError, ScanError, convert_to_scan_error
from raydent.geometry.mesh_io import SCAN_SUFFIXES, add_synthetic_marker, parse_scan
from raydent.geometry.surface import FloatArray, Surface
from raydent.model.model import Model

MEASUREMENT_NAMES = (
    "volume_change_mm3",
    "volume_low_mm3",
    "volume_high_mm3",
    "mean_height_change_mm",
    "largest_height_change_mm",
    "scanned_fraction",
)
_INPUT_ERROR = "the input must be (N, 3) points, or records with `vertices` or `file`"

type Record = dict[str, Any]


class PredictionError(MlflowException, RaydentError):
    """An invalid input or param. MLflow's server returns the message of only its own exceptions."""

    def __init__(self, message: str) -> None:
        super().__init__(message, INVALID_PARAMETER_VALUE)

    @property
    def message(self) -> str:
        return self.args[0]

    @message.setter
    def message(self, value: str) -> None:
        """Ignore `value`: MLflow's server would prepend the whole scan to the cause."""


class RejectedScanError(PredictionError, ScanError):
    """No scan of the input can be translated."""


@dataclass(frozen=True)
class _Request:
    """The params of one call."""

    to: str
    options: dict[str, Any]  # The keywords of `Model.translate`.
    sample_count: int
    seed: int


class PyfuncModel:
    """Adapts a `Model` to MLflow's `predict` interface."""

    def __init__(self, model: Model) -> None:
        self._model = model

    def predict(self, model_input: Any, params: Mapping[str, Any] | None = None) -> Any:
        """Translate geometry, or records: a dict, a list of dicts or a DataFrame with one per row.

        Geometry, such as a Trimesh or (N, 3) points, gives geometry. A record has `vertices` and
        optionally `faces`, or `file` and `format`, and gives a record with `MEASUREMENT_NAMES`, or
        with a `rejection_reason`. `params` has "to", and optionally "from", "tooth", "samples" and
        "seed". Raises `PredictionError` for invalid params, or if every scan is rejected.
        """
        params = params or {}
        options = {"source": params.get("from") or None, "fdi": params.get("tooth") or None}
        request = _Request(
            params.get("to", ""), options, params.get("samples", 0), params.get("seed", 0)
        )
        try:
            if not request.to:
                raise RaydentError("params['to'] is required, as in params={'to': 'old'}")
            self._model.resolve_direction(request.to, options["source"])
            return self._translate_input(model_input, request)
        except ScanError as error:
            raise RejectedScanError(str(error)) from None
        except RaydentError as error:
            raise PredictionError(str(error)) from None

    def _translate_input(self, data: Any, request: _Request) -> Any:
        if isinstance(data, pd.DataFrame) and {"vertices", "file"} & set(data.columns):
            return pd.DataFrame(self._translate_records(data.to_dict("records"), request))
        if isinstance(data, Mapping):
            results = self._translate_records([data], request)
            return results if request.sample_count else results[0]
        if isinstance(data, list) and data and all(isinstance(item, Mapping) for item in data):
            return self._translate_records(data, request)
        # `Model` never gets a string: as a path, it would read the server's files.
        is_mesh_list = isinstance(data, list) and all(hasattr(item, "vertices") for item in data)
        if isinstance(data, pd.DataFrame | list | str) and not is_mesh_list:
            data = _convert_points(data)
        if not request.sample_count:
            return self._model.translate(data, request.to, **request.options)
        samples = self._sample_translations(data, request)
        return np.stack(samples) if isinstance(data, np.ndarray) else samples

    def _translate_records(self, records: list[Any], request: _Request) -> list[Record]:
        results: list[Record] = []
        for record in records:
            try:
                results += self._translate_record(record, request)
            except ScanError as error:
                results += [{"rejection_reason": str(error)}] * max(request.sample_count, 1)
        reasons = [result["rejection_reason"] for result in results]
        if reasons and all(reasons):
            raise ScanError("; ".join(dict.fromkeys(reasons)))
        return results

    def _translate_record(self, record: Mapping[str, Any], request: _Request) -> list[Record]:
        with convert_to_scan_error():
            scan, build_record = _parse_record(record)
        mesh = scan.vertices if scan.is_cloud else Trimesh(scan.vertices, scan.faces, process=False)
        outcomes: list[tuple[Any, Record]]
        if request.sample_count:
            samples = self._sample_translations(mesh, request)
            outcomes = [(sample, {"sample": number}) for number, sample in enumerate(samples, 1)]
        else:
            change: Any = self._model.predict_change(mesh, request.to, **request.options)
            outcomes = [(change.mesh, {name: getattr(change, name) for name in MEASUREMENT_NAMES})]
        return [
            build_record(np.asarray(getattr(geometry, "vertices", geometry)))
            | fields
            | {"rejection_reason": None}
            for geometry, fields in outcomes
        ]

    def _sample_translations(self, geometry: Any, request: _Request) -> list[Any]:
        return self._model.sample_translations(
            geometry, request.to, request.sample_count, seed=request.seed, **request.options
        )


def _convert_points(data: Any) -> FloatArray:
    try:
        return np.asarray(data, float)
    except TypeError, ValueError:
        raise ScanError(_INPUT_ERROR) from None


def _parse_record(record: Mapping[str, Any]) -> tuple[Surface, Callable[[FloatArray], Record]]:
    """Return the scan in `record`, and a function that copies the record with new vertices."""
    vertices, faces, content, file_format = (
        _get_field(record, name) for name in ("vertices", "faces", "file", "format")
    )
    if (vertices is None) == (content is None):
        raise ScanError("a record must have either `vertices` or `file`")
    if content is None:
        scan = Surface.from_arrays(vertices, faces)
        topology = {} if scan.is_cloud else {"faces": scan.faces.tolist()}
        return scan, lambda new_vertices: {"vertices": new_vertices.tolist()} | topology
    if (suffix := f".{str(file_format).lower().rpartition('.')[2]}") not in SCAN_SUFFIXES:
        raise ScanError(f"format={file_format!r} is not one of {', '.join(SCAN_SUFFIXES)}")
    try:
        file = parse_scan(_decode_file(content), f"scan{suffix}")
    except ScanError as error:
        raise ScanError(f"`file` {error}") from None

    def build_file_record(new_vertices: FloatArray) -> Record:
        output = add_synthetic_marker(file.serialize_with_vertices(new_vertices), suffix)
        return {"file": base64.b64encode(output).decode() if isinstance(content, str) else output}

    return file.surface, build_file_record


def _decode_file(content: str | bytes) -> bytes:
    if not isinstance(content, str):
        return content
    try:
        return base64.b64decode("".join(content.split()), validate=True)
    except ValueError:
        raise ScanError("is a string but not base64") from None


def _get_field(record: Mapping[str, Any], name: str) -> Any:
    """Return a field without MLflow's and pandas' conversions, or None if it is missing."""
    value = record.get(name)
    if isinstance(value, np.ndarray) and (value.ndim == 0 or value.dtype == object):
        value = value.tolist()
    return None if isinstance(value, float) and np.isnan(value) else value


def _load_pyfunc(path: str) -> PyfuncModel:
    return PyfuncModel(Model.load(path))
