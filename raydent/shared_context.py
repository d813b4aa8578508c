"""Share one process-wide context among concurrent blocks."""

import threading
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, ExitStack, contextmanager


class SharedContext:
    """The first block to start enters `create_context()`, and the last one to end exits it."""

    def __init__(self, create_context: Callable[[], AbstractContextManager[object]]) -> None:
        self._create_context = create_context
        self._lock, self._stack = threading.Lock(), ExitStack()
        self._reference_count = 0

    @contextmanager
    def hold_reference(self) -> Iterator[None]:
        """Keep the context entered during the block."""
        with self._lock:
            if self._reference_count == 0:
                self._stack.enter_context(self._create_context())
            self._reference_count += 1
        try:
            yield
        finally:
            with self._lock:
                self._reference_count -= 1
                if self._reference_count == 0:
                    self._stack.close()
