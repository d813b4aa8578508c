"""Recovery of known changes from registered fields with random anatomy."""

import numpy as np
import pytest

from raydent.statistics.age_binning import assign_age_bins
from raydent.statistics.anatomy_covariance import cross_validate_projections
from raydent.statistics.cohort_change import fit_cohort_change
from raydent.statistics.mean_change import compute_support
from raydent.teeth.shape_priors import compute_pose_response, compute_smooth_covariance

TIMES = np.array([20.0, 70.0])


@pytest.fixture(scope="module")
def template(dataset):
    return dataset.template


@pytest.fixture(scope="module")
def sample_fields(template):
    """Return a function from true changes to registered fields with 0.2 mm of smooth anatomy."""
    covariance = 0.2**2 * compute_smooth_covariance(template, 3.0)
    factor = np.linalg.cholesky(covariance + 0.003**2 * np.eye(len(covariance)))
    jacobian, pose_fit = compute_pose_response(template)

    def sample_registered_fields(changes, seed):
        fields = changes + np.random.default_rng(seed).standard_normal(changes.shape) @ factor.T
        return fields - fields @ pose_fit.T @ jacobian.T

    return sample_registered_fields


def create_bump(template, direction, width_mm=2.0):
    points = template.points[template.region_mask]
    center = points[(points @ direction).argmax()]
    return (1 - ((points - center) ** 2).sum(axis=1) / (2 * width_mm) ** 2).clip(0) ** 2


def recover_change(template, change, source=0, target=-1):
    registered = change.means[target] - change.means[source]
    jacobian = template.twist_jacobian[template.region_mask]
    return registered + registered @ change.twist_operator @ jacobian.T


@pytest.mark.parametrize(
    ("direction", "depth_mm", "times"),
    [((0, -1, 0.3), -0.5, TIMES), ((0.3, 0.3, 1), -0.5, TIMES), ((1, 1, 0.5), 0.5, None)],
)
def test_change_is_recovered_wherever_it_falls(template, sample_fields, direction, depth_mm, times):
    expected, domains = depth_mm * create_bump(template, direction), np.arange(300) % 2
    fields = sample_fields(np.outer(domains, expected), seed=0)
    change = fit_cohort_change(template, fields, domains, np.arange(300), times)
    errors_mm = np.abs(recover_change(template, change) - expected)
    assert errors_mm[expected != 0].sum() < 0.2 * np.abs(expected).sum()
    assert errors_mm[expected == 0].mean() < 0.01


@pytest.mark.parametrize("seed", range(6))
def test_groups_that_do_not_differ_have_no_change(template, sample_fields, seed):
    people = sample_fields(np.zeros((30, template.region_mask.sum())), seed)
    patients = np.repeat(np.arange(30), 2)  # Contralateral teeth are nearly identical.
    change = fit_cohort_change(template, people[patients], patients % 2, patients, TIMES)
    assert not change.means.any()
    assert not change.support.any()


def test_excess_variance_matches_spread_of_personal_rates(template, sample_fields):
    bump, domains = -0.6 * create_bump(template, (0, 0, 1)), np.arange(400) % 2
    rates = domains * np.random.default_rng(1).normal(1, 0.3, 400)
    fields = sample_fields(np.outer(rates, bump), seed=2)
    change = fit_cohort_change(template, fields, domains, np.arange(400), TIMES)
    excess = (change.deviations[1] ** 2 - change.deviations[0] ** 2).clip(0)
    depth_deviation_mm = np.sqrt(excess @ change.axes[:, bump.argmin()] ** 2)
    registered_mm = (change.means[1] - change.means[0])[bump.argmin()]
    assert depth_deviation_mm / -registered_mm == pytest.approx(0.3, abs=0.06)

    unseen = sample_fields(np.outer(domains, bump), seed=3)
    center = (fields - change.means[domains]).mean(axis=0)
    is_flagged = (unseen - center - change.means[0]) @ change.mismatch_projections[0] > 1
    assert is_flagged[domains == 1].mean() > 0.9
    assert is_flagged[domains == 0].mean() < 0.02


def test_three_groups_keep_their_own_changes(template, sample_fields):
    bumps = [create_bump(template, direction) for direction in ((0, 1, 0.5), (0, -1, 0.5))]
    expected, domains = 0.5 * np.array([0 * bumps[0], bumps[0], -bumps[1]]), np.arange(300) % 3
    fields = sample_fields(expected[domains], seed=4)
    change = fit_cohort_change(template, fields, domains, np.arange(300), None)
    for domain in 1, 2:
        assert recover_change(template, change, 0, domain) == pytest.approx(
            expected[domain], abs=0.1
        )


def test_cross_validation_omits_each_rows_patient():
    patients = np.random.default_rng(0).integers(12, size=40)
    scores = cross_validate_projections(
        lambda row_mask: np.c_[np.bincount(patients[row_mask], minlength=12), np.arange(12)],
        np.eye(12)[patients],
        patients,
    )
    assert np.array_equal(scores, np.c_[np.zeros(40), patients])


def test_change_that_depends_on_anatomy_is_predicted(template, sample_fields):
    bump, domains = -0.6 * create_bump(template, (0, 0, 1)), np.arange(800) % 2
    anatomy = sample_fields(np.zeros((800, len(bump))), seed=5)
    bulges = anatomy @ create_bump(template, (0, 1, 0.3))
    rates = 1 + 0.3 * bulges / bulges.std()
    fields = sample_fields(np.outer(domains * rates, bump), seed=5)
    change = fit_cohort_change(template, fields[:500], domains[:500], np.arange(500), TIMES)
    scores = anatomy[500:] @ change.anatomy_projections.T
    depths_mm = -scores @ (change.slopes[1] - change.slopes[0]) @ change.axes[:, bump.argmin()]
    assert np.corrcoef(depths_mm, rates[500:])[0, 1] > 0.9


@pytest.mark.parametrize("factor_scale", [0, 5])
@pytest.mark.parametrize("patient_count", [4, 16, 64])
def test_noise_is_almost_never_supported(patient_count, factor_scale):
    rng, patients = np.random.default_rng(patient_count), np.arange(patient_count)
    contrast = np.where(patients % 2, 2, -2) / patient_count
    samples = rng.standard_normal((200, patient_count, 120))
    samples += factor_scale * rng.standard_normal((200, patient_count, 1))  # One dominant factor.
    supports = [compute_support(x - x.mean(axis=0), contrast, patients) for x in samples]
    assert np.count_nonzero(supports) <= 2


def test_large_change_of_one_group_does_not_hide_another(template, sample_fields):
    bump, domains = create_bump(template, (0, 1, 0.5)), np.arange(180) % 3
    expected = np.array([0 * bump, 0.4 * bump, -4 * create_bump(template, (0, -1, 0.5))])
    fields = sample_fields(expected[domains], seed=6)
    change = fit_cohort_change(template, fields, domains, np.arange(180), None)
    assert recover_change(template, change, 0, 1)[bump.argmax()] == pytest.approx(0.4, abs=0.12)


def test_age_outlier_does_not_fill_a_bin():
    ages = np.r_[np.linspace(20, 50, 500), 90]
    bins, _ = assign_age_bins(ages, np.arange(501), 4)
    assert np.bincount(bins).tolist() == [251, 250]
