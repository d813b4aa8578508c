"""Save a model as an MLflow pyfunc, with its signature, an input example and its wheels."""

from contextlib import suppress
from pathlib import Path
from typing import Any

from mlflow import models, pyfunc
from mlflow.types import ColSpec, DataType, ParamSchema, ParamSpec, Schema
from mlflow.types.schema import Array

from raydent.errors import RaydentError
from raydent.geometry.surface import Surface
from raydent.model.model import Model
from raydent.registry.pyfunc import MEASUREMENT_NAMES, PyfuncModel
from raydent.registry.wheel import build_wheel, list_pinned_dependencies
from raydent.teeth.simulator import create_simulated_tooth

_EXAMPLE_AGE, _EXAMPLE_RING_COUNT = 20, 20  # About 1,200 vertices.


def save_pyfunc(model_directory: Path, destination: Path) -> None:
    """Save the model in `model_directory` as a pyfunc in the new directory `destination`."""
    model = Model.load(model_directory)
    plugins = [pin.partition("==")[0] for pin in model.metadata.settings.list_plugin_requirements()]
    wheels = dict(map(build_wheel, ["raydent", *plugins]))
    pyfunc.save_model(
        str(destination),
        loader_module=PyfuncModel.__module__,
        data_path=str(model_directory),
        signature=_create_signature(),
        input_example=_create_input_example(model),
        # Paths, because on an index these names could be anyone's packages.
        pip_requirements=[*map(Path.as_posix, wheels), *list_pinned_dependencies()],
        # Otherwise a uv.lock in the working directory is logged, and replaces the requirements.
        uv_project_path=str(model_directory),
    )
    for path, content in wheels.items():
        (destination / path).parent.mkdir(parents=True)
        (destination / path).write_bytes(content)
    # MLflow's enforcement of an input schema rejects a Trimesh and drops an array's columns. This
    # key leaves the input's validation to the model. The params are still enforced.
    description = models.Model.load(str(destination)).to_dict()
    description["is_signature_from_type_hint"] = True
    models.Model.from_dict(description).save(str(destination / "MLmodel"))


def _create_signature() -> models.ModelSignature:
    geometry_types: dict[str, Array | DataType] = {
        "vertices": Array(Array(DataType.double)),
        "faces": Array(Array(DataType.long)),
        "file": DataType.binary,
    }
    input_types = geometry_types | {"format": DataType.string}
    output_types = geometry_types | dict.fromkeys(MEASUREMENT_NAMES, DataType.double)
    output_types |= {"sample": DataType.long, "rejection_reason": DataType.string}
    input_schema, output_schema = (
        Schema([ColSpec(kind, name, required=False) for name, kind in types.items()])
        for types in (input_types, output_types)
    )
    direction_params = [ParamSpec("to", "string", ""), ParamSpec("from", "string", "")]
    integer_params = [ParamSpec(name, "long", 0) for name in ("tooth", "samples", "seed")]
    return models.ModelSignature(
        input_schema, output_schema, ParamSchema([*direction_params, *integer_params])
    )


def _create_input_example(model: Model) -> tuple[list[dict[str, Any]], dict[str, str]]:
    """Return an input and its params, which translate from the first domain to the last."""
    tooth = _create_example_tooth(model)
    source, target = (
        map(str, model.age_range) if model.age_range else (model.domains[0], model.domains[-1])
    )
    record = {"vertices": tooth.vertices.round(3).tolist(), "faces": tooth.faces.tolist()}
    return [record], {"from": source, "to": target}


def _create_example_tooth(model: Model) -> Surface:
    """Return a simulated tooth or, if there is none that `model` accepts, its template."""
    with suppress(RaydentError):
        simulator = create_simulated_tooth(model.metadata.cohort.default_tooth, seed=0)
        return model.align_scan(simulator.generate_scan(_EXAMPLE_AGE, _EXAMPLE_RING_COUNT)).scan
    return model.template.chart.convert_to_mesh(model.template.radii, model.template.support_mask)
