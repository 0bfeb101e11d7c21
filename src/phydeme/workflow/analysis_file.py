"""Validation of options, and their serialization as TOML."""

import difflib
import re
import secrets
from collections.abc import Mapping
from dataclasses import fields, replace
from functools import cache
from pathlib import Path
from typing import Any, TypeVar

import pydantic
import tomli_w

from phydeme.config.coalescent_options import DemesAnalysis
from phydeme.config.option_errors import PER_CALL_OPTIONS, format_flag
from phydeme.config.options import Analysis, Simulation, TreeAnalysis
from phydeme.errors import InputError, locate_errors
from phydeme.formats.alignments import is_alignment
from phydeme.formats.migrate.parmfile_settings import is_parmfile
from phydeme.formats.text.decoding import read_text
from phydeme.formats.text.paths import find_file
from phydeme.formats.text.text_preprocessing import preprocess_text
from phydeme.formats.text.toml_file import is_toml, parse_toml
from phydeme.formats.unsupported_formats import refuse_unsupported_format
from phydeme.workflow.tree_inputs import is_inline, read_options_from_files

Options = TypeVar("Options", bound=Analysis | Simulation)
ANALYSIS_CLASSES: dict[str, type[Analysis]] = {
    TreeAnalysis.KIND: TreeAnalysis,
    DemesAnalysis.KIND: DemesAnalysis,
}
PATH_OPTIONS = (
    "alignment",
    "partitions",
    "topology",
    "start_tree",
    "data",
    "populations",
    "dates",
    "regions",
)
_get_type_adapter: Any = cache(pydantic.TypeAdapter)


def _normalize_values(options_class: type[Options], values: Mapping[str, Any]) -> dict[str, Any]:
    """Wrap a single value of a repeatable option in a list, and correct the letter case of choices."""
    normalized = dict(values)
    for field in fields(options_class):
        annotation, value = str(field.type), values.get(field.name)
        if annotation.startswith("tuple") and isinstance(value, str | Path):
            normalized[field.name] = [value]
        if "Literal" in annotation:
            for choice in re.findall(r"'([\w-]+)'", annotation):
                if str(value).lower() == choice.lower():
                    normalized[field.name] = choice
    return normalized


def _format_validation_error(error: pydantic.ValidationError, valid_names: list[str]) -> str:
    """Format the first error of each invalid option."""
    messages: dict[str, str] = {}
    for details in error.errors():
        name, message = str(details["loc"][0]), details["msg"].lower()
        if name not in valid_names:
            message = "there is no such option"
            if close_matches := difflib.get_close_matches(name, valid_names, 1):
                message += f"; did you mean {format_flag(close_matches[0])}?"
        elif name == "moves" and len(details["loc"]) > 1:
            message = f"{'.'.join(map(str, details['loc'][1:]))}: {message}"
        messages.setdefault(name, f"{format_flag(name)}: {message}")
    text = "; ".join(messages.values())
    return text if text.endswith("?") else f"{text}."


def validate_options(
    options_class: type[Options], values: Mapping[str, Any], file: Path | None = None
) -> Options:
    """Create an `options_class` with a seed from `values`. One InputError reports all invalid values."""
    values = _normalize_values(options_class, values)
    try:
        options = _get_type_adapter(options_class).validate_python(values)
    except pydantic.ValidationError as error:
        valid_names = [field.name for field in fields(options_class)]
        raise InputError(_format_validation_error(error, valid_names), file=file) from None
    if isinstance(options, TreeAnalysis):
        provided_names = [name for name, value in values.items() if value is not None]
        if file_options := read_options_from_files(options, provided_names):
            return validate_options(options_class, values | file_options, file)
    if isinstance(options, Analysis):
        options = _resolve_implied_options(options)
    return options if options.seed is not None else replace(options, seed=secrets.randbelow(10**9))


def _resolve_implied_options(analysis: Analysis) -> Analysis:
    candidates = getattr(analysis, analysis.CANDIDATE_OPTION)
    changes: dict[str, Any] = {"evidence": analysis.evidence or analysis.evidence_se is not None}
    if not isinstance(candidates, str):
        if len(candidates) == 1:
            changes[analysis.CANDIDATE_OPTION] = candidates[0]
        else:
            changes["evidence"] = True
    if isinstance(analysis, DemesAnalysis) and analysis.sampling is None:
        changes["sampling"] = "rounds" if analysis.has_cluster else "chain"
    if analysis.prior_only and (changes["evidence"] or analysis.maximize):
        raise InputError("--prior-only ignores the data, so it gives no evidence, maximum or comparison.")
    return replace(analysis, **changes)


def _resolve_paths(base_directory: Path, values: dict[str, Any]) -> dict[str, Any]:
    """Make the values of PATH_OPTIONS absolute, taking relative paths from `base_directory`."""

    def resolve_path(value: Any) -> Any:
        if isinstance(value, list):
            return [resolve_path(item) for item in value]
        if isinstance(value, str) and not is_inline(value):
            return str(find_file(base_directory, value).resolve())
        return value

    return {name: resolve_path(value) if name in PATH_OPTIONS else value for name, value in values.items()}


def format_analysis(analysis: Analysis) -> str:
    values = _get_type_adapter(type(analysis)).dump_python(
        analysis, mode="json", exclude=PER_CALL_OPTIONS, exclude_none=True
    )
    return tomli_w.dumps({"analysis": analysis.KIND, **_resolve_paths(Path.cwd(), values)})


def read_analysis(file: Path, overrides: Mapping[str, Any]) -> Analysis:
    """Read a NEXUS file, TOML file or parmfile, whose paths are relative to its directory.

    Values of None in `overrides` are ignored.
    """
    overrides = {name: value for name, value in overrides.items() if value is not None}
    text = read_text(file)
    if file.suffix.lower() != ".toml":
        refuse_unsupported_format(text, file)
    if not is_toml(text, file):
        if is_alignment(preprocess_text(text)):
            return validate_options(TreeAnalysis, {"alignment": file} | overrides, file)
        if is_parmfile(text):
            from phydeme.formats.migrate.parmfile import parse_parmfile

            return validate_options(DemesAnalysis, parse_parmfile(text, file) | overrides, file)
        raise InputError(
            "this is not a TOML analysis file, a NEXUS file or a MIGRATE parmfile. "
            "Pass data files to `phydeme tree` or `phydeme demes`.",
            file=file,
        )
    values = parse_toml(text, file)
    analysis_class = ANALYSIS_CLASSES.get(str(values.pop("analysis", "")).lower())
    if analysis_class is None:
        raise InputError('the file must contain analysis = "tree" or analysis = "demes".', file=file)
    with locate_errors(file, None):
        return validate_options(analysis_class, _resolve_paths(file.parent, values) | overrides, file)
