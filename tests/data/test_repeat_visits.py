import numpy as np

from raydent.data.duplicates import find_duplicate_teeth
from raydent.teeth.crown import extract_crown
from raydent.teeth.pose import find_pose
from raydent.teeth.simulator import SimulatedMolar


def test_visits_25_years_apart_match_and_other_teeth_do_not(dataset):
    template = dataset.template
    scans = [
        SimulatedMolar(5000 + seed).generate_scan(age, ring_count=ring_count)
        for seed in range(3)
        for age, ring_count in ((20, 24), (45, 27))
    ]
    visit_maps = [
        extract_crown(scan, find_pose(scan, template), template, 0, 0).radii for scan in scans
    ]
    assert find_duplicate_teeth(np.r_[visit_maps, dataset.radii], template) == [
        (0, 1),
        (2, 3),
        (4, 5),
    ]
    assert find_duplicate_teeth(dataset.radii[:1], template) == []
