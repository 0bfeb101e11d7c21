"""Calibrate each family of data sets, print the manual's tables, and exit with status 1 if any fails."""

import argparse
import hashlib
import json
import sys
import time
from collections.abc import Sequence
from pathlib import Path

import phydeme
from phydeme.results.storage.file_names import write_text
from validation import demes, trees
from validation.ranks import CalibrationOutcome, RankStatistic, compute_verdict
from validation.splits import BAND_LABELS, Band, format_band_cells

FAMILY_NAMES = (*trees.FAMILIES, *demes.FAMILIES)
COLUMN_TITLES = "Family", "Data sets", "Quantities", "Coverage", "Furthest from chance", "CPU s", "Verdict"


def _compute_source_digest() -> str:
    directories = Path(phydeme.__file__).parent, Path(__file__).parent
    sources = (path.read_bytes() for directory in directories for path in sorted(directory.rglob("*.py")))
    return hashlib.sha256(b"".join(sources)).hexdigest()[:12]


def _compute_outcome(family_name: str, seed: int, should_inject_error: bool) -> CalibrationOutcome:
    if family_name in trees.FAMILIES:
        tree_overrides = trees.INJECTED_ERROR_OPTIONS if should_inject_error else {}
        return trees.calibrate_data_set(trees.FAMILIES[family_name], seed, **tree_overrides)
    demes_overrides = demes.INJECTED_ERROR_OPTIONS if should_inject_error else {}
    return demes.calibrate_data_set(demes.FAMILIES[family_name], seed, **demes_overrides)


def load_or_compute_outcome(
    family_name: str, seed: int, should_inject_error: bool, work_directory: Path
) -> tuple[CalibrationOutcome, float]:
    """Return the outcome of one data set and its CPU seconds. Both are cached in `work_directory`."""
    suffix = "-planted" if should_inject_error else ""
    path = work_directory / f"{family_name}{suffix}" / f"{seed}.json"
    if not path.exists():
        start_time = time.process_time()
        outcome = _compute_outcome(family_name, seed, should_inject_error)
        path.parent.mkdir(parents=True, exist_ok=True)
        write_text(path, json.dumps([*outcome, time.process_time() - start_time]))
    stored_ranks, stored_bands, is_fallback, cpu_seconds = json.loads(path.read_bytes())
    ranks = {quantity: RankStatistic(*fields) for quantity, fields in stored_ranks.items()}
    return CalibrationOutcome(ranks, [Band(*fields) for fields in stored_bands], is_fallback), cpu_seconds


def _print_row(*cells: object) -> None:
    print("|", " | ".join(map(str, cells)), "|", flush=True)


def _print_header(*titles: str) -> None:
    _print_row(*titles)
    _print_row(*["---"] * len(titles))


def _parse_arguments(argv: Sequence[str]) -> argparse.Namespace:
    parser = argparse.ArgumentParser(prog="python -m validation", description=__doc__)
    parser.add_argument("families", nargs="*", help=f"by default all: {', '.join(FAMILY_NAMES)}")
    parser.add_argument("--sets", type=int, default=200, help="simulated data sets for each family")
    parser.add_argument(
        "--planted", action="store_true", help="inject an error, so that families should fail"
    )
    parser.add_argument(
        "--work",
        type=Path,
        default=Path("validation.work", _compute_source_digest()),
        help="directory that caches each data set's ranks; by default a new one when the source has changed",
    )
    arguments = parser.parse_args(argv)
    if unknown_names := set(arguments.families) - set(FAMILY_NAMES):
        parser.error(f"unknown family {', '.join(sorted(unknown_names))}")
    if arguments.sets < 1:
        parser.error(f"--sets must be at least 1, not {arguments.sets}")
    return arguments


def main(argv: Sequence[str]) -> int:
    arguments = _parse_arguments(argv)
    _print_header(*COLUMN_TITLES)
    exit_status = 0
    band_columns = {}
    for name in arguments.families or FAMILY_NAMES:
        results = [
            load_or_compute_outcome(name, seed, arguments.planted, arguments.work)
            for seed in range(arguments.sets)
        ]
        outcomes = [outcome for outcome, _ in results]
        verdict = compute_verdict(outcomes)
        count_text = str(len(outcomes))
        if fallback_count := sum(outcome.is_fallback for outcome in outcomes):
            count_text += f", {fallback_count} by the joint chain"
        _print_row(
            f"`{name}`",
            count_text,
            verdict.quantity_count,
            f"{verdict.coverage:.1%}",
            f"{verdict.worst_statistic}, {verdict.worst_z_score:+.1f} SE",
            round(sum(cpu_seconds for _, cpu_seconds in results)),
            "pass" if verdict.has_passed else "FAIL",
        )
        if not verdict.has_passed:
            exit_status = 1
        if outcomes[0].bands:
            band_columns[f"`{name}`"] = format_band_cells([outcome.bands for outcome in outcomes])
    if band_columns:
        print("\nThe fraction of splits that are true, their mean probability, and their count:\n")
        _print_header("Probability", *band_columns)
        for row in zip(BAND_LABELS, *band_columns.values(), strict=True):
            _print_row(*row)
    return exit_status


if __name__ == "__main__":
    sys.exit(main(sys.argv[1:]))
