"""Split probabilities, consensus trees and the most probable topologies, as text and files."""

import copy
from collections.abc import Iterator, Sequence
from functools import cached_property

import numpy as np

from phydeme.formats.nexus.newick import format_newick, quote_name
from phydeme.formats.nexus.tree_output import (
    NEXUS_FOOTER,
    format_nexus_header,
    format_support_annotation,
    format_tip_numbers,
)
from phydeme.jit.array_types import Floats, Integers
from phydeme.mcmc.diagnostics import MIN_DRAW_COUNT, import_arviz_statistics
from phydeme.mcmc.model import Arrays, ModelSummary
from phydeme.mcmc.warning_codes import CodedWarning, WarningCode, prepend_warnings
from phydeme.trees.convergence import compute_split_mcse
from phydeme.trees.state.consensus import RootedTree, build_rooted_tree, select_compatible_splits
from phydeme.trees.state.splits import Splits
from phydeme.trees.summary.plot_data import build_tree_plot_data

MIN_REPORTED_PROBABILITY = 0.001
CREDIBLE_LEVEL = 0.95
MAX_WRITTEN_TOPOLOGY_COUNT = 1000  # under a diffuse posterior, every draw has a distinct topology


class TreeSample:
    """Sampled trees, with one of their branch length sets selected (by default the first).

    A branch index is a tip's index, or the tip count plus a split's index. A mask has one bit per taxon.
    """

    def __init__(self, draws: Arrays, taxa: Sequence[str], outgroup_mask: int):
        self.taxa = taxa
        self.outgroup_mask = outgroup_mask
        self.splits = Splits(draws["parents"])
        self.split_masks = self.splits.compute_split_masks(
            self.splits.count_frequent_splits(MIN_REPORTED_PROBABILITY)
        )
        self.majority_split_indices = range(np.count_nonzero(self.splits.probabilities > 0.5))
        tree_count, node_count = self.splits.parents.shape
        self._length_sets = draws["lengths"].reshape(tree_count, -1, node_count)
        self._selected_lengths = self._length_sets[:, 0]
        # Flat [tree, internal node] indices sorted by split, and each split's offset among them.
        self._occurrences = np.argsort(self.splits.split_indices.ravel(), kind="stable")
        self._occurrence_offsets = np.append(0, np.cumsum(np.bincount(self.splits.split_indices.ravel())))

    def iterate_length_sets(self) -> Iterator[tuple[str, "TreeSample"]]:
        """Yield, for each branch length set, MrBayes' file name suffix and a copy with that set selected."""
        set_count = self._length_sets.shape[1]
        for set_index in range(set_count):
            set_sample = copy.copy(self)
            set_sample._selected_lengths = self._length_sets[:, set_index]
            set_suffix = f".tree{set_index + 1}" if set_count > 1 else ""
            yield set_suffix, set_sample

    def locate_branch(self, branch_index: int) -> tuple[Integers, Integers]:
        """Return the indices of the trees that contain the branch, and its node index in each."""
        tip_count = len(self.taxa)
        if branch_index < tip_count:
            tree_count = len(self._selected_lengths)
            return np.arange(tree_count), np.full(tree_count, branch_index)
        split_index = branch_index - tip_count
        start_offset = self._occurrence_offsets[split_index]
        end_offset = self._occurrence_offsets[split_index + 1]
        tree_indices, internal_indices = np.divmod(self._occurrences[start_offset:end_offset], tip_count - 3)
        return tree_indices, tip_count + internal_indices

    def get_branch_lengths(self, branch_index: int) -> Floats:
        """Return the sampled lengths of the branch, in the trees that contain it."""
        return self._selected_lengths[self.locate_branch(branch_index)].astype(float)

    def build_rooted_consensus(self, split_indices: Sequence[int]) -> RootedTree:
        return build_rooted_tree(self.split_masks, split_indices, len(self.taxa), self.outgroup_mask)

    def format_consensus(
        self, tree_name: str, split_indices: Sequence[int], has_labels: bool = True
    ) -> tuple[str, str]:
        """Format the consensus of `split_indices`, with median lengths, as annotated NEXUS and as Newick.

        If `has_labels`, the Newick tree's internal nodes are labelled with their probabilities.
        """
        tip_count = len(self.taxa)
        tree = self.build_rooted_consensus(split_indices)
        length_samples = [self.get_branch_lengths(branch_index) for branch_index in tree.branches]
        medians = np.array([*map(np.median, length_samples), np.nan])
        frequencies_by_run = np.vstack(
            [
                np.ones((tip_count, self.splits.run_count)),
                self.splits.run_frequencies[: len(self.split_masks)],
            ]
        )
        annotations = []
        labels = []
        for branch_index, sampled_lengths, median in zip(
            tree.branches, length_samples, medians, strict=False
        ):
            frequencies = frequencies_by_run[branch_index]
            interval = import_arviz_statistics().hdi(sampled_lengths, CREDIBLE_LEVEL)
            annotations.append(
                format_support_annotation(frequencies, sampled_lengths.mean(), median, interval)
            )
            labels.append(f"{frequencies.mean():.3f}" if has_labels and branch_index >= tip_count else "")
        annotated_newick = format_newick(
            tree.parents, np.full(len(medians), np.nan), format_tip_numbers(tip_count), [*annotations, ""]
        )
        newick = format_newick(tree.parents, medians, [quote_name(name) for name in self.taxa], [*labels, ""])
        nexus = (
            f"{format_nexus_header(self.taxa)}   tree {tree_name} = [&U] {annotated_newick}\n{NEXUS_FOOTER}"
        )
        return nexus, newick + "\n"

    @cached_property
    def credible_set(self) -> tuple[dict[str, float], str]:
        """Statistics of the credible set of topologies, and its most probable members as NEXUS."""
        _, first_tree_indices, counts = np.unique(
            self.splits.topology_keys, return_index=True, return_counts=True
        )
        order = np.argsort(-counts, kind="stable")
        probabilities = counts[order] / counts.sum()
        cumulative_probabilities = np.cumsum(probabilities)
        credible_count = int(np.searchsorted(cumulative_probabilities, CREDIBLE_LEVEL - 1e-9)) + 1
        tip_count = len(self.taxa)
        lines = []
        for rank in range(min(credible_count, MAX_WRITTEN_TOPOLOGY_COUNT)):
            split_masks = self.splits.compute_tree_split_masks(first_tree_indices[order[rank]])
            tree = build_rooted_tree(split_masks, range(tip_count - 3), tip_count, self.outgroup_mask)
            newick = format_newick(
                tree.parents, np.full(len(tree.parents), np.nan), format_tip_numbers(tip_count)
            )
            comment = f"[p = {probabilities[rank]:.4f}, P = {cumulative_probabilities[rank]:.4f}]"
            lines.append(f"   tree tree_{rank + 1} {comment} = [&W {probabilities[rank]:.6f}] {newick}\n")
        statistics = {
            "sampled": len(counts),
            "credible_95": credible_count,
            "best_probability": float(probabilities[0]),
            "seen_once": float(np.count_nonzero(counts == 1) / counts.sum()),
        }
        return statistics, format_nexus_header(self.taxa) + "".join(lines) + NEXUS_FOOTER


