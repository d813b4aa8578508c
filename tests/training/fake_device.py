"""Train, translate and score every network on a fake GPU: python fake_device.py DATASET CONFIG

Its tensors are computed on the CPU but, like CUDA tensors, raise when combined with a CPU tensor or
converted to an array. That detects a missing `.to(device)` or `.cpu()`. Each operation that would
transfer data or synchronize is recorded. Kernels and speed are not tested. The script patches torch
irreversibly, so it runs in a subprocess.
"""

import json
import re
import sys
import tempfile
from pathlib import Path

import numpy as np
import pytest
import torch
from torch.overrides import TorchFunctionMode
from torch.utils._python_dispatch import TorchDispatchMode, return_and_correct_aliasing
from torch.utils._pytree import tree_leaves, tree_map_only

torch.utils.backend_registration._setup_privateuseone_for_python_backend("fakedevice")
DEVICE, aten = torch.device("fakedevice", 0), torch.ops.aten
INDEXING_OPERATORS = {aten.index.Tensor, aten.index_put_.default, aten._index_put_impl_.default}
INDEXING_OPERATORS |= {aten.index_put.default}
# On CUDA, these read a value or the size of their result on the host.
SYNCHRONIZING_OPERATORS = {
    aten._local_scalar_dense,
    aten.item,
    aten.is_nonzero,
    aten.equal,
    aten.nonzero,
}
SYNCHRONIZING_OPERATORS |= {
    aten.masked_select,
    aten._unique2,
    aten.bincount,
    aten.linalg_matrix_exp,
}
SYNCHRONIZING_OPERATORS |= {aten._linalg_check_errors}
transfers = []  # The name of each operation that copied to or from the host, or synchronized.
operation_log = []  # Each operation, with its tensors' shapes and its other arguments.


class FakeDeviceTensor(torch.Tensor):
    __torch_function__ = torch._C._disabled_torch_function_impl

    def __new__(cls, cpu_tensor):
        with torch.inference_mode(cpu_tensor.is_inference()):
            self = cls._make_wrapper_subclass(
                cls,
                cpu_tensor.shape,
                cpu_tensor.stride(),
                cpu_tensor.storage_offset(),
                dtype=cpu_tensor.dtype,
                device=DEVICE,
            )
        self.cpu_tensor = cpu_tensor
        return self

    def tolist(self):
        transfers.append("tolist")
        return self.cpu_tensor.tolist()

    @property
    def data(self):
        return self.detach()

    @data.setter
    def data(self, other):
        self.cpu_tensor = other.cpu_tensor

    def __reduce_ex__(self, protocol):
        return self.cpu_tensor.__reduce_ex__(protocol)

    def __deepcopy__(self, memo):
        return self.clone()

    @classmethod
    def __torch_dispatch__(cls, function, types, args=(), kwargs=None):
        return dispatch_operator(function, args, kwargs or {})


class FakeDeviceDispatchMode(TorchDispatchMode):
    def __torch_dispatch__(self, function, types, args=(), kwargs=None):
        return dispatch_operator(function, args, kwargs or {})


class TensorConstructorMode(TorchFunctionMode):
    """Handles tensors built from lists and arrays, which bypass dispatch modes."""

    def __torch_function__(self, function, types, args=(), kwargs=None):
        if function is torch.Tensor.new_tensor:
            return torch.tensor(args[1], dtype=args[0].dtype).to(args[0].device)
        if function in (torch.tensor, torch.as_tensor) and (kwargs or {}).get("device"):
            return function(*args, **kwargs | {"device": None}).to(kwargs["device"])
        if function in (torch.Tensor.__getitem__, torch.Tensor.__setitem__):
            index = args[1] if isinstance(args[1], tuple) else (args[1],)
            index = (torch.tensor(i) if isinstance(i, list | np.ndarray) else i for i in index)
            args = (args[0], tuple(index), *args[2:])
        return function(*args, **kwargs or {})


class FakeDeviceGenerator(torch.Generator):
    def __new__(cls, device):
        return super().__new__(cls)

    def __init__(self, device):
        self._device = device

    @property
    def device(self):
        return self._device


