"""The layout of the free parameters of all subsets in one vector of coordinates.

The vector has the submodel indices (as floats), then the substitution parameters, then the scales. A set of
branch lengths has either one scale, log(tree length), or one for each subset with a rate multiplier,
log(tree length * multiplier). A change of such a scale does not affect the likelihood of the other subsets.
"""

import math
from collections.abc import Sequence
from dataclasses import replace
from functools import cached_property
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from phydeme.config.substitution_model import (
    AMINO_ACID_MATRICES,
    SUBMODEL_COUNTS,
    SubstitutionModel,
    load_amino_acid_matrix,
)
from phydeme.jit.array_types import Floats, Integers, Records
from phydeme.phylo_likelihood.parameters import (
    ALPHA,
    COORDINATE_LIMIT,
    MAX_ALPHA,
    PINVAR,
    RATES,
    ROLES,
    compute_reported_values,
    count_role_coordinates,
    create_substitution_parameters,
    draw_coordinates,
)
from phydeme.trees.model.model_choice import RATE_CLASSES, compute_mixed_rates
from phydeme.trees.model.partitions import Subset, group_linked_subsets
from phydeme.trees.state.reference_distribution import EMPTY_COORDINATE_REFERENCE
from phydeme.trees.state.tree_state import COORDINATE, LENGTH_SET, NULL_INDEX, SubstitutionState

MAX_MERGED_BLOCK_SIZE = 24  # blocks that affect overlapping parts are merged up to this coordinate count


class LinkedParameter(NamedTuple):
    """A substitution parameter, its range of coordinates, and the subsets that it is linked across."""

    role: int
    offset: int
    coordinate_count: int
    subsets: list[Subset]

    @property
    def model(self) -> SubstitutionModel:
        """A model in which this is the only free parameter."""
        values = {"rates": (), "frequencies": (), "alpha": 1.0, "pinvar": 0.0} | {ROLES[self.role]: None}
        return replace(self.subsets[0].model, **values)  # type: ignore[arg-type]

    @property
    def span(self) -> slice:
        return slice(self.offset, self.offset + self.coordinate_count)

    @property
    def is_mixed_rates(self) -> bool:
        return self.role == RATES and self.model.family == "MIXED"


class LengthSet(NamedTuple):
    """A set of branch lengths, the offset of its scales, and the subsets that it is linked across."""

    offset: int
    subsets: list[Subset]
    multiplier_subsets: list[Subset]  # the subsets with a free rate multiplier, each of which has a scale

    @property
    def site_fractions(self) -> Floats:
        """The weight of each scale in the tree length, which is proportional to its site count."""
        site_counts = np.array([len(subset.sites) for subset in self.multiplier_subsets] or [1])
        return site_counts / site_counts.sum()

    @property
    def span(self) -> slice:
        return slice(self.offset, self.offset + len(self.site_fractions))


