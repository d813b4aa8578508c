import numpy  # noqa: F401
from threadpoolctl import ThreadpoolController

from raydent import blas_threads


def test_thread_count_is_restored_when_last_context_exits():
    pools = blas_threads._get_controller().select(user_api="blas")
    with ThreadpoolController().limit(limits=2, user_api="blas"):
        first, second = blas_threads.limit_blas_threads(), blas_threads.limit_blas_threads()
        first.__enter__()
        second.__enter__()
        first.__exit__(None, None, None)
        assert {pool["num_threads"] for pool in pools.info()} == {1}
        second.__exit__(None, None, None)
        assert {pool["num_threads"] for pool in pools.info()} == {2}
