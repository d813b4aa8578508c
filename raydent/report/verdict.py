"""Describe in words whether a system beats doing nothing, from the intervals in metrics.json."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Literal

from raydent.evaluation.confidence_intervals import IntervalEstimate
from raydent.evaluation.scoring import REAL_TEETH_SYSTEM_NAME
from raydent.report.colormap import NEUTRAL_THRESHOLD_MM
from raydent.report.tables import MetricsMapping

type ComparisonOutcome = Literal["better", "worse", "inconclusive"]
type Estimates = Mapping[str, IntervalEstimate]

# A bootstrap interval excludes the baseline whenever all samples are on one side of it. With fewer
# than 6 samples, the probability of that under the null hypothesis exceeds 5%.
MIN_SAMPLE_COUNT = 6

_BASELINE = "Do nothing"
_PREDICATES: dict[ComparisonOutcome, str] = {
    "better": "beats doing nothing",
    "worse": "is worse than doing nothing",
    "inconclusive": "is not shown to beat doing nothing",
}


@dataclass(frozen=True)
class Verdict:
    """The result of comparing a system with doing nothing, as text."""

    predicate: str  # Completes a sentence whose subject is the system.
    evidence: str  # Complete sentences, with the estimates that support `predicate`.


def compute_verdict(metrics: MetricsMapping, system: str) -> Verdict:
    """Use the most direct evidence available: ground truth, repeat visits, or set metrics.

    A difference counts only if the 95% intervals of `system` and the baseline are disjoint.
    """
    scores, baseline = metrics["systems"][system], metrics["systems"][_BASELINE]
    directions = metrics["directions"]
    domain_count = len({direction["source"] for direction in directions.values()})
    tooth_count = metrics["test_teeth_a_domain"] * domain_count
    has_truth = "error" in scores["average"]
    if not has_truth and (verdict := _evaluate_repeat_visits(metrics["repeat_visits"], system)):
        return verdict
    if tooth_count < MIN_SAMPLE_COUNT:
        return Verdict(
            _PREDICATES["inconclusive"],
            f"{tooth_count} test teeth are too few: at least {MIN_SAMPLE_COUNT} are needed.",
        )
    if has_truth:
        outcomes = {
            name: _compare_intervals(scores[name]["error"], baseline[name]["error"])
            for name in directions
            if "error" in scores[name]
        }
        if metrics["test_teeth_a_domain"] < MIN_SAMPLE_COUNT:
            # One direction has too few teeth to support a claim in the system's favor.
            outcomes = {name: outcome for name, outcome in outcomes.items() if outcome != "better"}
        return _evaluate_error(scores["average"], baseline["average"], "ground truth", outcomes)
    return _evaluate_set_metrics(metrics["systems"], system, domain_count)


def _evaluate_repeat_visits(visits: MetricsMapping, system: str) -> Verdict | None:
    """Return None unless `system` has an error over at least `MIN_SAMPLE_COUNT` pairs of visits."""
    for group, scores in visits.get(system, {}).items():
        pair_count = int(group.split()[0])  # The key is "<count> pairs".
        if "error" in scores and pair_count >= MIN_SAMPLE_COUNT:
            return _evaluate_error(scores, visits[_BASELINE][group], f"later scans ({group})", {})
    return None


def _evaluate_error(
    scores: Estimates,
    baseline: Estimates,
    reference: str,
    directions: Mapping[str, ComparisonOutcome],
) -> Verdict:
    """Compare the error on changed vertices, and report results that contradict the average."""
    outcome = _compare_intervals(scores["error"], baseline["error"])
    predicate = _PREDICATES[outcome]
    evidence = (
        f"Its error against {reference} is {_format_estimate(scores['error'], '.2f')}, "
        "where doing nothing scores 1 and a perfect result 0."
    )
    exceptions = [
        f"{_PREDICATES[other]} from {', '.join(names)}"
        for other in _PREDICATES
        if other != outcome
        and (names := [name for name, result in directions.items() if result == other])
    ]
    if exceptions:
        predicate += f" on average, but {' and '.join(exceptions)}"
    if "elsewhere_mm" in scores:
        unchanged, unchanged_baseline = scores["elsewhere_mm"], baseline["elsewhere_mm"]
        if _compare_intervals(unchanged, unchanged_baseline) == "worse":
            evidence += (
                f" On the unchanged surface it is off by {unchanged['value']:.3f} mm, "
                f"and doing nothing by {unchanged_baseline['value']:.3f} mm."
            )
            if (
                outcome == "better"
                and unchanged["value"] - unchanged_baseline["value"] > NEUTRAL_THRESHOLD_MM
            ):
                predicate += ", yet distorts the unchanged surface"
    return Verdict(predicate, evidence)


def _evaluate_set_metrics(systems: MetricsMapping, system: str, domain_count: int) -> Verdict:
    """Compare the resemblance to the target domain, which does not measure per-tooth accuracy."""
    scores, baseline = systems[system]["average"], systems[_BASELINE]["average"]
    outcomes = {
        "1-NNA": _compare_intervals(
            _compute_distance(scores["nna_cd"], 0.5), _compute_distance(baseline["nna_cd"], 0.5)
        )
    }
    evidence = (
        f"1-NNA CD, ideally 50%, is {_format_estimate(scores['nna_cd'], '.0%')} against "
        f"{_format_estimate(baseline['nna_cd'], '.0%')} for doing nothing. "
    )
    if systems[REAL_TEETH_SYSTEM_NAME]["average"]["accuracy"]["low"] > 1 / domain_count:
        # Higher is better, so the arguments are in reverse order.
        outcomes["the classifier"] = _compare_intervals(baseline["accuracy"], scores["accuracy"])
        evidence += (
            f"The classifier assigns {_format_estimate(scores['accuracy'], '.0%')} to the target, "
            f"against {_format_estimate(baseline['accuracy'], '.0%')}. "
        )
    else:
        evidence += "The classifier is not counted: on real teeth it is not shown to beat chance. "
    evidence += "Without ground truth, this does not measure the accuracy for each tooth."
    if len(distinct := set(outcomes.values())) == 1:
        return Verdict(f"{_PREDICATES[distinct.pop()]} at resembling the target teeth", evidence)
    clauses = [f"{_PREDICATES[outcome]} by {measure}" for measure, outcome in outcomes.items()]
    return Verdict(", but ".join(clauses), evidence)


def _compare_intervals(estimate: IntervalEstimate, baseline: IntervalEstimate) -> ComparisonOutcome:
    """Compare two estimates of a measure for which lower is better."""
    # The tolerance keeps rounding error from separating two zero-width intervals.
    if estimate["high"] < baseline["low"] - 1e-6:
        return "better"
    return "worse" if estimate["low"] > baseline["high"] + 1e-6 else "inconclusive"


def _compute_distance(estimate: IntervalEstimate, ideal: float) -> IntervalEstimate:
    """Return the estimate of `abs(measure - ideal)`."""
    above, below = estimate["high"] - ideal, ideal - estimate["low"]
    return {
        "value": abs(estimate["value"] - ideal),
        "low": max(0, -above, -below),
        "high": max(above, below),
    }


def _format_estimate(estimate: IntervalEstimate, format_spec: str) -> str:
    return (
        f"{estimate['value']:{format_spec}} "
        f"({estimate['low']:{format_spec}} to {estimate['high']:{format_spec}})"
    )
