import pytest

from raydent.evaluation.scoring import DEFAULT_SYSTEM_NAME, REAL_TEETH_SYSTEM_NAME
from raydent.report.verdict import compute_verdict
from tests.report.metrics_factory import make_estimate, make_metrics

BETTER = "beats doing nothing"
WORSE = "is worse than doing nothing"
INCONCLUSIVE = "is not shown to beat doing nothing"
RESEMBLANCE = " at resembling the target teeth"


@pytest.mark.parametrize(
    ("error", "expected"),
    [
        ((0.49, 0.62), BETTER),
        ((0.5, 1.01), INCONCLUSIVE),
        ((0.99, 1.5), INCONCLUSIVE),
        ((1 - 1e-12, 1 - 1e-12), INCONCLUSIVE),
        ((1.1, 1.3), WORSE),
    ],
)
def test_verdict_uses_the_error_interval_and_not_the_point_estimate(error, expected):
    metrics = make_metrics(error=error, nna_cd=(0.45, 0.6), accuracy=(0.9, 1))
    verdict = compute_verdict(metrics, DEFAULT_SYSTEM_NAME)
    assert verdict.predicate == expected
    assert f"({error[0]:.2f} to {error[1]:.2f})" in verdict.evidence


@pytest.mark.parametrize(("error", "expected"), [((1.1, 1.2), WORSE), ((0.8, 1.1), INCONCLUSIVE)])
def test_verdict_names_a_direction_that_contradicts_the_average(error, expected):
    metrics = make_metrics(error=(0.6, 0.9))
    metrics["systems"][DEFAULT_SYSTEM_NAME]["old to young"]["error"] = make_estimate(*error)
    predicate = compute_verdict(metrics, DEFAULT_SYSTEM_NAME).predicate
    assert predicate == f"{BETTER} on average, but {expected} from old to young"


@pytest.mark.parametrize(
    ("teeth_per_domain", "suffix"), [(5, ""), (6, f" on average, but {BETTER} from old to young")]
)
def test_verdict_credits_one_direction_only_with_enough_teeth(teeth_per_domain, suffix):
    metrics = make_metrics(teeth_per_domain, error=(0.8, 1.1))
    metrics["systems"][DEFAULT_SYSTEM_NAME]["old to young"]["error"] = make_estimate(0.5, 0.7)
    assert compute_verdict(metrics, DEFAULT_SYSTEM_NAME).predicate == INCONCLUSIVE + suffix


@pytest.mark.parametrize(
    ("elsewhere_mm", "suffix"), [(0.03, ""), (0.2, ", yet distorts the unchanged surface")]
)
def test_verdict_reports_error_on_the_unchanged_surface(elsewhere_mm, suffix):
    metrics = make_metrics(error=(0.6, 0.9), elsewhere_mm=(elsewhere_mm, elsewhere_mm))
    verdict = compute_verdict(metrics, DEFAULT_SYSTEM_NAME)
    assert verdict.predicate == BETTER + suffix
    assert f"off by {elsewhere_mm:.3f} mm" in verdict.evidence


@pytest.mark.parametrize(("teeth_per_domain", "expected"), [(2, INCONCLUSIVE), (3, BETTER)])
def test_verdict_requires_the_minimum_sample_count(teeth_per_domain, expected):
    metrics = make_metrics(teeth_per_domain, error=(0.2, 0.3))
    assert compute_verdict(metrics, DEFAULT_SYSTEM_NAME).predicate == expected


@pytest.mark.parametrize(
    ("nna_cd", "accuracy", "expected"),
    [
        ((0.45, 0.65), (0.8, 1), BETTER + RESEMBLANCE),
        ((0.6, 0.8), (0.1, 0.4), INCONCLUSIVE + RESEMBLANCE),
        ((0.6, 0.8), (0.8, 1), f"{INCONCLUSIVE} by 1-NNA, but {BETTER} by the classifier"),
        ((0.95, 1), (0.8, 1), f"{WORSE} by 1-NNA, but {BETTER} by the classifier"),
        ((0, 0.05), (0, 0.2), f"{WORSE} by 1-NNA, but {INCONCLUSIVE} by the classifier"),
    ],
)
def test_verdict_without_truth_claims_only_resemblance(nna_cd, accuracy, expected):
    verdict = compute_verdict(make_metrics(nna_cd=nna_cd, accuracy=accuracy), DEFAULT_SYSTEM_NAME)
    assert verdict.predicate == expected
    assert "does not measure the accuracy" in verdict.evidence


def test_verdict_ignores_a_classifier_at_chance_level():
    metrics = make_metrics(accuracy=(0.8, 1))
    metrics["systems"][REAL_TEETH_SYSTEM_NAME]["average"]["accuracy"] = make_estimate(0.45, 0.7)
    assert compute_verdict(metrics, DEFAULT_SYSTEM_NAME).predicate == INCONCLUSIVE + RESEMBLANCE


@pytest.mark.parametrize(("pair_count", "expected"), [(5, BETTER + RESEMBLANCE), (6, WORSE)])
def test_verdict_prefers_repeat_visits_to_set_metrics(pair_count, expected):
    metrics = make_metrics(nna_cd=(0.45, 0.65), accuracy=(0.8, 1))
    metrics["repeat_visits"] = {
        system: {f"{pair_count} pairs": {"error": make_estimate(*error)}}
        for system, error in ((DEFAULT_SYSTEM_NAME, (1.2, 1.5)), ("Do nothing", (1, 1)))
    }
    assert compute_verdict(metrics, DEFAULT_SYSTEM_NAME).predicate == expected
