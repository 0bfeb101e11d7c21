"""The model of a tree analysis: the posterior built from its options, its outputs and its follow-up tasks."""

import hashlib
from collections.abc import Callable, Iterator, Sequence
from functools import partial

import numpy as np

from phydeme.config.options import MrBayesFiles, TreeAnalysis
from phydeme.config.taxon_groups import parse_outgroup
from phydeme.data.alignment import Alignment
from phydeme.errors import InputError
from phydeme.formats.nexus.newick import format_newick
from phydeme.formats.nexus.tree_output import (
    NEXUS_FOOTER,
    format_mrbayes_header,
    format_nexus_header,
    format_tip_numbers,
)
from phydeme.jit.array_types import Floats
from phydeme.mcmc.checkpoints.file_format import CheckpointData
from phydeme.mcmc.model import Arrays, ModelSummary, Task, TraceFile
from phydeme.mcmc.parameter_file import create_parameter_file
from phydeme.mcmc.warning_codes import prepend_warnings
from phydeme.trees.checkpoint_validation import validate_tree_tasks
from phydeme.trees.marginal_likelihood import create_marginal_likelihood_task
from phydeme.trees.model.parameter_layout import ParameterLayout
from phydeme.trees.option_parsing import find_subsets, parse_constraints
from phydeme.trees.posterior import TreePosterior
from phydeme.trees.summary.data_warnings import describe_data_warnings, list_warnings
from phydeme.trees.summary.description import (
    add_submodel_summary,
    compute_mrbayes_columns,
    describe_parameter_layout,
)
from phydeme.trees.summary.marginal_priors import compute_marginal_priors
from phydeme.trees.summary.mrbayes_files import format_summary_files
from phydeme.trees.summary.tree_summary import TreeSample, summarize_trees


class TreeModel(TreePosterior):
    def __init__(self, analysis: TreeAnalysis, data: Alignment):
        self.analysis = analysis
        self.alignment = data
        layout = ParameterLayout(find_subsets(analysis, data))
        if analysis.maximize and layout.submodel_groups:
            raise InputError(
                f"--maximize needs one model, and {layout.submodel_groups[0][0].model.family} (nst=mixed or "
                "aamodelpr=mixed) averages over many. Name the model, or use --evidence."
            )
        topology_prior, start_tree = parse_constraints(analysis, data.taxa)
        self.outgroup = parse_outgroup(analysis.outgroup, data.taxa)
        included_sites = np.sort(np.concatenate([subset.sites for subset in layout.subsets]))
        if len(included_sites) < data.site_count:
            self.data_variant = f":{hashlib.sha256(included_sites.tobytes()).hexdigest()[:16]}"
        super().__init__(data.taxa, layout, topology_prior, start_tree, analysis.moves)

    def describe(self) -> list[str]:
        lines = describe_parameter_layout(
            self.layout, self.alignment, self.analysis.prior_only, str(self.topology_prior)
        )
        if self.start_tree:
            lines.append("Every run starts from the given tree.")
        lines += self.analysis.notes
        if not self.analysis.prior_only:
            lines += describe_data_warnings(self.layout, self.alignment.taxa)
        return lines

    def get_task_factories(self) -> dict[str, Callable[[Arrays, np.random.SeedSequence], Task]]:
        factories: dict[str, Callable[[Arrays, np.random.SeedSequence], Task]] = {}
        if self.analysis.evidence:
            target_error = self.analysis.evidence_se
            factories["the evidence"] = partial(create_marginal_likelihood_task, self, target_error)
        if self.analysis.maximize:
            # Imported on demand, because importing scipy.optimize is slow.
            from phydeme.trees.maximum_likelihood import MaximumLikelihoodTask

            factories["the maximum"] = partial(MaximumLikelihoodTask, self)
        return factories

    def validate_checkpoint(self, tasks: CheckpointData) -> None:
        validate_tree_tasks(tasks, len(self.taxa), self.layout, self.create_initial_tuning())

    def _format_tree_lines(self, set_index: int, steps: Sequence[int], draws: Arrays) -> Iterator[str]:
        labels = format_tip_numbers(len(self.taxa))
        set_lengths = np.split(draws["lengths"], len(self.layout.length_sets), axis=1)[set_index]
        for step, parents, lengths in zip(steps, draws["parents"], set_lengths, strict=True):
            yield f"   tree gen.{step} = [&U] {format_newick(parents, lengths, labels)}\n"

    def _compute_trace_columns(self, draws: Arrays) -> Floats:
        return np.column_stack(list(compute_mrbayes_columns(self.layout, draws["coordinates"]).values()))

    def get_trace_files(self) -> dict[str, TraceFile]:
        taxa = self.alignment.taxa
        mrbayes_files = self.analysis.mrbayes_files
        set_count = len(self.layout.length_sets)
        column_names = list(compute_mrbayes_columns(self.layout, np.zeros(self.layout.coordinate_count)))
        files = {"p": create_parameter_file(column_names, self._compute_trace_columns, self.analysis.seed)}
        for set_index in range(set_count):
            set_tag = f"tree{set_index + 1}."
            format_lines = partial(self._format_tree_lines, set_index)
            extension = "t" if set_index == 0 else f"{set_tag}t"
            files[extension] = TraceFile(format_nexus_header(taxa), format_lines, NEXUS_FOOTER)
            if isinstance(mrbayes_files, MrBayesFiles):
                files[f"{mrbayes_files.prefix}.run*.p"] = files["p"]
                name_suffix = "run*.t" if set_count == 1 else f"{set_tag}run*.t"
                header = format_mrbayes_header(taxa, self.analysis.seed)
                files[f"{mrbayes_files.prefix}.{name_suffix}"] = TraceFile(header, format_lines, NEXUS_FOOTER)
        return files

    def summarize_draws(self, draws: Arrays) -> ModelSummary:
        sample = TreeSample(draws, self.alignment.taxa, self.outgroup)
        model_summary = summarize_trees(sample)
        if not self.analysis.prior_only:
            prepend_warnings(model_summary, list_warnings(self.layout, sample))
        model_summary.plot_data["priors"] = compute_marginal_priors(self.layout, len(sample.taxa))
        add_submodel_summary(self.layout, draws["coordinates"], model_summary)
        if isinstance(mrbayes_files := self.analysis.mrbayes_files, MrBayesFiles):
            trace_columns = compute_mrbayes_columns(self.layout, draws["coordinates"])
            model_summary.files |= format_summary_files(sample, trace_columns, mrbayes_files)
        return model_summary
