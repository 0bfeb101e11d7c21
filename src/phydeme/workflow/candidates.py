"""The analyses of one command: a single analysis, or one per candidate model and their comparison."""

import hashlib
import io
import tomllib
from collections.abc import Mapping
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

import tomli_w

from phydeme.cancellation import open_cancellation_scope
from phydeme.config.options import Analysis
from phydeme.config.sampler_settings import parse_max_time
from phydeme.data.stored import Data, pack_data, unpack_data
from phydeme.errors import InputError
from phydeme.formats.text.decoding import read_text
from phydeme.formats.text.toml_file import parse_toml
from phydeme.mcmc.checkpoints.file_format import read_checkpoint, write_checkpoint
from phydeme.mcmc.checkpoints.validation import report_corruption
from phydeme.mcmc.distributed.cluster import connect_cluster
from phydeme.model_selection.ranking import rank_models
from phydeme.report.progress import print_message
from phydeme.resource_limits import require_memory
from phydeme.results.result import Result
from phydeme.results.storage.file_names import (
    ANALYSIS,
    CHECKPOINT,
    DATA,
    Files,
    choose_default_directory,
    format_candidate_name,
    refuse_symlink,
)
from phydeme.results.storage.manifest import compute_checksum, read_manifest
from phydeme.results.storage.output_names import (
    Settings,
    Signatures,
    list_analysis_files,
    list_setup_files,
    list_summary_files,
)
from phydeme.results.storage.transaction import ResultTransaction, lock_results, replace_results
from phydeme.results.storage.writing import adopt_file
from phydeme.results.summary_files import write_comparison
from phydeme.version import SUMMARY_FORMAT
from phydeme.workflow.analysis_file import format_analysis, read_analysis
from phydeme.workflow.analysis_runner import AnalysisRunner
from phydeme.workflow.checkpoint_identity import CheckpointIdentity
from phydeme.workflow.model_factory import get_default_output_directory, read_data, resolve_defaults
from phydeme.workflow.run_loop import run_analyses

# A result directory is untrusted input, so its analysis.toml may not select a host or an output path.
CALLER_ONLY_OPTIONS = {"cluster": None, "executor": None, "out": None, "force": False}


