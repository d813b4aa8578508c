"""Learn how teeth age from unpaired scans, then age or de-age any tooth."""

import importlib
import os
from typing import TYPE_CHECKING

from raydent.directories import redirect_unwritable_caches
from raydent.errors import RaydentError, ScanError
from raydent.process_state import restore_process_state
from raydent.ray_uploads import disable_working_directory_upload

# Each is imported on first use, so that `import raydent` imports neither torch nor Ray.
_MODULES_BY_NAME = {
    "Client": "raydent.api.client",
    "Model": "raydent.model.model",
    "compare_scans": "raydent.api.compare",
    "evaluate_model": "raydent.api.evaluate",
    "prepare_dataset": "raydent.api.prepare",
    "register_model": "raydent.api.register",
    "reproduce_paper": "raydent.api.reproduce",
    "run_demo": "raydent.api.demo",
    "run_sweep": "raydent.api.sweep",
    "serve_model": "raydent.api.serve",
    "simulate_teeth": "raydent.api.simulate",
    "train_model": "raydent.api.train",
    "translate_scans": "raydent.api.translate",
}

if TYPE_CHECKING:
    from raydent.api.client import Client
    from raydent.api.compare import compare_scans
    from raydent.api.demo import run_demo
    from raydent.api.evaluate import evaluate_model
    from raydent.api.prepare import prepare_dataset
    from raydent.api.register import register_model
    from raydent.api.reproduce import reproduce_paper
    from raydent.api.serve import serve_model
    from raydent.api.simulate import simulate_teeth
    from raydent.api.sweep import run_sweep
    from raydent.api.train import train_model
    from raydent.api.translate import translate_scans
    from raydent.model.model import Model

    __version__: str
else:  # Hidden from type checkers, which would otherwise accept any misspelled name.

    def __getattr__(name: str) -> object:
        if name == "__version__":
            from importlib.metadata import version

            return version(__name__)
        if name not in _MODULES_BY_NAME:
            raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
        return getattr(importlib.import_module(_MODULES_BY_NAME[name]), name)


__all__ = [
    "Client",
    "Model",
    "RaydentError",
    "ScanError",
    "__version__",
    "compare_scans",
    "evaluate_model",
    "load",
    "prepare_dataset",
    "register_model",
    "reproduce_paper",
    "run_demo",
    "run_sweep",
    "serve_model",
    "simulate_teeth",
    "train_model",
    "translate_scans",
]

# These run on import: numba selects a kernel's cache directory when the kernel is defined, and
# `serve run` or the caller's program may start Ray without `runtime.private_ray`.
redirect_unwritable_caches()
disable_working_directory_upload(override_environment=False)


def __dir__() -> list[str]:
    return sorted({*globals(), *__all__})


@restore_process_state()
def load(path: str | os.PathLike[str], device: str = "cpu") -> Model:
    """Open a trained model: a directory, `s3://bucket/prefix` or `models:/name@alias`.

    This never imports Ray, and imports MLflow only for a registered model.
    """
    from raydent.model.model import Model
    from raydent.registry import resolve_model

    return Model.load(resolve_model(os.fspath(path)).directory, device)
