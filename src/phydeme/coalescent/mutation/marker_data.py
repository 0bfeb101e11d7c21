"""The data of all loci, laid out in one arena for the kernels."""

import math
from typing import NamedTuple

import numpy as np

from phydeme.coalescent.genealogy.parsimony import WordArray, pack_characters
from phydeme.coalescent.model import markers
from phydeme.coalescent.model.markers import MARKER_CLASSES, LocusSpec
from phydeme.coalescent.model.model_spec import CoalescentModelSpec
from phydeme.coalescent.mutation import alleles
from phydeme.coalescent.mutation.likelihood_update import MARKER
from phydeme.coalescent.mutation.sequence_state import PHASE
from phydeme.data.loci import MICROSATELLITE, SNP
from phydeme.jit.array_types import Floats, Record, Records
from phydeme.phylo_likelihood.arena import (
    STATE_GROUP_SIZE,
    Arena,
    BufferRequirements,
    compute_arena_layout,
    create_arena,
    select_precision,
)
from phydeme.phylo_likelihood.parameters import create_substitution_parameters
from phydeme.phylo_likelihood.process import PROCESS
from phydeme.phylo_likelihood.vector import LANE_COUNT

MAX_PRIOR_THETA = 1000.0  # the largest theta for which a prior alone widens the stepwise state range
_KIND_BY_MODEL_NAME = {markers.STEPWISE: alleles.STEPWISE, markers.INFINITE_ALLELES: alleles.INFINITE_ALLELES}


class MarkerData(NamedTuple):
    """The data and mutation models of all loci."""

    arena: Arena
    markers: Records
    parts: Records
    processes: Records
    parameters: Records
    phases: Records
    characters: WordArray


def _list_buffer_requirements(model_spec: CoalescentModelSpec) -> list[BufferRequirements]:
    """Each locus requires two buffers per internal node, two matrices per node, and one for the root."""
    return [
        BufferRequirements(
            locus.patterns, locus.model.category_count, 2 * len(locus.samples) - 2, 4 * len(locus.samples) - 1
        )
        for locus in model_spec.loci
    ]


def _select_arena_dtype(model_spec: CoalescentModelSpec) -> np.dtype[np.floating]:
    """Alleles require float64 for its exponent range, and SNPs for small probabilities of variation."""
    if any(len(locus.alleles) or len(locus.gap_counts) for locus in model_spec.loci):
        return np.dtype(np.float64)
    return np.result_type(*{select_precision(locus.patterns) for locus in model_spec.loci})


def _estimate_theta_bound(model_spec: CoalescentModelSpec) -> float:
    """Return a likely upper bound on the theta of the stepwise loci, from the prior medians and the data."""
    locus_thetas = [
        markers.estimate_pairwise_differences(locus)[0] for locus in model_spec.loci if _is_stepwise(locus)
    ]
    if not locus_thetas:
        return 0.0
    medians = [
        (parameter, float(parameter.prior.compute_quantile(0.5)))
        for parameter in model_spec.migration_model.parameters
    ]
    relative_mutation_rate = math.prod(
        median for parameter, median in medians if parameter.label == MICROSATELLITE
    )
    prior_theta = max(median for parameter, median in medians if parameter.kind == "theta")
    data_bound = sum(locus_thetas) / len(locus_thetas) * (1 + 16 / len(locus_thetas))
    return max(min(prior_theta * relative_mutation_rate, MAX_PRIOR_THETA), data_bound)


def _count_stepwise_states(locus: LocusSpec, theta_bound: float) -> int:
    """Cover the sample's repeat counts, with margins that an ancestral allele almost never exceeds."""
    variance = max(theta_bound, markers.estimate_pairwise_differences(locus)[0])
    return LANE_COUNT * math.ceil((locus.alleles.max() + 9 + 4 * math.sqrt(variance)) / LANE_COUNT)


