import json
import os
import subprocess
import sys
from pathlib import Path


def test_every_path_that_exceeds_a_capacity_stays_within_bounds_and_changes_no_draw():
    script = Path(__file__).with_name("capacity_check.py")
    environment = os.environ | {"NUMBA_BOUNDSCHECK": "1", "PYTHONPATH": os.pathsep.join(sys.path)}
    process = subprocess.run([sys.executable, script], env=environment, capture_output=True, text=True)
    assert process.returncode == 0, process.stderr
    overflow_counts = json.loads(process.stdout)
    assert min(overflow_counts["moves"].values()) > 0, overflow_counts
    # The two initial draws of a genealogy, and the initial round of moves.
    assert len(overflow_counts["initialization"]) == 3, overflow_counts
