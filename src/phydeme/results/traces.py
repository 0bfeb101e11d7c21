"""The trace files of each run, updated incrementally at each checkpoint."""

import os
import shutil
from collections.abc import Sequence
from functools import partial
from pathlib import Path
from typing import IO

import numpy as np

from phydeme.mcmc.draws import select_draws
from phydeme.mcmc.model import Arrays, Model, TraceFile
from phydeme.mcmc.parameter_file import create_parameter_file
from phydeme.results.storage.file_names import FileContent, Files


def _write_trace(
    path: Path, trace_format: TraceFile, draws: Arrays, steps: range, first_row_index: int, file: IO[bytes]
) -> None:
    """Write the full trace to `file`. For speed, rows before `first_row_index` are copied from `path`."""
    footer = trace_format.footer.encode()
    if first_row_index:
        with path.open("rb") as previous_file:
            shutil.copyfileobj(previous_file, file)
        file.seek(-len(footer), os.SEEK_END)
    else:
        file.write(trace_format.header.encode())
    if steps[first_row_index:]:
        lines = trace_format.format_lines(
            steps[first_row_index:], select_draws(draws, np.s_[first_row_index:])
        )
        file.writelines(line.encode() for line in lines)
    file.write(footer)


class TraceWriter:
    """Formats only new draws. After thinning or a resume it rewrites all rows, to keep the step interval."""

    def __init__(self, directory: Path, model: Model, seed: int | None):
        self.directory = directory
        self.formats = {
            "p": create_parameter_file(model.parameter_names, model.compute_parameter_values, seed),
            **model.get_trace_files(),
        }
        self.sample_interval = 0
        self.row_count = 0

    def prepare_update(self, draws_by_run: Sequence[Arrays], sample_interval: int) -> Files:
        """Return the updated files. The caller must write them before the next call."""
        is_interval_unchanged = sample_interval > 0 and sample_interval == self.sample_interval
        written_row_count = self.row_count if is_interval_unchanged else 0
        row_count = len(draws_by_run[0].get("log_likelihood", ()))
        stride = sample_interval or 1
        steps = range(stride, (row_count + 1) * stride, stride)
        files: dict[str, FileContent] = {}
        for run_number, draws in enumerate(draws_by_run, 1):
            for suffix, trace_format in self.formats.items():
                name_pattern = suffix if "*" in suffix else f"run*.{suffix}"
                name = name_pattern.replace("*", str(run_number))
                path = self.directory / name
                first_row_index = written_row_count if path.exists() else 0
                files[name] = partial(_write_trace, path, trace_format, draws, steps, first_row_index)
        self.sample_interval = sample_interval
        self.row_count = row_count
        return files
