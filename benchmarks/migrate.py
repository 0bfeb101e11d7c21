"""Jobs that run unheated MIGRATE with its default proposals and uniform priors."""

from pathlib import Path
from typing import NamedTuple

import numpy as np

from benchmarks.metrics import compute_bulk_ess
from benchmarks.runs import BenchmarkJob, RunRecord, measure_command


class MarkerSettings(NamedTuple):
    """The mutation model in each program's syntax, and the upper bounds of the priors."""

    phydeme_model: str
    migrate_datatype: str
    max_theta: float
    max_migration_rate: float


SEQUENCES = MarkerSettings("JC", "SequenceData\ndatamodel=JC69", 0.1, 2000)
# MIGRATE uses its usual Brownian approximation, which favours it: the exact model is much slower.
MICROSATELLITES = MarkerSettings("stepwise", "BrownianMicrosatelliteData", 50, 5)

# This gives thousands of draws per locus for an ESS of hundreds, so thinning does not limit the ESS.
DRAW_INTERVAL = 1000
BURN_IN_FRACTION = 0.05
# Some loci converge very slowly, so each locus is also scored with longer burn-ins.
SCORED_BURN_IN_FRACTIONS = (BURN_IN_FRACTION, 0.1, 0.2, 0.3, 0.4, 0.5)

# MIGRATE rejects a parmfile without this second line.
PARMFILE_TEMPLATE = """\
#
# Parmfile for Migrate
menu=NO
datatype={datatype}
infile=infile
outfile=outfile
random-seed=OWN:{seed}
progress=NO
use-M=YES
custom-migration={{**}}
bayes-priors= THETA * * UNIFORMPRIOR: 0 {max_theta} {theta_window}
bayes-priors= MIG * * UNIFORMPRIOR: 0 {max_migration_rate} {migration_window}
bayes-allfile=YES:1:allfile
long-inc={draw_interval}
long-sample={retained_count}
burn-in={burn_in_count}
heating=NO
end
"""


def create_ess_job(
    infile_text: str, marker: MarkerSettings, locus_count: int, step_count: int, seed: int
) -> BenchmarkJob:
    """Run `step_count` steps at each of the first `locus_count` loci."""
    draw_count = step_count // DRAW_INTERVAL
    burn_in_count = round(BURN_IN_FRACTION * draw_count)
    parmfile_text = PARMFILE_TEMPLATE.format(
        seed=seed,
        datatype=marker.migrate_datatype,
        max_theta=marker.max_theta,
        max_migration_rate=marker.max_migration_rate,
        theta_window=marker.max_theta / 10,
        migration_window=marker.max_migration_rate / 10,
        draw_interval=DRAW_INTERVAL,
        retained_count=draw_count - burn_in_count,
        burn_in_count=burn_in_count,
    )

    def measure_run(directory: Path) -> RunRecord:
        (directory / "infile").write_text(truncate_loci(infile_text, locus_count))
        (directory / "parmfile").write_text(parmfile_text)
        cpu_seconds = measure_command(["migrate-n", "parmfile", "-nomenu"], directory)["cpu"]
        scores = [compute_ess_by_burn_in(draws) for draws in read_allfile(directory / "allfile")]
        return {"cpu": cpu_seconds, "loci": scores}

    return BenchmarkJob(f"seed{seed}", f"{locus_count} loci\n{parmfile_text}", measure_run)


def compute_ess_by_burn_in(draws: dict[str, np.ndarray]) -> list[dict[str, float]]:
    """Return the minimum ESS of one locus for each burn-in, which is a fraction of the total run length."""
    scores = []
    for burn_in_fraction in SCORED_BURN_IN_FRACTIONS:
        dropped_fraction = (burn_in_fraction - BURN_IN_FRACTION) / (1 - BURN_IN_FRACTION)
        retained_draws = {name: trace[int(dropped_fraction * trace.size) :] for name, trace in draws.items()}
        scores.append({"burn_in": burn_in_fraction, "ess": min(compute_bulk_ess([retained_draws]).values())})
    return scores


def count_loci(infile_text: str) -> int:
    return int(infile_text.removeprefix("m ").split(maxsplit=2)[1])


def truncate_loci(infile_text: str, locus_count: int) -> str:
    """Return the infile with only its first `locus_count` loci.

    It must contain microsatellites, or unwrapped sequences with a sample count for each locus.
    """
    if locus_count == count_loci(infile_text):
        return infile_text
    if infile_text.startswith("m "):
        header, *rows = infile_text.splitlines()
        rows = [" ".join([row[:10], *row[10:].split()[:locus_count]]) for row in rows]
        return "\n".join([f"{header.split()[1]} {locus_count} .", *rows]) + "\n"
    header, site_count_line, *lines = infile_text.splitlines()
    population_count, total_locus_count = map(int, header.split()[:2])
    output_lines = [f"{population_count} {locus_count}", " ".join(site_count_line.split()[:locus_count])]
    for _ in range(population_count):
        *count_tokens, population_name = lines[0].split(maxsplit=total_locus_count)
        row_counts = [int(token) for token in count_tokens]
        output_lines.append(" ".join([*count_tokens[:locus_count], population_name]))
        output_lines += lines[1 : 1 + sum(row_counts[:locus_count])]
        lines = lines[1 + sum(row_counts) :]
    return "\n".join(output_lines) + "\n"


def read_allfile(path: Path) -> list[dict[str, np.ndarray]]:
    """Return the draws of theta and M at each locus. The file excludes the burn-in."""
    header, *rows = (line for line in path.read_text().splitlines() if not line.startswith("#"))
    # The rows have trailing fields that the header does not name.
    columns = dict(zip(header.split("\t"), np.loadtxt(rows, unpack=True), strict=False))
    parameter_names = [name for name in columns if name.startswith(("Theta_", "M_"))]
    return [
        {name: columns[name][columns["Locus"] == locus] for name in parameter_names}
        for locus in np.unique(columns["Locus"])
    ]