def is_transfer(function, args, kwargs, tensors):
    on_device = [isinstance(value, FakeDeviceTensor) for value in tensors]
    if function is aten._to_copy.default and kwargs.get("device"):
        return on_device[0] != (kwargs["device"].type == DEVICE.type)
    if function is aten.copy_.default:
        return len(set(on_device)) > 1
    if function in INDEXING_OPERATORS and on_device[0]:
        indices = [index for index in args[1] if index is not None]
        return any(
            not isinstance(index, FakeDeviceTensor) or index.dtype == torch.bool
            for index in indices
        )
    return any(on_device) and function.overloadpacket in SYNCHRONIZING_OPERATORS


def launch_reference_kernel(kernel, grid, *arguments, **options):
    """Compute a kernel's output on the CPU, so that the calling GPU code runs unchanged."""
    from raydent.geometry import neighbors

    match (
        kernel.__name__,
        tree_map_only(FakeDeviceTensor, lambda value: value.cpu_tensor, arguments),
    ):
        case "farthest_points_kernel", (points, indices, _, count):
            indices.copy_(neighbors.select_farthest_points(points, count))
        case "ball_query_kernel", (points, centers, indices, _, _, count, squared_radius):
            indices.copy_(neighbors.query_ball_points(centers, points, squared_radius**0.5, count))
        case "run_auction", (*_, partners, _, _):
            partners.copy_(torch.arange(partners.shape[1]))  # Valid, though not the cheapest.
        case _:
            raise NotImplementedError(kernel.__name__)


def record_transfers(function, *arguments):
    """Return the result of `function(*arguments)`, and the transfers that it made."""
    transfers.clear()
    return function(*arguments), list(transfers)


def record_step_transfers():
    """Return a dictionary that collects, by network, the transfers of non-validating steps."""
    from raydent.training.loop import TrainingLoop

    run_step, by_network = TrainingLoop.run_step, {}

    def run_recorded_step(loop):
        losses, operations = record_transfers(run_step, loop)
        if loop.step > 1 and not losses:
            assert loop.objective.is_capturable
            by_network.setdefault(type(loop.objective.module).__name__, []).extend(operations)
        return losses

    TrainingLoop.run_step = run_recorded_step
    return by_network


def record_loss_traces():
    """Return a dictionary that collects, by network, whether each loss repeats the last's trace.

    A CUDA graph replays the operations, shapes and scalar arguments of the step that it captured.
    """
    from raydent.training.loop import TrainingLoop

    update_gradients, last_traces, by_network = TrainingLoop._update_gradients, {}, {}

    def update_traced_gradients(loop, index, weights):
        operation_log.clear()
        loss = update_gradients(loop, index, weights)
        trace = re.sub("0x[0-9a-f]+", "", repr(operation_log))
        if (loop, index) in last_traces:
            network = type(loop.objective.module).__name__
            by_network.setdefault(network, []).append(trace == last_traces[loop, index])
        last_traces[loop, index] = trace
        return loss

    TrainingLoop._update_gradients = update_traced_gradients
    return by_network


def dispatch_operator(function, args, kwargs):
    if function.overloadpacket is aten.to:  # Inference mode does not decompose it.
        with FakeDeviceDispatchMode():
            return function.decompose(*args, **kwargs)
    tensors = [value for value in tree_leaves((args, kwargs)) if isinstance(value, torch.Tensor)]
    is_on_device = any(isinstance(value, FakeDeviceTensor) for value in tensors)
    operation_log.append((function, tree_map_only(torch.Tensor, torch.Tensor.size, (args, kwargs))))
    if is_transfer(function, args, kwargs, tensors):
        transfers.append(str(function))
    if function in INDEXING_OPERATORS and isinstance(args[0], FakeDeviceTensor):
        tensors = [args[0], *args[2:3]]  # A GPU's tensor may be indexed from the CPU.
    has_mixed_devices = is_on_device and any(
        not isinstance(value, FakeDeviceTensor) and value.ndim for value in tensors
    )
    if has_mixed_devices and function is not aten.copy_.default:
        raise RuntimeError(f"{function} was given tensors on two devices")
    target = kwargs.get("device")
    if not is_on_device and target is None:
        return function(*args, **kwargs)
    cpu_args, cpu_kwargs = tree_map_only(
        FakeDeviceTensor, lambda value: value.cpu_tensor, (args, kwargs)
    )
    result = function(*cpu_args, **(cpu_kwargs | {"device": "cpu"} if target else cpu_kwargs))
    if function._schema.is_mutable and args and result is cpu_args[0]:
        if torch.Tag.inplace_view in function.tags:  # `matmul` of a vector calls `squeeze_`.
            return return_and_correct_aliasing(function, args, kwargs, args[0])
        return args[0]
    if target is None or target.type == DEVICE.type:
        return tree_map_only(torch.Tensor, FakeDeviceTensor, result)
    return result