class ParameterLayout:
    """The parameters of `subsets`, their coordinates, and the parts whose likelihood each one affects."""

    def __init__(self, subsets: Sequence[Subset]):
        self.subsets = subsets
        self.is_partitioned = subsets[-1].number > 1
        self.submodel_groups: list[list[Subset]] = []  # the subsets of each submodel index
        for family, link_name in (("MIXED", "rates"), ("MIXED20", "matrix")):
            self.submodel_groups += group_linked_subsets(
                [subset for subset in subsets if subset.model.family == family], link_name
            )
        self.coordinate_count = len(self.submodel_groups)
        self.parameters: list[LinkedParameter] = []
        for role, link_name in enumerate(ROLES):
            estimating_subsets = [subset for subset in subsets if count_role_coordinates(subset.model)[role]]
            for group in group_linked_subsets(estimating_subsets, link_name):
                coordinate_count = count_role_coordinates(group[0].model)[role]
                self.parameters.append(LinkedParameter(role, self.coordinate_count, coordinate_count, group))
                self.coordinate_count += coordinate_count
        self.length_sets: list[LengthSet] = []
        for group in group_linked_subsets(subsets, "branches"):
            multiplier_subsets = [subset for subset in group if subset.multiplier_prior]
            if len(multiplier_subsets) == 1:  # multipliers have the mean 1, so a single one is fixed
                multiplier_subsets = []
            self.length_sets.append(LengthSet(self.coordinate_count, group, multiplier_subsets))
            self.coordinate_count = self.length_sets[-1].span.stop
        # The parts of each length set are contiguous.
        ordered_subsets = [subset for length_set in self.length_sets for subset in length_set.subsets]
        self.subset_by_part = [subset for subset in ordered_subsets for _ in subset.parts]
        self.parts = [part for subset in ordered_subsets for part in subset.parts]
        self.max_state_count = max(part.model.state_count for part in self.parts)
        self._dependency_mask = self._build_dependency_mask()

    def _build_dependency_mask(self) -> NDArray[np.bool_]:
        """Return whether each coordinate affects each part's likelihood, indexed by [coordinate, part]."""
        mask = np.zeros((self.coordinate_count, len(self.parts)), bool)
        for index, group in enumerate(self.submodel_groups):
            mask[index] = self._build_part_mask(group)
        for parameter in self.parameters:
            mask[parameter.span] = self._build_part_mask(parameter.subsets)
        for length_set in self.length_sets:
            fixed_rate_subsets = [
                subset for subset in length_set.subsets if subset not in length_set.multiplier_subsets
            ]
            mask[length_set.span] = self._build_part_mask(fixed_rate_subsets)
            for index, subset in enumerate(length_set.multiplier_subsets, length_set.offset):
                mask[index] |= self._build_part_mask([subset])
        return mask

    def _build_part_mask(self, subsets: Sequence[Subset]) -> NDArray[np.bool_]:
        """Return whether each part belongs to one of `subsets`."""
        return np.isin(
            [subset.number for subset in self.subset_by_part], [subset.number for subset in subsets]
        )

    @cached_property
    def blocks(self) -> list[list[int]]:
        """The groups of coordinate indices that are proposed jointly.

        Coordinates that affect the same parts form a block. Blocks whose parts overlap are merged if their
        connected component has at most MAX_MERGED_BLOCK_SIZE coordinates.
        """
        indices_by_parts: dict[frozenset[int], list[int]] = {}
        for index in range(len(self.submodel_groups), self.coordinate_count):
            part_indices = frozenset(np.flatnonzero(self._dependency_mask[index]).tolist())
            indices_by_parts.setdefault(part_indices, []).append(index)
        components: list[list[frozenset[int]]] = []
        for part_indices in indices_by_parts:
            overlapping = [group for group in components if any(part_indices & other for other in group)]
            components = [group for group in components if group not in overlapping]
            components.append([part_indices, *(other for group in overlapping for other in group)])
        blocks = []
        for component in components:
            separate_blocks = [indices_by_parts[part_indices] for part_indices in component]
            merged_block = sorted(index for block in separate_blocks for index in block)
            blocks += [merged_block] if len(merged_block) <= MAX_MERGED_BLOCK_SIZE else separate_blocks
        return blocks

    @cached_property
    def free_coordinate_indices(self) -> Integers:
        """The continuous coordinates except each set's last scale, which the branch lengths determine."""
        last_scale_indices = [length_set.span.stop - 1 for length_set in self.length_sets]
        return np.setdiff1d(range(len(self.submodel_groups), self.coordinate_count), last_scale_indices)

    @cached_property
    def bounds(self) -> Floats:
        """The support of the prior, indexed by [coordinate, low or high]."""
        bounds = np.tile([-COORDINATE_LIMIT, COORDINATE_LIMIT], (self.coordinate_count, 1))
        bounds[self.length_sets[0].offset :] = -np.inf, np.inf
        for parameter in self.parameters:
            if parameter.role == ALPHA:
                low, high = parameter.model.priors.alpha.compute_quantile(np.array([0.0, 1.0]))
                bounds[parameter.offset] = np.log(
                    [max(low, math.exp(-COORDINATE_LIMIT)), min(high, MAX_ALPHA)]
                )
        return bounds

    @property
    def box_cox_lambdas(self) -> Floats:
        """The Box-Cox exponent that typically makes the posterior of each exp(coordinate) normal.

        It is 1/3 for a ratio of counts, and 1 for the odds of pinvar, whose ridge with alpha is then linear.
        """
        lambdas = np.full(self.coordinate_count, 0.01)
        for parameter in self.parameters:
            lambdas[parameter.span] = {ALPHA: 0.01, PINVAR: 1}.get(parameter.role, 1 / 3)
        return lambdas

    def format_suffix(self, subsets: Sequence[Subset]) -> str:
        """Return MrBayes' suffix for a parameter of `subsets`, such as `{1,2}` or `{all}`."""
        if not self.is_partitioned:
            return ""
        if len(subsets) == len(self.subsets):
            return "{all}"
        return "{" + ",".join(str(subset.number) for subset in subsets) + "}"

    @cached_property
    def names(self) -> tuple[str, ...]:
        """The names of the reported parameters."""
        names = ["tree_length"]
        if len(self.length_sets) > 1:
            names = [
                "tree_length" + self.format_suffix(length_set.subsets) for length_set in self.length_sets
            ]
        for parameter in self.parameters:
            names += [
                name + self.format_suffix(parameter.subsets) for name in parameter.model.free_parameter_names
            ]
        for length_set in self.length_sets:
            names += [f"multiplier{{{subset.number}}}" for subset in length_set.multiplier_subsets]
        return tuple(names)

    def compute_values(self, coordinates: Floats) -> Floats:
        """Compute the parameters in `names` from the last axis of `coordinates`."""
        tree_lengths, multipliers, substitution_values = [], [], []
        for length_set in self.length_sets:
            scales = np.exp(coordinates[..., length_set.span])
            tree_length = scales @ length_set.site_fractions[:, None]
            tree_lengths.append(tree_length)
            if length_set.multiplier_subsets:
                multipliers.append(scales / tree_length)
        for parameter in self.parameters:
            parameter_coordinates = coordinates[..., parameter.span]
            if parameter.is_mixed_rates:
                submodel_indices = coordinates[..., self.submodel_groups.index(parameter.subsets)]
                substitution_values.append(compute_mixed_rates(parameter_coordinates, submodel_indices))
            else:
                substitution_values.append(compute_reported_values(parameter.model, parameter_coordinates))
        return np.concatenate([*tree_lengths, *substitution_values, *multipliers], axis=-1)

    def draw_initial_coordinates(self, rng: np.random.Generator) -> Floats:
        """Draw dispersed coordinates that avoid extreme rates, where the likelihood is nearly flat."""
        coordinates = np.zeros(self.coordinate_count)
        for index, group in enumerate(self.submodel_groups):
            if group[0].model.family == "MIXED":
                coordinates[index] = len(RATE_CLASSES) - 1
            else:
                coordinates[index] = rng.integers(SUBMODEL_COUNTS["MIXED20"])
        for parameter in self.parameters:
            coordinates[parameter.span] = draw_coordinates(parameter.model, rng) / 3
        margins = np.minimum(np.diff(self.bounds)[:, 0] / 10, 0.1)
        clipped = np.clip(coordinates, self.bounds[:, 0] + margins, self.bounds[:, 1] - margins)
        return np.where(np.arange(self.coordinate_count) < len(self.submodel_groups), coordinates, clipped)

    def _create_parameter_records(self) -> Records:
        records = np.concatenate(
            [create_substitution_parameters(part.model, self.max_state_count) for part in self.parts]
        )
        records["role_weights"] = 0
        for parameter in self.parameters:
            part_indices = np.flatnonzero(self._dependency_mask[parameter.offset])
            records["role_offsets"][part_indices, parameter.role] = parameter.offset
            records["role_weights"][part_indices[0], parameter.role] = 1  # only the first part adds the prior
            if parameter.is_mixed_rates:
                # Approximately the posterior SD of a log rate, so that both splits and merges are accepted.
                site_count = sum(self.parts[index].patterns.counts.sum() for index in part_indices)
                records["deviation_sd"][part_indices] = np.clip(8 / math.sqrt(site_count + 1), 0.02, 1)
        return records

    @cached_property
    def substitution(self) -> SubstitutionState:
        """The layout as arrays for the kernels. Each chain copies the arrays that it modifies."""
        coordinate_records = np.zeros(self.coordinate_count, COORDINATE)
        block_members = np.full((len(self.blocks), max(map(len, self.blocks))), NULL_INDEX)
        for block_index, block in enumerate(self.blocks):
            coordinate_records["block_index"][block] = block_index
            coordinate_records["member_index"][block] = range(len(block))
            block_members[block_index, : len(block)] = block
        submodel_counts = [SUBMODEL_COUNTS[group[0].model.family] for group in self.submodel_groups]
        coordinate_records["submodel_count"][: len(self.submodel_groups)] = submodel_counts
        log_prior_constant = -float(np.log(submodel_counts).sum())
        set_records = np.zeros(len(self.length_sets), LENGTH_SET)
        for set_record, length_set in zip(set_records, self.length_sets, strict=True):
            concentrations = [subset.multiplier_prior for subset in length_set.multiplier_subsets] or [1.0]
            set_record["start_index"] = length_set.span.start
            set_record["end_index"] = length_set.span.stop
            coordinate_records["site_fraction"][length_set.span] = length_set.site_fractions
            coordinate_records["concentration"][length_set.span] = concentrations
            log_prior_constant += math.lgamma(sum(concentrations)) - sum(map(math.lgamma, concentrations))
        matrix_names = AMINO_ACID_MATRICES[: SUBMODEL_COUNTS["MIXED20"]] if self.submodel_groups else ()
        matrices = np.array([np.concatenate(load_amino_acid_matrix(name)) for name in matrix_names])
        return SubstitutionState(
            self._create_parameter_records(),
            np.zeros((4, self.coordinate_count)),
            coordinate_records,
            block_members,
            set_records,
            self._dependency_mask,
            matrices.reshape(-1, 210),  # 190 exchangeabilities and 20 frequencies
            len(self.submodel_groups),
            log_prior_constant,
            EMPTY_COORDINATE_REFERENCE,
        )

    def connect_parts(self, part_records: Records, node_count: int) -> None:
        """Set the indices of the length set, the scale and the submodel in each TREE_PART record."""
        part_records["scale_index"] = part_records["submodel_index"] = NULL_INDEX
        for set_index, length_set in enumerate(self.length_sets):
            part_indices = np.flatnonzero(self._build_part_mask(length_set.subsets))
            part_records["set_index"][part_indices] = set_index
            part_records["branch_offset"][part_indices] = set_index * node_count
            part_records["is_last_in_set"][part_indices[-1]] = True
            for index, subset in enumerate(length_set.multiplier_subsets, length_set.offset):
                part_records["scale_index"][self._build_part_mask([subset])] = index
        for index in range(len(self.submodel_groups)):
            part_records["submodel_index"][self._dependency_mask[index]] = index
