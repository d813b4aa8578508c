import numpy as np
from hypothesis import given, settings
from hypothesis import strategies as st

from raydent.report.colormap import (
    TOOTH_COLOR,
    apply_colormap,
    compute_shared_limit,
    format_tick_labels,
)


def test_colormap_is_neutral_only_within_noise_threshold():
    assert (apply_colormap(np.array([-0.06, 0, 0.06, np.nan])) == TOOTH_COLOR).all()
    assert (np.abs(apply_colormap(np.array([-0.061, 0.061])) - TOOTH_COLOR).max(axis=1) > 50).all()


def test_colormap_is_warm_for_loss_cool_for_gain_and_saturates_at_limit():
    magnitudes_mm = np.array([0.1, 0.3, 0.5, 9])
    loss, gain = apply_colormap(-magnitudes_mm, 0.5), apply_colormap(magnitudes_mm, 0.5)
    assert (loss[:, 0] > loss[:, 2]).all() and (gain[:, 0] < gain[:, 2]).all()
    for ramp in (loss, gain):
        assert np.sign(np.diff(ramp.sum(axis=1))).tolist() == [-1, -1, 0]


def test_shared_limit_covers_largest_panel_and_ignores_outlier():
    assert compute_shared_limit([np.r_[np.zeros(999), 4], np.full(10, -0.7)]) == 0.8
    assert compute_shared_limit([]) == 0.2


def test_shared_limit_covers_a_chip_smaller_than_one_percent_of_the_tooth():
    assert compute_shared_limit([np.r_[np.zeros(20_000), np.full(30, -1.16)]]) == 1.5


@settings(derandomize=True, deadline=None, database=None)
@given(st.lists(st.floats(-8, 8) | st.just(np.nan), min_size=1), st.integers(0, 1000))
def test_tick_labels_mark_exceeded_ends(values_mm, unchanged_count):
    change_mm = np.r_[values_mm, np.zeros(unchanged_count)]
    labels = format_tick_labels(compute_shared_limit([change_mm]), [change_mm])
    for label, sign in ((labels[0], -1), (labels[-1], 1)):
        end_mm = float(label.removesuffix(" or more")[1:])
        assert label.endswith(" or more") == (sign * change_mm > end_mm).any()