class UnfusedAdamW(torch.optim.AdamW):
    """The fake device has no fused kernel."""

    def __init__(self, *args, fused, **options):
        super().__init__(*args, foreach=False, **options)


def main(dataset, config):
    from raydent.data.dataset import Dataset
    from raydent.evaluation import systems
    from raydent.evaluation.evaluation_set import EvaluationOptions, EvaluationSet
    from raydent.evaluation.scoring import score_systems
    from raydent.model.model import Model
    from raydent.model.serialization import ModelMetadata
    from raydent.networks.gaussian_bridge import GaussianBridge
    from raydent.storage import open_blob_store
    from raydent.training.config import apply_overrides, load_settings
    from raydent.training.process_group import DistributedContext
    from raydent.training.recipe import train_classifier, train_model
    from raydent.training.stage_runner import StageRunner
    from raydent.training.validation_score import ValidationScorer

    for invalid_operation in (torch.Tensor.numpy, torch.ones(2).add):
        with pytest.raises((RuntimeError, TypeError)):
            invalid_operation(torch.ones(2).to(DEVICE))

    values = torch.ones(2).to(DEVICE)
    for transfer in (
        values.cpu,
        values.tolist,
        values.sum().item,
        lambda: values[values > 0],
        lambda: values[[0]],
        lambda: values.new_tensor([1]),
        lambda: values.copy_(torch.ones(2)),
        lambda: torch.tensor([1], device=DEVICE),
    ):
        assert record_transfers(transfer)[1]

    step_transfers, translator_transfers, models = record_step_transfers(), {}, []
    repeated_traces = record_loss_traces()
    dataset, tiny_settings = Dataset(dataset), load_settings("quick", config)
    vfnet, age = {"autoencoder": "vfnet"}, {"translator": "age"}
    paper = vfnet | {"ddib": tiny_settings.plain_ddib.model_dump(), "vfnet": {"design": "paper"}}
    logan = {"autoencoder": "logan", "translator": "cyclegan"}
    with tempfile.TemporaryDirectory() as directory:
        runner = StageRunner(open_blob_store(Path(directory)), DistributedContext(device=DEVICE))
        classifier = train_classifier(runner, dataset, tiny_settings)
        evaluation_set = EvaluationSet(dataset, classifier, EvaluationOptions(max_tooth_count=2))
        for overrides in {}, age, vfnet, vfnet | age, logan, paper:
            settings = apply_overrides(tiny_settings, overrides)
            pipeline = train_model(runner, dataset, settings)
            assert all(value.device == DEVICE for value in pipeline.state_dict().values())
            model = Model(ModelMetadata(cohort=dataset.cohort, settings=settings), pipeline)
            score_systems(
                evaluation_set,
                settings,
                [systems.create_trained_system("trained", model)],
                Path(directory),
            )
            scorer = ValidationScorer(dataset)
            assert np.isfinite(scorer.score_reconstruction_mm(pipeline.autoencoder, DEVICE))
            assert np.isfinite(
                scorer.score_translation_mm(scorer.build_displacement_function(model))["gap_mm"]
            )
            models.append(f"{settings.autoencoder} {settings.translator}")
            if isinstance(pipeline.translator, GaussianBridge):
                latents = torch.zeros(2, pipeline.autoencoder.latent_size, device=DEVICE)
                _, operations = record_transfers(
                    pipeline.translate_latents, latents, *model.age_range or (0, 1)
                )
                translator_transfers[type(pipeline.translator).__name__] = operations
    results = {"step_transfers": step_transfers, "translator_transfers": translator_transfers}
    print(json.dumps(results | {"models": models, "repeated_traces": repeated_traces}))


if __name__ == "__main__":
    import torch._dynamo  # Its annotations need the real classes.

    from raydent.metrics import solver_selection
    from raydent.metrics.gpu import launch

    solver_selection.supports_triton = lambda device: device.type == DEVICE.type
    launch.launch_kernel = launch_reference_kernel
    torch.Generator = FakeDeviceGenerator
    torch.optim.AdamW = UnfusedAdamW
    torch.fakedevice.get_amp_supported_dtype = lambda: [torch.bfloat16]
    with FakeDeviceDispatchMode(), TensorConstructorMode():
        main(*map(Path, sys.argv[1:]))
