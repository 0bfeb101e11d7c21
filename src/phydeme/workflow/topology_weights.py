"""The topology constraints of finished tree analyses, read from their result directories for a comparison."""

from collections.abc import Mapping
from pathlib import Path

from phydeme.config.options import TreeAnalysis
from phydeme.data.alignment import Alignment
from phydeme.data.stored import unpack_data
from phydeme.errors import InputError
from phydeme.mcmc.checkpoints.file_format import read_checkpoint
from phydeme.model_selection.ranking import Summary, TopologyWeights
from phydeme.results.storage.file_names import ANALYSIS, DATA

UNCONSTRAINED_PRIOR_PREFIX = "Priors: uniform topology;"  # in a summary's `setup`


def _is_constrained(summary: Summary) -> bool:
    return summary.get("analysis") == TreeAnalysis.KIND and not any(
        line.startswith(UNCONSTRAINED_PRIOR_PREFIX) for line in summary["setup"]
    )


def _read_inputs(directory: Path) -> tuple[TreeAnalysis, Alignment]:
    from phydeme.workflow.analysis_file import read_analysis

    for name in (ANALYSIS, DATA):
        if not (directory / name).is_file():
            raise InputError(
                f"{name} is missing, and a comparison with topology constraints needs it to count the "
                "allowed topologies. Pass a complete result directory.",
                file=directory,
            )
    analysis = read_analysis(directory / ANALYSIS, {})
    data = unpack_data(read_checkpoint(directory / DATA))
    if not isinstance(analysis, TreeAnalysis) or not isinstance(data, Alignment):
        raise InputError(f"{ANALYSIS} and {DATA} are not those of a tree analysis.", file=directory)
    return analysis, data


def read_topology_weights(summaries: Mapping[str, Summary]) -> TopologyWeights | None:
    """Return the weights for `rank_models`, or None if it needs none. `summaries` is keyed by directory."""
    digests = {summary["data_digest"] for summary in summaries.values()}
    has_evidence = all("evidence" in summary for summary in summaries.values())
    if len(digests) != 1 or not has_evidence or not any(map(_is_constrained, summaries.values())):
        return None
    from phydeme.trees.topology_weights import compute_topology_weights

    return compute_topology_weights({name: _read_inputs(Path(name)) for name in summaries})
