import os
from pathlib import Path

import pytest
from hypothesis import settings

os.environ.setdefault(
    "OPENBLAS_NUM_THREADS", "1"
)  # extra threads only busy-wait on the oracles' small matrices

settings.register_profile("seeded", derandomize=True, deadline=None, max_examples=50, database=None)
settings.load_profile("seeded")


@pytest.fixture(scope="session")
def reference_data():
    if "PHYDEME_DATA" not in os.environ:
        pytest.skip("PHYDEME_DATA is not set")
    return Path(os.environ["PHYDEME_DATA"])
