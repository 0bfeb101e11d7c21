"""The files that a command can write, so that conflicts are detected before it starts.

Each function maps regular expressions for file names to signatures: regular expressions for the start of the
file's content. Signatures identify phydeme's files in a directory that has no manifest.
"""

import re
from collections.abc import Mapping
from typing import Any

from phydeme.results.storage.file_names import (
    ANALYSIS,
    CHECKPOINT,
    DATA,
    DRAWS,
    REPORT,
    SUMMARY,
    SUMMARY_TEXT,
)

Settings = Mapping[str, Any]  # the keys and values of analysis.toml
Signatures = dict[str, str]

ARCHIVE_SIGNATURE = r'PK\x03\x04.{26}index\.npy.{0,300}\{"format": \d+, "content": '
_NEXUS = r"#NEXUS\nbegin taxa;\n   dimensions ntax="
_NEXUS_TREES = _NEXUS + r".*\n   tree [^\n]*\nend;\n\Z"
_NEWICK = r"\(.*\);\n\Z"
_LOCUS_TABLE = r"locus\tparameter\t"
_TREE_SET = r"(\.tree\d+)?"  # with unlinked branch lengths


def list_setup_files() -> Signatures:
    return {re.escape(ANALYSIS): r'analysis = "', re.escape(DATA): ARCHIVE_SIGNATURE}


def list_summary_files(has_report: bool) -> Signatures:
    signatures = {
        re.escape(SUMMARY): r'\{\n "format": \d+,\n',
        re.escape(SUMMARY_TEXT): r"phydeme \d\S*\n|(Converged|NOT CONVERGED): \d+ runs? of "
        r"|model +(log evidence|max log likelihood)|.{0,40}There is no evidence yet",
        re.escape(DRAWS): ARCHIVE_SIGNATURE,
    }
    if has_report:
        signatures[re.escape(REPORT)] = r"\s*<!doctype html>.{0,300}img-src data:; style-src.* · phydeme \d"
    return signatures


def list_tree_summary_files() -> Signatures:
    return {
        rf"consensus(_all)?{_TREE_SET}\.tre|topologies\.tre": _NEXUS_TREES,
        rf"consensus(_all)?{_TREE_SET}\.nwk": _NEWICK,
    }


def list_mrbayes_summary_files(trees_prefix: str, parameters_prefix: str) -> Signatures:
    stem = re.escape(trees_prefix) + _TREE_SET
    return {
        rf"{stem}\.(con\.tre|trprobs)": _NEXUS_TREES,
        rf"{stem}\.(parts|tstat)": r"ID\t(Partition|#obs)",
        rf"{stem}\.vstat|{re.escape(parameters_prefix)}\.pstat": r"Parameter\tMean\tVariance\t",
    }


def list_analysis_files(settings: Settings, has_report: bool) -> Signatures:
    """Return the output files of one model, excluding those of `list_setup_files`."""
    run_pattern = f"run({'|'.join(str(number) for number in range(1, settings.get('runs', 2) + 1))})"
    seed_line = rf"\[ID: {re.escape(str(settings.get('seed')))}\]\n"
    signatures = list_summary_files(has_report) | {
        re.escape(CHECKPOINT): ARCHIVE_SIGNATURE,
        rf"{run_pattern}\.p": rf"{seed_line}Gen\tLnL\tLnPr",
        r"jobs\.tsv": r"round\tjob\tworker\t",
    }
    if settings["analysis"] == "demes":
        signatures[r"locus_mutation\.tsv"] = _LOCUS_TABLE
        if settings.get("per_locus"):
            signatures[r"loci\.tsv"] = _LOCUS_TABLE
        if settings.get("genealogies"):
            signatures[rf"{run_pattern}\.genealogies\.tsv"] = r"step\tlocus\tgenealogy\n"
        return signatures
    signatures |= list_tree_summary_files() | {rf"{run_pattern}{_TREE_SET}\.t": _NEXUS}
    if settings.get("maximize"):
        signatures[r"maximum\.nwk"] = _NEWICK
    if isinstance(mrbayes_settings := settings.get("mrbayes_files"), dict):
        prefix = mrbayes_settings["prefix"]
        signatures[rf"{re.escape(prefix)}{_TREE_SET}\.{run_pattern}\.[pt]"] = rf"(#NEXUS\n)?{seed_line}"
        signatures |= list_mrbayes_summary_files(
            mrbayes_settings.get("trees_prefix") or prefix,
            mrbayes_settings.get("parameters_prefix") or prefix,
        )
    return signatures
