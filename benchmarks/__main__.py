"""Benchmark phydeme against its peers MrBayes (`mb`) and MIGRATE (`migrate-n`), which must be on the PATH.

From the repository root, with PHYDEME_DATA set to the reference data directory:

    python -m benchmarks topology-DS1 primates two_pop --work DIRECTORY

The default is to run all cases, which takes hours.
Both programs get the same data, model and priors. CPU time is the user plus system time of the process,
including warm-up and excluding compilation. Every value is a cost, and the ratio is the peer's cost divided
by phydeme's. Completed runs are cached in the work directory and reused while their settings are unchanged,
so add `--rerun` after a change to phydeme. To add a case, add an entry to cases.py.
"""

import argparse
import os
import sys
from pathlib import Path

from platformdirs import user_cache_path
from rich.console import Console
from rich.table import Column, Table

from benchmarks.cases import CASES
from benchmarks.comparisons import CaseContext, ProgramRuns, Row
from benchmarks.runs import BenchmarkError, RunCache

DEFAULT_WORK_DIRECTORY = user_cache_path("phydeme-benchmarks")


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(
        prog="python -m benchmarks", description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("cases", nargs="*", metavar="CASE", help=f"by default all of {', '.join(CASES)}")
    parser.add_argument("--seeds", type=int, metavar="N", help="seeds per program (default: by case)")
    parser.add_argument(
        "--work", type=Path, metavar="DIRECTORY", default=DEFAULT_WORK_DIRECTORY, help="default: %(default)s"
    )
    parser.add_argument(
        "--only", choices=("peer", "phydeme"), help="run one program, and show the other's cached results"
    )
    parser.add_argument(
        "--rerun", action="store_true", help="repeat phydeme's timed runs, but not its reference runs"
    )
    parser.add_argument(
        "--reference-runs", type=int, metavar="N", default=2, help="runs pooled as the reference splits (2)"
    )
    parser.add_argument(
        "--reference-seconds", type=int, metavar="S", default=60, help="CPU seconds per reference run (60)"
    )
    arguments = parser.parse_args()
    if unknown_cases := set(arguments.cases) - set(CASES):
        parser.error(f"unknown case {', '.join(sorted(unknown_cases))}; see --help")
    if "PHYDEME_DATA" not in os.environ:
        parser.error("set PHYDEME_DATA to the reference data directory")
    return arguments


def create_case_context(case_name: str, arguments: argparse.Namespace) -> CaseContext:
    directory = arguments.work.resolve() / case_name
    should_run_peer = arguments.only != "phydeme"
    should_run_phydeme = arguments.only != "peer"
    peer_cache = RunCache(directory / "peer", should_run_peer)
    phydeme_cache = RunCache(directory / "phydeme", should_run_phydeme, arguments.rerun)
    return CaseContext(
        data_directory=Path(os.environ["PHYDEME_DATA"]).resolve(),
        peer=ProgramRuns(peer_cache, arguments.seeds if should_run_peer else None),
        phydeme=ProgramRuns(phydeme_cache, arguments.seeds if should_run_phydeme else None),
        reference_cache=RunCache(directory / "reference", should_run_phydeme),
        reference_run_count=arguments.reference_runs,
        reference_seconds=arguments.reference_seconds,
    )


def format_value(value: float) -> str:
    return f"{value:,.0f}" if value >= 100 else f"{value:.3g}"


def format_costs(row: Row) -> tuple[str, str, str]:
    """Return the peer's cost, phydeme's cost and their ratio. The prefix ">" marks a lower bound."""
    phydeme_text = format_value(row.phydeme.value) if row.phydeme else "-"
    if row.peer is None:
        return "-", phydeme_text, "-"
    prefix = ">" if row.peer.is_lower_bound else ""
    ratio_text = prefix + format_value(row.peer.value / row.phydeme.value) if row.phydeme else "-"
    return prefix + format_value(row.peer.value), phydeme_text, ratio_text


def print_results(results: list[tuple[str, Row]]) -> None:
    numeric_columns = (Column(title, justify="right") for title in ("Peer", "phydeme", "Ratio"))
    table = Table("Case", "Measure", *numeric_columns, box=None)
    footnotes = []
    for case_name, row in results:
        table.add_row(case_name, row.metric, *format_costs(row))
        for program, cost in ("peer", row.peer), ("phydeme", row.phydeme):
            if cost and cost.derivation:
                footnotes.append(f"{case_name}, {program}: {cost.derivation}")
    Console(width=110).print(table)
    print("", *dict.fromkeys(footnotes), sep="\n")


def main() -> int:
    arguments = parse_arguments()
    results = []
    exit_status = 0
    for case_name in arguments.cases or CASES:
        try:
            rows = CASES[case_name].compute_rows(create_case_context(case_name, arguments))
            results += [(case_name, row) for row in rows]
        except (BenchmarkError, FileNotFoundError) as error:
            print(f"{case_name}: {error}", file=sys.stderr)
            exit_status = 1
    print_results(results)
    return exit_status


if __name__ == "__main__":
    sys.exit(main())