def _create_marker_records(model_spec: CoalescentModelSpec, start_offset: int) -> tuple[Records, int]:
    """Return `MARKER` records whose arena regions begin at `start_offset`, and the offset where they end."""
    marker_records = np.zeros(len(model_spec.loci), MARKER)
    rate_index_by_class = {
        parameter.label: parameter_index
        for parameter_index, parameter in enumerate(model_spec.migration_model.parameters)
        if parameter.kind == "marker_rate"
    }
    theta_bound = _estimate_theta_bound(model_spec)
    arena_offset, phase_offset = start_offset, 0
    for marker, locus in zip(marker_records, model_spec.loci, strict=True):
        tip_count, phase_count = len(locus.samples), len(locus.unphased)
        if locus.has_data:
            marker["kind"] = _KIND_BY_MODEL_NAME.get(locus.model_name, alleles.NUCLEOTIDES)
        else:
            marker["kind"] = alleles.NO_DATA
        marker["rate_parameter_index"] = rate_index_by_class.get(MARKER_CLASSES[locus.marker], -1)
        marker["is_size_biased"] = locus.is_size_biased
        marker["phase_offset"], marker["phase_count"] = phase_offset, phase_count
        # The likelihood of a genotype is a sum over its phases, whereas the chain averages over them.
        marker["log_likelihood_constant"] = phase_count * math.log(2)
        phase_offset += phase_count
        if locus.marker == SNP:
            gap_set_count = len(locus.gap_counts)
            marker["gap_set_count"], marker["gap_count_offset"] = gap_set_count, arena_offset
            marker["constant_pattern_offset"] = len(locus.patterns.counts) - STATE_GROUP_SIZE * gap_set_count
            marker["error_probability_bound"] = tip_count * max(model_spec.error_rates)
            arena_offset += gap_set_count
        if model_spec.site_classes and marker["kind"] == alleles.NUCLEOTIDES:
            class_rates, class_proportions = model_spec.site_classes
            marker["has_fixed_classes"] = True
            marker["class_rates"][: len(class_rates)] = class_rates
            marker["class_proportions"][: len(class_rates)] = class_proportions
        if len(locus.alleles):
            state_count = locus.alleles.max() + 2
            if marker["kind"] == alleles.INFINITE_ALLELES:  # sum over the labelings of the sampled alleles
                marker["log_likelihood_constant"] = (state_count - 1) * math.log(
                    alleles.POSSIBLE_ALLELE_COUNT
                )
            elif _is_stepwise(locus):
                state_count = _count_stepwise_states(locus, theta_bound)
            marker["state_count"] = state_count
            buffer_size, matrix_size = alleles.compute_buffer_and_matrix_sizes(marker["kind"], state_count)
            marker["buffer_size"], marker["matrix_size"] = buffer_size, matrix_size
            marker["buffer_count"], marker["matrix_count"] = 3 * tip_count - 1, 4 * tip_count
            marker["buffer_offset"] = math.ceil(arena_offset / LANE_COUNT) * LANE_COUNT
            marker["matrix_offset"] = marker["buffer_offset"] + marker["buffer_count"] * buffer_size
            arena_offset = marker["matrix_offset"] + marker["matrix_count"] * matrix_size
    return marker_records, int(arena_offset)


def _is_stepwise(locus: LocusSpec) -> bool:
    return locus.model_name == markers.STEPWISE and locus.has_data


