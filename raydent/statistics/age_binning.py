"""Group teeth into age bins, to which an age model's Gaussians are fitted."""

import numpy as np

from raydent.geometry.surface import FloatArray, IndexArray

MAX_AGE_BINS = 4
# With fewer patients, sampling error would exceed the wear between adjacent bins.
_MIN_PATIENTS_PER_BIN = 60


def assign_age_bins(
    ages: FloatArray, patients: IndexArray, max_bin_count: int
) -> tuple[IndexArray, FloatArray]:
    """Return each tooth's bin index, and each bin's mean age in years, in ascending order.

    Uses as many equal-width bins as have enough `patients`, from 2 to `max_bin_count`. Two very
    unequal bins are split at the median instead.
    """
    for bin_count in range(max_bin_count, 1, -1):
        bins = np.digitize(ages, np.linspace(ages.min(), ages.max(), bin_count + 1)[1:-1])
        patient_counts = [len(np.unique(patients[bins == index])) for index in range(bin_count)]
        if min(patient_counts) >= _MIN_PATIENTS_PER_BIN:
            break
    else:  # Equal widths could leave an outlier alone in a bin.
        median = np.median(ages)
        if min(np.bincount(bins)) < len(ages) / 4 and ages.min() <= median < ages.max():
            bins = (ages > median).astype(int)
    return bins, np.array([ages[bins == index].mean() for index in range(bin_count)])
