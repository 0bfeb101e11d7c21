"""The latent state of a sequence locus: its substitution parameters, and the phases of heterozygous sites."""

import numpy as np

from phydeme.coalescent.mutation.likelihood_update import LocusData
from phydeme.jit.array_types import Record, Records
from phydeme.jit.decorators import inline, kernel
from phydeme.phylo_likelihood.arena import STATE_GROUP_SIZE, Arena, get_row_offset
from phydeme.phylo_likelihood.parameters import set_parameters
from phydeme.phylo_likelihood.vector import LANE_COUNT

# A heterozygous site of the individual in two consecutive rows. The records of one site are contiguous.
PHASE = np.dtype(
    [
        ("row_index", np.int32),  # the first of the two rows
        ("pattern_index", np.int32),
        ("site_phase_offset", np.int32),  # index of the site's first record, within the locus
        ("site_phase_count", np.int32),  # number of records of the site
        ("is_flipped", np.int32),  # the chain's state: whether the bases of the two rows are swapped
        ("is_flipped_in_arena", np.int32),  # whether they are swapped in the tip partials
    ]
)


@inline
def set_substitution_model(locus: Record, locus_data: LocusData) -> float:
    """Set the substitution process from `locus.coordinates`, and return their log prior density."""
    log_prior = set_parameters(locus_data.process, locus_data.parameters, locus.coordinates)
    if locus_data.marker.has_fixed_classes:
        for category in range(locus_data.part.category_count):
            locus_data.process.rates[category] = locus_data.marker.class_rates[category]
    return log_prior


@kernel
def set_phases(arena: Arena, part: Record, phases: Records, should_flip: int) -> None:
    """Flip `phases` if `should_flip` is 1, and update the tip partials in `arena` to match them."""
    for phase_index in range(len(phases)):
        phase = phases[phase_index]
        phase.is_flipped ^= should_flip
        if phase.is_flipped != phase.is_flipped_in_arena:
            block_index, lane = divmod(phase.pattern_index, LANE_COUNT)
            pattern_offset = (
                get_row_offset(part, phase.row_index, 0) + block_index * STATE_GROUP_SIZE * LANE_COUNT + lane
            )
            for offset in range(pattern_offset, pattern_offset + STATE_GROUP_SIZE * LANE_COUNT, LANE_COUNT):
                arena[offset], arena[offset + part.row_size] = arena[offset + part.row_size], arena[offset]
            phase.is_flipped_in_arena = phase.is_flipped
