"""Build the content of metrics.json without training or scoring a model."""

from raydent.evaluation.scoring import DEFAULT_SYSTEM_NAME, REAL_TEETH_SYSTEM_NAME

DIRECTIONS = {
    "young to old": {"source": "young", "target": "old"},
    "old to young": {"source": "old", "target": "young"},
}
_OTHER_MEASURES = [
    *("mmd_cd", "mmd_emd", "cov_cd", "cov_emd", "nna_emd", "own_source"),
    *(f"{prefix}_{unit}" for prefix in ("reconstruction", "cycle") for unit in ("cd", "emd", "mm")),
]


def make_estimate(low, high):
    return {"value": (low + high) / 2, "low": low, "high": high}


def make_system_scores(**intervals):
    """Use the same `(low, high)` intervals for each direction and for the average."""
    defaults = dict.fromkeys(_OTHER_MEASURES, (0.4, 0.6))
    intervals = defaults | {"nna_cd": (0.75, 0.9), "accuracy": (0.0, 0.2)} | intervals
    return {
        group: {measure: make_estimate(*interval) for measure, interval in intervals.items()}
        for group in (*DIRECTIONS, "average")
    }


def make_metrics(teeth_per_domain=20, notices=(), **intervals):
    """`intervals` apply to the default system. An `error` interval implies ground truth."""
    truth = {"error": (1, 1), "elsewhere_mm": (0.003, 0.005)} if "error" in intervals else {}
    return {
        "test_teeth_a_domain": teeth_per_domain,
        "training_teeth": 700,
        "directions": DIRECTIONS,
        "notices": list(notices),
        "systems": {
            DEFAULT_SYSTEM_NAME: make_system_scores(**truth | intervals),
            "Do nothing": make_system_scores(**truth),
            REAL_TEETH_SYSTEM_NAME: make_system_scores(nna_cd=(0.4, 0.6), accuracy=(0.9, 1.0)),
        },
        "sampling_floor": {},
        "repeat_visits": {},
    }