class CandidateAnalyses:
    """The runners of one command. Each candidate has a complete result directory inside `directory`.

    `settings` and `data_bytes` are the stored forms of `analysis` and `data`: analysis.toml and data.npz.
    """

    def __init__(
        self, directory: Path, analysis: Analysis, data: Data, settings: Settings, data_bytes: bytes
    ):
        self.directory = directory
        self.analysis = analysis
        self.data_bytes = data_bytes
        self.timeout_seconds = parse_max_time(analysis.max_time)
        data_checksum = hashlib.sha256(data_bytes).hexdigest()
        self.identities = {directory: CheckpointIdentity(data_checksum, settings)}
        self.candidate_directories: list[Path] = []
        candidates = getattr(analysis, analysis.CANDIDATE_OPTION)
        if isinstance(candidates, str):
            self.runners = {candidates: AnalysisRunner(directory, analysis, data)}
            return
        if len(set(candidates)) < max(2, len(candidates)):
            raise InputError(f"--{analysis.CANDIDATE_OPTION}: give each candidate once.")
        self.runners = {}
        for number, name in enumerate(candidates, 1):
            candidate_directory = directory / format_candidate_name(number, name)
            overrides: dict[str, Any] = {analysis.CANDIDATE_OPTION: name}
            self.runners[name] = AnalysisRunner(candidate_directory, replace(analysis, **overrides), data)
            self.identities[candidate_directory] = CheckpointIdentity(
                data_checksum, {**settings, **overrides}
            )
            self.candidate_directories.append(candidate_directory)

    def describe(self) -> list[str]:
        """Return the common prefix of the models' descriptions, then each remainder under its name."""
        descriptions = {name: runner.model.describe() for name, runner in self.runners.items()}
        lines = []
        for corresponding_lines in zip(*descriptions.values(), strict=False):
            if len(set(corresponding_lines)) > 1:
                break
            lines.append(corresponding_lines[0])
        common_line_count = len(lines)
        if len(descriptions) > 1:
            for name, description in descriptions.items():
                lines += [f"Candidate {name}", *description[common_line_count:]]
        return lines

    def _list_output_files(self, directory: Path) -> Signatures:
        if directory == self.directory and self.candidate_directories:
            return list_summary_files(self.analysis.report)
        return list_analysis_files(tomllib.loads(format_analysis(self.analysis)), self.analysis.report)

    def start(self) -> Result:
        require_memory(max(runner.memory_bytes for runner in self.runners.values()))
        patterns = {path: list_setup_files() | self._list_output_files(path) for path in self.identities}
        with replace_results(self.directory, patterns, self.analysis.force) as transaction:
            transaction.setup_files = {
                path: {DATA: self.data_bytes, ANALYSIS: tomli_w.dumps(identity.settings).encode()}
                for path, identity in self.identities.items()
            }
            for runner in self.runners.values():
                runner.set_identity(self.identities[runner.directory])
            try:
                return self._run_tasks(transaction)
            except InputError:
                has_checkpoint = any(
                    (runner.directory / CHECKPOINT).exists() for runner in self.runners.values()
                )
                if transaction.is_committed and not has_checkpoint:
                    transaction.remove_setup_files()
                raise
            except KeyboardInterrupt:
                if transaction.is_committed:
                    raise
                raise KeyboardInterrupt("Nothing was written or replaced.") from None

    def resume(self) -> Result:
        require_memory(max(runner.memory_bytes for runner in self.runners.values()))
        with lock_results(self.directory, self.candidate_directories) as transaction:
            self._load_checkpoints()
            for runner in self.runners.values():
                adopt_file(runner.directory / CHECKPOINT)  # validated, even if the manifest omits it
            for path in self.identities:
                read_manifest(path).refuse_conflicts(path, self._list_output_files(path))
                transaction.setup_files[path] = self._list_setup_updates(path)
            return self._run_tasks(transaction, is_resumed=True)

    def _list_setup_updates(self, directory: Path) -> Files:
        """Return the setup files that are missing in `directory`, and analysis.toml if `ess` has changed."""
        files = {}
        path = directory / ANALYSIS
        settings = {**self.identities[directory].settings, "ess": self.analysis.ess}
        if not (directory / DATA).exists():
            files[DATA] = self.data_bytes
        if path.exists() and _read_settings(directory).get("ess") == self.analysis.ess:
            return files
        if not path.exists() or read_manifest(directory).get_verified_checksum(path):
            files[ANALYSIS] = tomli_w.dumps(settings).encode()
        elif not self.analysis.quiet:
            print_message(
                f"{path} was edited, so it is not overwritten: ess {self.analysis.ess} is for this call only."
            )
        return files

    def _load_checkpoints(self) -> bool:
        """Load every runner's checkpoint, and return whether at least one exists."""
        for path in self.candidate_directories:
            refuse_symlink(path)
            if (path / DATA).is_file() and (path / ANALYSIS).is_file():
                stored_identity = CheckpointIdentity(compute_checksum(path / DATA), _read_settings(path))
                self.identities[path].require_match(stored_identity.to_dict(), path)
        has_checkpoint = False
        for runner in self.runners.values():
            if runner.load_checkpoint(self.identities[runner.directory]):
                has_checkpoint = True
        return has_checkpoint

    def _run_tasks(self, transaction: ResultTransaction, is_resumed: bool = False) -> Result:
        runners = list(self.runners.values())
        for runner in runners:
            runner.write_checkpoint_files = partial(transaction.write_files, runner.directory)
        with open_cancellation_scope(), connect_cluster(self.analysis) as cluster:
            if not is_resumed and not transaction.old_results:  # otherwise the first checkpoint commits
                transaction.write_files(self.directory, {})
            if not self.analysis.quiet:
                print_message("\n".join(self.describe()))
                if cluster.is_remote and runners[0].task_factories:
                    local_task_names = " and ".join(runners[0].task_factories)
                    print_message(
                        f"The cluster samples the posterior; this machine computes {local_task_names}."
                    )
            run_analyses(runners, self.analysis, cluster, self.timeout_seconds)
        if not any(runner.checkpoint["tasks"] for runner in runners):
            raise InputError(
                f"--max-time {self.analysis.max_time} expired before the chains were initialized, so there "
                "is no result. Increase --max-time or, if migration rates can be very high, narrow their "
                "prior."
            )
        return self._write_results()

    def summarize(self) -> Result:
        if not self._load_checkpoints():
            raise InputError(
                "no draws have been saved yet. Retry after the first checkpoint, or use `phydeme resume`.",
                file=self.directory,
            )
        for path in self.identities:
            if path.is_dir():
                read_manifest(path).refuse_conflicts(path, list_summary_files(self.analysis.report))
        return self._write_results()

    def _write_results(self) -> Result:
        """Write the summaries of all started analyses and, for several candidates, their comparison."""
        should_write_report = self.analysis.report
        results = {
            name: runner.write_summaries(should_write_report)
            for name, runner in self.runners.items()
            if runner.checkpoint["tasks"]
        }
        if len(self.runners) == 1:
            return next(iter(results.values()))
        pending_names = [
            name for name in self.runners if name not in results or "evidence" not in results[name].summary
        ]
        if pending_names:
            message = f"There is no evidence yet for {', '.join(pending_names)}. Go on with `phydeme resume`."
            return write_comparison(
                self.directory,
                {"format": SUMMARY_FORMAT, "converged": False, "advice": [message], "models": []},
                should_write_report,
            )
        comparison = rank_models({name: result.summary for name, result in results.items()})
        for row in comparison["models"]:
            row["folder"] = results[row["name"]].folder.name
        ranked_results = {row["name"]: results[row["name"]] for row in comparison["models"]}
        comparison_result = write_comparison(self.directory, comparison, should_write_report)
        return replace(comparison_result, _candidates=ranked_results)


