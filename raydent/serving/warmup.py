"""Warm a replica up. A model's inputs use the template, which every model accepts."""

from functools import cache

import numpy as np

from raydent.geometry.face_repair import SlidingConstraint, repair_faces
from raydent.geometry.mesh_io import parse_scan, serialize_ply
from raydent.geometry.surface import Surface
from raydent.model.model import Model
from raydent.model.outcomes import TranslationPlan
from raydent.serving.upload import TranslationOptions, Upload
from raydent.teeth.crown import Crown


def build_warmup_upload(model: Model) -> Upload:
    """Return an upload of the template, for the ingress."""
    source, target = _get_source_and_target(model)
    options = TranslationOptions.model_validate({"to": target, "from": source})
    return Upload(options, "warmup.ply", serialize_ply(_build_template_mesh(model)))


def build_warmup_input(model: Model) -> tuple[Crown, TranslationPlan]:
    """Return the template's crown and a valid plan, for a model deployment."""
    source, target = _get_source_and_target(model)
    crown = model.align_scan(_build_template_mesh(model)).crown
    return crown, model.plan_translation(target, source)


@cache
def compile_mesh_kernels() -> None:
    """Run the numba kernels that the template's upload skips: text parsing and face repair."""
    parse_scan(b"v 0.0 0.0 0.0\nv 1.0 0.0 0.0\nv 0.0 1.0 0.0\nf 1 2 3\n", "warmup.obj")
    size = 6
    corners = np.arange(size**2).reshape(size, size)[:-1, :-1].ravel()
    faces = np.add.outer(corners, np.array([[0, size, 1], [1, size, size + 1]])).reshape(-1, 3)
    sheet = Surface(np.indices((size, size, 1), float).reshape(3, -1).T.copy(), faces)
    # Noise above the vertex spacing flips faces and makes them intersect.
    vertices = sheet.vertices + np.random.default_rng(0).normal(0, 2, sheet.vertices.shape)
    repair_faces(sheet, vertices, SlidingConstraint(np.ones(size**2, bool), lambda points: points))


def _get_source_and_target(model: Model) -> list[str]:
    return [str(name) for name in model.age_range or model.domains[:2]]


def _build_template_mesh(model: Model) -> Surface:
    return model.template.chart.convert_to_mesh(model.template.radii, model.template.support_mask)
