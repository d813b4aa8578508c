"""Replay a function's kernels as one CUDA graph.

These networks' kernels are shorter than the time that Python takes to launch them.
"""

from collections.abc import Callable

import torch


class GraphRunner[Result]:
    """Runs one function: eagerly at first, to initialize libraries, then from a capture."""

    def __init__(self, device: torch.device) -> None:
        self._stream = torch.cuda.Stream(device)
        self._graph: torch.cuda.CUDAGraph | None = None
        self._is_warm = False

    def run_function(self, function: Callable[[], Result]) -> Result:
        """Return the result of `function`, which the next call overwrites.

        `function` must launch the same kernels on every call, and never synchronize. It may read
        only tensors that keep their addresses, and draw only from the device's default generator,
        which may be seeded between calls.
        """
        if not self._is_warm:
            return self._warm_up(function)
        if self._graph is None:
            self._graph = torch.cuda.CUDAGraph()
            # In the default mode, a CUDA call by another thread, such as NCCL's, fails the capture.
            with torch.cuda.graph(
                self._graph, stream=self._stream, capture_error_mode="thread_local"
            ):
                self._result = function()
        self._graph.replay()
        return self._result

    def _warm_up(self, function: Callable[[], Result]) -> Result:
        current_stream = torch.cuda.current_stream(self._stream.device)
        self._stream.wait_stream(current_stream)
        with torch.cuda.stream(self._stream):
            result = function()
        current_stream.wait_stream(self._stream)
        self._is_warm = True
        return result
