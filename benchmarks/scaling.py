"""The growth of CPU time and memory with ten times the sites, taxa, loci, sequences or draws."""

import time
import tracemalloc
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any, NamedTuple

import numpy as np

from benchmarks.comparisons import CaseContext, Cost, Row
from benchmarks.simulated_alignment import SimulatedAlignment
from phydeme import simulate_demes
from phydeme.config.coalescent_options import DemesAnalysis
from phydeme.config.options import Analysis, TreeAnalysis
from phydeme.mcmc.sampler import Sampler
from phydeme.report.page import format_page
from phydeme.trees.moves.schedule import count_traversal_steps
from phydeme.workflow.analysis_runner import AnalysisRunner
from phydeme.workflow.model_factory import read_data

# The high `ess` only prevents thinning of the draws.
COMMON_OPTIONS: dict[str, Any] = {"chains": 1, "seed": 1, "ess": 10**6, "steps": 1}
STEP_PHASE = "a step"


class TreeProblemSize(NamedTuple):
    taxon_count: int
    site_count: int
    draw_count: int  # per run

    def create_analysis(self, data_directory: Path) -> Analysis:
        alignment_path = SimulatedAlignment(self.taxon_count, self.site_count).write_nexus(data_directory)
        return TreeAnalysis(alignment_path, model="HKY+G4", **COMMON_OPTIONS)

    def count_steps(self, steps_per_round: int) -> int:
        """A round is one traversal of the tree, except in the smallest and the largest problems."""
        return self.draw_count * max(count_traversal_steps(self.taxon_count), steps_per_round)


class DemesProblemSize(NamedTuple):
    sequence_count: int  # in each of two populations
    locus_count: int
    site_count: int
    draw_count: int  # per run

    def create_analysis(self, data_directory: Path) -> Analysis:
        output_directory = simulate_demes(
            theta=(0.01, 0.01),
            migration=100,
            samples=self.sequence_count,
            loci=self.locus_count,
            sites=self.site_count,
            seed=1,
            out=data_directory,
            force=True,
        )
        return DemesAnalysis((output_directory / "infile",), **COMMON_OPTIONS)

    def count_steps(self, steps_per_round: int) -> int:
        return self.draw_count * steps_per_round


ProblemSize = TreeProblemSize | DemesProblemSize
# Each key is the field that is multiplied by ten.
TREE_BASE_SIZES = {
    "site_count": TreeProblemSize(30, 4000, 32),
    "draw_count": TreeProblemSize(40, 100, 500),
    "taxon_count": TreeProblemSize(100, 500, 32),
}
DEMES_BASE_SIZES = {
    "site_count": DemesProblemSize(10, 10, 2000, 100),
    "locus_count": DemesProblemSize(10, 50, 300, 32),
    "draw_count": DemesProblemSize(5, 5, 300, 500),
    "sequence_count": DemesProblemSize(20, 3, 500, 64),
}


def _measure_phases(size: ProblemSize, data_directory: Path) -> dict[str, float]:
    """Return the CPU seconds of each phase or, while `tracemalloc` is tracing, its megabytes."""
    analysis = size.create_analysis(data_directory)
    costs = {}

    @contextmanager
    def measure_phase(name: str) -> Iterator[None]:
        tracemalloc.reset_peak()
        start_time = time.process_time()
        yield
        # The reader's peak is a buffer for the maximum file size, most of which it never writes to.
        current_bytes, peak_bytes = tracemalloc.get_traced_memory()
        megabytes = (current_bytes if name == "reading" else peak_bytes) / 1e6
        costs[name] = megabytes if tracemalloc.is_tracing() else time.process_time() - start_time

    with TemporaryDirectory() as result_directory:
        with measure_phase("reading"):
            runner = AnalysisRunner(Path(result_directory), analysis, read_data(analysis))
        step_count = size.count_steps(runner.model.steps_per_round)
        sampler = Sampler(runner.model, runner.sampler_settings, np.random.SeedSequence(1))
        runner.task = sampler
        while sampler.position.stage_round_count:  # with `steps` = 1, warm-up has one stage
            sampler.advance(1)
        sampler.position.next_check_round = step_count // runner.model.steps_per_round
        with measure_phase(STEP_PHASE):
            while not sampler.is_finished:
                sampler.advance(1)
        if not tracemalloc.is_tracing():
            costs[STEP_PHASE] /= step_count * analysis.runs
        with measure_phase("summarizing"):
            runner.save_checkpoint()
            result = runner.write_summaries(report=False)
        with measure_phase("reporting"):
            format_page("scaling", result.summary, result.plot_data)
    return costs


def _measure_phase_memory(size: ProblemSize, data_directory: Path) -> dict[str, float]:
    tracemalloc.start()
    try:
        return _measure_phases(size, data_directory)
    finally:
        tracemalloc.stop()


@dataclass(frozen=True)
class ScalingBenchmark:
    """Memory is what Python and NumPy allocate after imports. Tracing is slow, so it has a separate run."""

    base_sizes: Mapping[str, ProblemSize]

    def compute_rows(self, context: CaseContext) -> list[Row]:
        if not context.phydeme.cache.should_run:
            return []
        data_directory = context.phydeme.cache.directory
        _measure_phases(next(iter(self.base_sizes.values())), data_directory)  # imports and compiles
        resources = (_measure_phases, "time", "s"), (_measure_phase_memory, "memory", "MB")
        rows = []
        for field_name, base_size in self.base_sizes.items():
            scaled_size = base_size._replace(**{field_name: 10 * getattr(base_size, field_name)})
            for measure_costs, resource, unit in resources:
                base_costs = measure_costs(base_size, data_directory)
                scaled_costs = measure_costs(scaled_size, data_directory)
                for phase, base_cost in base_costs.items():
                    metric = f"10 x {field_name.replace('_', ' ')}: {resource} of {phase}"
                    derivation = f"{metric}, {base_cost:.3g} to {scaled_costs[phase]:.3g} {unit}"
                    rows.append(Row(metric, None, Cost(scaled_costs[phase] / base_cost, derivation)))
        return rows
