"""Jobs that run MrBayes with its defaults: 2 runs of 4 chains, and 25% burn-in."""

import re
import shutil
from collections.abc import Callable
from pathlib import Path

from benchmarks import metrics
from benchmarks.runs import BenchmarkError, BenchmarkJob, RunRecord, measure_command

RUN_COUNT = 2
BURN_IN_FRACTION = 0.25
# Much shorter than any autocorrelation time, but long enough that output takes little CPU time.
DRAW_INTERVAL = 20
UNHEATED_SUFFIX = " mcmcp nchains=1;"  # appended to a model's commands


def create_splits_job(alignment_path: Path, model: str, generation_count: int, seed: int) -> BenchmarkJob:
    def read_output(directory: Path) -> RunRecord:
        return _summarize_trees(directory, model)

    return _create_job("mcmc", alignment_path, model, generation_count, seed, read_output)


def create_ess_job(alignment_path: Path, model: str, generation_count: int, seed: int) -> BenchmarkJob:
    def read_output(directory: Path) -> RunRecord:
        return _summarize_traces(directory, generation_count)

    return _create_job("mcmc", alignment_path, model, generation_count, seed, read_output)


def create_posterior_job(alignment_path: Path, model: str, generation_count: int, seed: int) -> BenchmarkJob:
    """Record splits, ESS and means from one run, for cases where MrBayes is too slow to run twice."""

    def read_output(directory: Path) -> RunRecord:
        return _summarize_trees(directory, model) | _summarize_traces(directory, generation_count)

    return _create_job("mcmc", alignment_path, model, generation_count, seed, read_output)


def create_lower_bound_job(
    alignment_path: Path, model: str, generation_count: int, seed: int
) -> BenchmarkJob:
    """Record the progress of a run that is too short to converge."""

    def read_output(directory: Path) -> RunRecord:
        log_text = (directory / "log.txt").read_text()
        return {
            "sampling_cpu": float(re.findall(r"Analysis used ([\d.]+) seconds of CPU", log_text)[0]),
            "asdsf": [float(value) for value in re.findall(r"split frequencies: ([\d.]+)", log_text)],
            "distinct_values": metrics.count_distinct_values(sorted(directory.glob("out.run*.p"))),
        }

    return _create_job("mcmc", alignment_path, model, generation_count, seed, read_output)


def create_evidence_job(alignment_path: Path, model: str, generation_count: int, seed: int) -> BenchmarkJob:
    def read_output(directory: Path) -> RunRecord:
        return {"evidence": parse_log_evidence((directory / "log.txt").read_text())}

    return _create_job("ss", alignment_path, model, generation_count, seed, read_output)


def _summarize_trees(directory: Path, model: str) -> RunRecord:
    # `sumt` runs in a separate, untimed process, since the short `DRAW_INTERVAL` would inflate its cost.
    _run_script(directory, "sumt.nex", f"{model}\nsumt filename=out minpartfreq=0.001 calctreeprobs=no;")
    stem = directory / "out"
    return {"splits": read_splits(stem), "split_variance": read_split_variance(stem)}


def _summarize_traces(directory: Path, generation_count: int) -> RunRecord:
    paths = sorted(directory.glob("out.run*.p"))
    burn_in_count = int(BURN_IN_FRACTION * (generation_count // DRAW_INTERVAL + 1))
    return {
        "ess": metrics.compute_trace_ess(paths, burn_in_count),
        "means": metrics.compute_trace_means(paths, burn_in_count),
    }


def read_splits(stem: Path) -> metrics.SplitTable:
    """Join the patterns of `.parts` with the probabilities of `.tstat` and the taxon names of a `.t` file."""
    taxa = re.findall(r"^ +\d+ (\S+)[,;]$", stem.with_suffix(".run1.t").read_text(), re.MULTILINE)
    patterns_by_id = dict(_read_table_rows(stem.with_suffix(".parts")))
    splits = {}
    for split_id, _count, probability, *_ in _read_table_rows(stem.with_suffix(".tstat")):
        pattern = patterns_by_id[split_id]
        side = [taxon for taxon, symbol in zip(taxa, pattern, strict=True) if symbol != pattern[0]]
        splits[metrics.format_split_name(side)] = float(probability)
    return splits


def read_split_variance(stem: Path) -> float:
    """Return the summed variance of the pooled split probabilities, from their SDs between runs."""
    return sum(float(row[3]) ** 2 for row in _read_table_rows(stem.with_suffix(".tstat"))) / RUN_COUNT


def parse_log_evidence(log_text: str) -> list[float]:
    """Return each run's log marginal likelihood, from the table at the end of the output of `ss`."""
    table_text = log_text.partition("Marginal likelihood (ln)")[2].partition("Mean:")[0]
    estimates = [float(value) for value in re.findall(r"^ +\d+ +(-\d+\.\d+)", table_text, re.MULTILINE)]
    if len(estimates) != RUN_COUNT:
        raise BenchmarkError(
            f"MrBayes printed {len(estimates)} stepping-stone estimates, expected {RUN_COUNT}"
        )
    return estimates


def _read_table_rows(path: Path) -> list[list[str]]:
    return [line.split() for line in path.read_text().splitlines() if line[:1].isdigit()]


def _create_job(
    sampling_command: str,
    alignment_path: Path,
    model: str,
    generation_count: int,
    seed: int,
    read_output: Callable[[Path], RunRecord],
) -> BenchmarkJob:
    commands = (
        f"set seed={seed} swapseed={seed};\n{model}\n"
        f"{sampling_command} ngen={generation_count} samplefreq={DRAW_INTERVAL} filename=out;"
    )

    def measure_run(directory: Path) -> RunRecord:
        shutil.copyfile(alignment_path, directory / "data.nex")
        return _run_script(directory, "sample.nex", commands) | read_output(directory)

    prefix = "unheated-" if model.endswith(UNHEATED_SUFFIX) else ""
    return BenchmarkJob(f"{prefix}seed{seed}", commands, measure_run)


def _run_script(directory: Path, script_name: str, commands: str) -> RunRecord:
    # MrBayes ignores any text that follows `execute` on the same line.
    (directory / script_name).write_text(
        f"#NEXUS\nbegin mrbayes;\nset autoclose=yes nowarn=yes;\nexecute data.nex;\n{commands}\nend;\n"
    )
    return measure_command(["mb", script_name], directory)
