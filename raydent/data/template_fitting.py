"""Fit a cohort's template (its mean crown) to the training split only."""

import hashlib
from collections.abc import Sequence
from functools import partial
from itertools import chain, zip_longest

from raydent.data.cohort_scans import CohortScans
from raydent.data.manifest import ManifestEntry
from raydent.data.preprocessing import preprocess_scan
from raydent.errors import RaydentError
from raydent.progress import print_message
from raydent.teeth import template_builder
from raydent.teeth.fdi import FdiNumber
from raydent.teeth.template import Template


def fit_cohort_template(
    scans: CohortScans, entries: Sequence[ManifestEntry], tooth_type: FdiNumber, aligned: bool
) -> Template:
    """Fit the template to the training `entries`, taken from each domain in turn.

    `aligned` asserts that the scans share one frame. Raises `RaydentError` if no scan aligns.
    """
    training_entries = sorted(
        (e for e in entries if e.split == "train" and e.domain and not e.rejection_reason),
        key=lambda entry: hashlib.sha256(entry.file.encode()).digest(),
    )
    domains = sorted({str(entry.domain) for entry in training_entries})
    round_robin = zip_longest(
        *([e for e in training_entries if e.domain == name] for name in domains)
    )
    queue = [entry for entry in chain.from_iterable(round_robin) if entry]
    workload = scans.estimate_workload(entries)

    def align_teeth(
        template: Template, count: int, strict: bool
    ) -> list[template_builder.AlignedTooth]:
        """Return the first `count` teeth of the queue that align, and remove those that fail."""
        aligned_teeth: list[template_builder.AlignedTooth] = []
        preprocess_entry = partial(preprocess_scan, template, strict=strict, sample_points=False)
        while batch := queue[len(aligned_teeth) : count]:
            for entry, result in zip(
                batch, scans.map_entries(preprocess_entry, batch, workload), strict=True
            ):
                if isinstance(result, str):
                    queue.remove(entry)
                else:
                    aligned_teeth.append(
                        template_builder.AlignedTooth(
                            result.pose, str(entry.domain), bool(entry.tooth)
                        )
                    )
        if not aligned_teeth:
            raise RaydentError(
                f"{scans.directory}: no training scan is one {tooth_type.kind_name} in millimeters"
            )
        return aligned_teeth

    print_message("Fitting the template to the training teeth")
    return template_builder.fit_template(align_teeth, tooth_type, aligned)


def diagnose_entries(
    scans: CohortScans, entries: Sequence[ManifestEntry], tooth_type: FdiNumber
) -> list[ManifestEntry]:
    """Return `entries` plus a rejected copy of each that fails against the reference template.

    This reports per-file errors when no cohort template can be fitted.
    """
    preprocess_entry = partial(
        preprocess_scan,
        template_builder.build_reference_template(tooth_type),
        strict=False,
        sample_points=False,
    )
    unchecked_entries = [entry for entry in entries if not entry.rejection_reason][
        : template_builder.MAX_TEMPLATE_TEETH
    ]
    results = zip(
        unchecked_entries, scans.map_entries(preprocess_entry, unchecked_entries), strict=True
    )
    rejected_entries = [
        entry.add_rejection_reason(result) for entry, result in results if isinstance(result, str)
    ]
    return [*entries, *rejected_entries]
