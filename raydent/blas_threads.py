"""Limit NumPy's BLAS to one thread while a tooth is processed.

The matrices are too small to gain from more threads, and idle BLAS threads busy-wait in competition
with torch's, which doubled the time of a translation.
"""

from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache

from threadpoolctl import ThreadpoolController

from raydent.shared_context import SharedContext

_get_controller = cache(ThreadpoolController)
_shared_limit = SharedContext(lambda: _get_controller().select(user_api="blas").limit(limits=1))


@contextmanager
def limit_blas_threads() -> Iterator[None]:
    """Limit BLAS to one thread. The limit is process-wide, so the last caller to exit lifts it."""
    with _shared_limit.hold_reference():
        yield
