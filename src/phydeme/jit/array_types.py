"""Aliases for the arrays that kernels take. Importing them does not import Numba."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

Record = Any  # one element of a structured array; kernels read its fields as attributes
Records = NDArray[Any]
Floats = NDArray[np.float64]
Integers = NDArray[np.int64]