def _read_settings(directory: Path) -> Settings:
    return parse_toml(read_text(directory / ANALYSIS), directory / ANALYSIS)


def read_analysis_file(file: Path, overrides: Mapping[str, Any]) -> Analysis:
    """As `read_analysis`. In a result directory, `CALLER_ONLY_OPTIONS` come only from `overrides`."""
    analysis = read_analysis(file, overrides)
    if file.name != ANALYSIS or not (file.parent / DATA).exists():
        if not overrides.get("out") and analysis.out == f"{file.name}.phydeme":  # a parmfile's default
            return replace(analysis, out=choose_default_directory(Path(analysis.out), analysis.force))
        return analysis
    options: dict[str, Any] = {
        name: overrides.get(name) or default for name, default in CALLER_ONLY_OPTIONS.items()
    }
    if analysis.cluster is not None and options["cluster"] is None and not analysis.quiet:
        print_message(f"{file} names a cluster, which is ignored. Pass --cluster to use one.")
    return replace(analysis, **options)


def create_candidate_analyses(analysis: Analysis) -> CandidateAnalyses:
    """Read the input files of `analysis`, and resolve its defaults and output directory."""
    data = read_data(analysis)
    analysis = resolve_defaults(analysis, data)
    data_buffer = io.BytesIO()
    write_checkpoint(data_buffer, pack_data(data))
    directory = Path(
        analysis.out or choose_default_directory(get_default_output_directory(analysis), analysis.force)
    )
    settings = tomllib.loads(format_analysis(analysis))
    return CandidateAnalyses(directory, analysis, data, settings, data_buffer.getvalue())


def open_candidate_analyses(directory: Path, overrides: Mapping[str, Any]) -> CandidateAnalyses:
    """Read the analysis and its data from `directory`. The original input files are not required."""
    for name in (ANALYSIS, DATA):
        if not (directory / name).is_file():
            raise InputError(f"there is no {name} here. Specify a phydeme result directory.", file=directory)
    analysis = read_analysis_file(directory / ANALYSIS, overrides)
    with report_corruption(directory / DATA):
        data = unpack_data(read_checkpoint(directory / DATA))
    settings = _read_settings(directory)
    return CandidateAnalyses(directory, analysis, data, settings, (directory / DATA).read_bytes())
