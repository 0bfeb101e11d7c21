"""Sampler statistics: convergence criteria, acceptance rates, and the utilization of a cluster."""

from functools import partial
from itertools import pairwise

import numpy as np
from matplotlib.figure import Figure

from phydeme.report import canvas
from phydeme.report.content import Cell, Plot, Table, format_count
from phydeme.report.plot_data import PlotData, Summary
from phydeme.text_formatting import format_number

_LOWER_LIMIT_SUFFIXES = ("_ess", "draws")  # of the criteria whose limit is a minimum
CRITERION_LABELS = {
    "smallest_ess": "Smallest effective sample size (ESS)",
    "largest_rhat": "Largest R-hat",
    "topology_ess": "ESS of the topology",
    "largest_split_mcse": "Largest error of a split's probability",
    "asdsf": "Average SD of split probabilities between runs (ASDSF)",
    "largest_split_difference": "Largest difference between runs in a split's probability",
    "largest_model_mcse": "Error of the likeliest submodel's probability",
    "locus_ess": "ESS of the loci's mutation parameters",
    "draws": "Draws in each run",
}


def build_criteria_table(summary: Summary) -> Table:
    rows = []
    for name, criterion in summary["diagnostics"].items():
        has_lower_limit = name.endswith(_LOWER_LIMIT_SUFFIXES)
        format_spec = ",.0f" if has_lower_limit else ".4f"
        rows.append(
            [
                CRITERION_LABELS.get(name, name.replace("_", " ").capitalize()),
                Cell(criterion["value"], format_number(criterion["value"], format_spec)),
                "at least" if has_lower_limit else "at most",
                Cell(criterion["limit"], format_number(criterion["limit"], format_spec)),
                Cell("yes" if criterion["met"] else "no", is_highlighted=not criterion["met"]),
            ]
        )
    columns = {"Check": "s", "Value": "", "Must be": "s", "Limit": "", "Met": "s"}
    return Table("checks", "Checks", "A run has converged when it meets all of these.", columns, rows)


def build_move_table(summary: Summary) -> Table:
    rows = []
    for name in summary["runs"][0]["moves"]:
        records = [run["moves"][name] for run in summary["runs"] if run["moves"][name]["tries"]]
        if not records:
            continue
        rates = [record["acceptance"] for record in records]
        proposal_counts = [record["tries"] for record in records]
        mean_rate = float(np.average(rates, weights=proposal_counts))
        rate_cell = Cell(mean_rate, is_highlighted=any(record["flagged"] for record in records))
        rows.append([name, int(sum(proposal_counts)), rate_cell, min(rates), max(rates)])
    caption = (
        "How often each kind of proposal was accepted in the cold chains. Tuned moves aim at 10 to 70%. "
        "Others may be far lower or higher, as when the data allow only one tree. A poor rate costs only "
        "speed."
    )
    columns = {"Move": "s", "Tries": ",", "Accepted": ".1%", "Lowest run": ".1%", "Highest run": ".1%"}
    return Table("moves", "Moves", caption, columns, rows)


def build_swap_table(summary: Summary) -> Table:
    rows = [
        [run_number, *temperatures, rate]
        for run_number, run in enumerate(summary["runs"], 1)
        for temperatures, rate in zip(pairwise(run["temperatures"]), run["swap_acceptance"], strict=True)
    ]
    caption = "Heated chains cross valleys more easily, and hand what they find to the cold one by swaps."
    columns = {"Run": "d", "Temperature": ".2f", "Swaps with": ".2f", "Accepted": ".0%"}
    return Table("swaps", "Swaps between heated chains", caption, columns, rows)


def _sum_job_seconds(jobs_tsv: str) -> tuple[dict[str, float], dict[int, float]]:
    """Total job time by worker and by round. The coordinator's rows, which have no worker, are skipped."""
    seconds_by_worker: dict[str, float] = {}
    seconds_by_round: dict[int, float] = {}
    for line in jobs_tsv.split("\n")[1:-1]:
        round_number, *_, worker, seconds, _ = line.split("\t")
        if worker:
            seconds_by_worker[worker] = seconds_by_worker.get(worker, 0) + float(seconds)
            seconds_by_round[int(round_number)] = seconds_by_round.get(int(round_number), 0) + float(seconds)
    return seconds_by_worker, seconds_by_round


def draw_worker_utilization(jobs_tsv: str) -> Figure:
    seconds_by_worker, seconds_by_round = _sum_job_seconds(jobs_tsv)
    seconds_by_rank = dict(enumerate(sorted(seconds_by_worker.values(), reverse=True), 1))
    titles = ["Each worker", "Each round, all workers"]
    figure, panels = canvas.create_panels(titles, 2, 1.6, left_margin=0.75, bottom_margin=0.5)
    series = {"Worker, busiest first": seconds_by_rank, "Round": seconds_by_round}
    for axes, (label, seconds) in zip(panels, series.items(), strict=True):
        axes.bar(list(seconds), list(seconds.values()), 0.8, color=canvas.BLUE)
        axes.set(xlabel=label, ylabel="Seconds in jobs", xlim=(0.3, max(*seconds, 4) + 0.7))
        axes.set_xticks(list(seconds)[:: len(seconds) // 9 + 1])
        canvas.configure_axis(axes.yaxis, 4)
    return figure


def build_worker_plots(summary: Summary, plot_data: PlotData) -> list[Plot]:
    if "cluster" not in summary or not plot_data.jobs_tsv:
        return []
    statistics = summary["cluster"]
    caption = (
        f"{format_count(statistics['jobs'], 'job')} ran in {format_count(statistics['rounds'], 'round')} on "
        f"{format_count(statistics['workers'], 'worker')}, busy "
        f"{statistics['worker_use']:.0%} of the time. If "
        "that share is low, fewer workers would be about as quick."
    )
    return [
        Plot("workers", "Use of the workers", caption, partial(draw_worker_utilization, plot_data.jobs_tsv))
    ]