def _summarize_splits(sample: TreeSample) -> list[dict[str, object]]:
    splits = sample.splits
    split_count = len(sample.split_masks)
    errors = (
        compute_split_mcse(splits, split_count)
        if splits.draw_count >= MIN_DRAW_COUNT
        else [np.nan] * split_count
    )
    return [
        {
            "taxa": [name for name, bit in zip(sample.taxa, f"{mask:b}"[::-1], strict=False) if bit == "1"],
            "probability": probability,
            "mcse": error,
        }
        for mask, probability, error in zip(sample.split_masks, splits.probabilities, errors, strict=False)
    ]


def _format_consensus_files(sample: TreeSample) -> dict[str, str]:
    split_indices_by_stem: dict[str, Sequence[int]] = {
        "consensus": sample.majority_split_indices,
        "consensus_all": select_compatible_splits(sample.split_masks, len(sample.taxa)),
    }
    contents_by_name = {}
    for stem, split_indices in split_indices_by_stem.items():
        for set_suffix, set_sample in sample.iterate_length_sets():
            name = stem if set_suffix == ".tree1" else stem + set_suffix
            nexus, newick = set_sample.format_consensus(stem, split_indices)
            contents_by_name[f"{name}.tre"] = nexus
            contents_by_name[f"{name}.nwk"] = newick
    return contents_by_name


def _describe_credible_set(statistics: dict[str, float]) -> str:
    credible_count = statistics["credible_95"]
    if statistics["seen_once"] > 1 - CREDIBLE_LEVEL:
        return f"Topologies: the 95% credible set has more than the {credible_count:,} sampled."
    return (
        f"Topologies: the best has probability {statistics['best_probability']:.3f}; "
        f"the 95% credible set has {credible_count:,}."
    )


def _is_outgroup_monophyletic(sample: TreeSample) -> bool:
    """Return whether one branch of the majority-rule consensus separates the outgroup from the ingroup."""
    all_taxa_mask = (1 << len(sample.taxa)) - 1
    side_masks = (sample.outgroup_mask, sample.outgroup_mask ^ all_taxa_mask)
    if any(mask.bit_count() == 1 for mask in side_masks):
        return True
    return any(sample.split_masks[split_index] in side_masks for split_index in sample.majority_split_indices)


def summarize_trees(sample: TreeSample) -> ModelSummary:
    """Return the summary entries, text lines, tree files and plot data of `sample`."""
    model_summary = ModelSummary()
    model_summary.summary["splits"] = _summarize_splits(sample)
    model_summary.files |= _format_consensus_files(sample)
    model_summary.plot_data["trees"] = build_tree_plot_data(sample)
    statistics, topologies_nexus = sample.credible_set
    model_summary.files["topologies.tre"] = topologies_nexus
    model_summary.summary["topologies"] = statistics
    taxon_count = len(sample.taxa)
    if taxon_count == 3:
        model_summary.lines.append("Three taxa have only one unrooted topology.")
        return model_summary
    model_summary.lines.append(
        f"Consensus: {len(sample.majority_split_indices)} of {taxon_count - 3} possible splits have a "
        f"probability over 0.5, and {sample.splits.count_frequent_splits(0.95)} of 0.95 or more."
    )
    model_summary.lines.append(_describe_credible_set(statistics))
    if not _is_outgroup_monophyletic(sample):
        message = "The outgroup is not a clade of the consensus, which is rooted as near to it as can be."
        prepend_warnings(model_summary, [CodedWarning(WarningCode.OUTGROUP_NOT_MONOPHYLETIC, message)])
    return model_summary
