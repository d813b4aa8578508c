import pytest

import raydent
from tests.model.scaled_outcomes import mismatched_rows, single_outcome  # noqa: F401
from tests.report.conftest import browser  # noqa: F401


@pytest.fixture
def anyio_backend():
    return "asyncio"


@pytest.fixture(scope="module")
def without_ray():
    from tests.serving.in_process import stub_ray

    with stub_ray():
        yield


@pytest.fixture(scope="session")
def scans(simulated, dataset):
    """Young teeth, because the source check rejects an old one that is sent to `old`."""
    rows = dataset.get_rows("train", "young")[:12]
    return [simulated / "scans" / dataset.teeth[row].file for row in rows]


@pytest.fixture(scope="session")
def other_model_path(model_path, tmp_path_factory):
    """`model_path` with all weights perturbed, so that mixing the two gives a third result."""
    import torch

    from raydent.model.serialization import write_model

    model, directory = raydent.load(model_path), tmp_path_factory.mktemp("other")
    generator = torch.Generator().manual_seed(0)
    with torch.no_grad():
        for weights in model.pipeline.parameters():
            weights *= 1 + 0.2 * torch.randn(weights.shape, generator=generator)
        model.pipeline.hidden_motion *= 0.5
    write_model(directory, model.metadata, model.pipeline)
    return directory