def _fill_allele_tips(arena: Arena, marker: Record, tip_states: np.ndarray) -> None:
    """Fill the tip buffers. For a stepwise locus, centre `tip_states` and set the identity matrix."""
    tip_count = len(tip_states)
    tip_buffers = arena[marker["buffer_offset"] :][: tip_count * marker["buffer_size"]].reshape(tip_count, -1)
    if marker["kind"] == alleles.STEPWISE:
        tip_states = tip_states + (marker["state_count"] - tip_states.max()) // 2
        end_offset = marker["matrix_offset"] + marker["matrix_count"] * marker["matrix_size"]
        arena[end_offset - marker["state_count"] - LANE_COUNT // 2] = 1  # a change of 0 in the last matrix
    tip_buffers[:, alleles.RANGE_START] = tip_states
    tip_buffers[:, alleles.RANGE_END] = tip_states + 1
    tip_buffers[np.arange(tip_count), alleles.PARTIALS + tip_states] = 1


def _apply_sequencing_errors(arena: Arena, part: Record, error_rates: Floats) -> None:
    """Replace each tip's base indicators by the probability of reading an allowed base, per true base."""
    tip_rows = arena[part["row_offset"] :][: part["tip_count"] * part["row_size"]].reshape(
        part["tip_count"], -1, LANE_COUNT
    )
    base_indicators = [
        tip_rows[:, 1 + base : 1 + part["block_count"] * STATE_GROUP_SIZE : STATE_GROUP_SIZE]
        for base in range(STATE_GROUP_SIZE)
    ]
    allowed_counts = sum(base_indicators)
    for indicators, error_rate in zip(base_indicators, error_rates, strict=True):
        indicators[:] = indicators * (1 - error_rate) + (allowed_counts - indicators) * error_rate / 3


def _create_phases(locus: LocusSpec) -> Records:
    phases = np.zeros(len(locus.unphased), PHASE)
    phases["row_index"], phases["pattern_index"] = locus.unphased.T
    pattern_indices = phases["pattern_index"]
    phases["site_phase_offset"] = np.searchsorted(pattern_indices, pattern_indices)
    phases["site_phase_count"] = np.bincount(pattern_indices)[pattern_indices]
    return phases


def _encode_parsimony_characters(locus: LocusSpec) -> WordArray:
    """Encode `locus` as binary characters. Repeat counts have one per step, as in Wagner parsimony."""
    if len(locus.alleles):
        tip_states, states = locus.alleles[:, None], np.arange(locus.alleles.max() + 1)
        is_one = tip_states == states if locus.model_name == markers.INFINITE_ALLELES else tip_states > states
        return pack_characters(~is_one, is_one)
    masks = locus.patterns.masks.copy()
    row_indices, pattern_indices = locus.unphased.T
    genotype_masks = masks[row_indices, pattern_indices] | masks[row_indices + 1, pattern_indices]
    masks[row_indices, pattern_indices] = masks[row_indices + 1, pattern_indices] = genotype_masks
    major_base_masks = (1 << markers.count_bases(locus.patterns).argmax(axis=0)).astype(np.uint8)
    return pack_characters(masks & major_base_masks != 0, masks & ~major_base_masks != 0)


def create_marker_data(model_spec: CoalescentModelSpec) -> MarkerData:
    requirements = _list_buffer_requirements(model_spec)
    start_offset = int(compute_arena_layout(requirements)[-1]["end_offset"])
    marker_records, end_offset = _create_marker_records(model_spec, start_offset)
    arena, parts = create_arena(requirements, _select_arena_dtype(model_spec), end_offset - start_offset)
    for marker, part, locus in zip(marker_records, parts, model_spec.loci, strict=True):
        arena[marker["gap_count_offset"] :][: marker["gap_set_count"]] = locus.gap_counts
        if len(locus.alleles):
            _fill_allele_tips(arena, marker, locus.alleles)
        elif any(model_spec.error_rates):
            _apply_sequencing_errors(arena, part, np.array(model_spec.error_rates))
    parameters = np.concatenate([create_substitution_parameters(locus.model) for locus in model_spec.loci])
    phases = np.concatenate([_create_phases(locus) for locus in model_spec.loci])
    characters_by_locus = [_encode_parsimony_characters(locus) for locus in model_spec.loci]
    marker_records["word_count"] = [characters.shape[1] for characters in characters_by_locus]
    marker_records["word_offset"][1:] = np.cumsum(
        [characters.size for characters in characters_by_locus[:-1]]
    )
    processes = np.zeros(len(model_spec.loci), PROCESS)
    all_characters = np.concatenate(characters_by_locus, axis=None)
    return MarkerData(arena, marker_records, parts, processes, parameters, phases, all_characters)


def compute_marker_data_bytes(model_spec: CoalescentModelSpec) -> int:
    """Estimate the memory that `create_marker_data` allocates for `model_spec`."""
    start_offset = int(compute_arena_layout(_list_buffer_requirements(model_spec))[-1]["end_offset"])
    _, end_offset = _create_marker_records(model_spec, start_offset)
    return _select_arena_dtype(model_spec).itemsize * end_offset + 2 * len(model_spec.loci) * PROCESS.itemsize
