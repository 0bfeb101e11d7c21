"""The layout of a run's `.p` file."""

from collections.abc import Callable, Iterator, Sequence

import numpy as np

from phydeme.jit.array_types import Floats
from phydeme.mcmc.model import Arrays, TraceFile


def create_parameter_file(
    names: Sequence[str], compute_parameters: Callable[[Arrays], Floats], seed: int | None
) -> TraceFile:
    """Create the tab-separated format, with MrBayes' ID line before the header, as Tracer and RWTY expect."""
    columns = ["Gen", "LnL", "LnPr", *("_".join(name.split()) for name in names)]
    row_format = "%d\t%.4f\t%.4f" + "\t%.6e" * len(names) + "\n"

    def format_lines(steps: Sequence[int], draws: Arrays) -> Iterator[str]:
        values = np.column_stack([draws["log_likelihood"], draws["log_prior"], compute_parameters(draws)])
        return (row_format % (step, *row) for step, row in zip(steps, values.tolist(), strict=True))

    return TraceFile(f"[ID: {seed}]\n" + "\t".join(columns) + "\n", format_lines)
