import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st

from raydent.networks.sharded_rng import CpuShardedRng, DeviceShardedRng

FACTORIES = {
    "cpu": lambda *shard: CpuShardedRng((5, 1), *shard),
    "device": lambda *shard: DeviceShardedRng(torch.Generator().manual_seed(5), *shard),
}


@pytest.mark.parametrize("rng_type", FACTORIES)
@settings(derandomize=True, deadline=None, max_examples=30)
@given(batch_size=st.integers(4, 40), world_size=st.integers(1, 4), row_count=st.integers(1, 60))
def test_shards_are_slices_of_single_worker_samples(rng_type, batch_size, world_size, row_count):
    def sample_values(rank, size):
        rng = FACTORIES[rng_type](batch_size, rank, size)
        sharded = (
            rng.sample_rows(3 * torch.arange(row_count)),
            rng.sample_normal(2),
            rng.sample_uniform(),
        )
        return sharded, (rng.sample_offset(9), rng.sample_subset(20, 5))

    expected_sharded, expected_shared = sample_values(0, 1)
    counts = expected_sharded[0].bincount(minlength=3 * row_count)[::3]
    assert counts.sum() == batch_size
    assert counts.max() - counts.min() <= 1
    for rank in range(world_size):
        sharded, shared = sample_values(rank, world_size)
        expected = [values[rank::world_size] for values in expected_sharded]
        torch.testing.assert_close((sharded, shared), (expected, expected_shared), rtol=0, atol=0)
