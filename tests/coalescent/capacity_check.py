"""Forces every move to exceed the capacity of its buffers. test_capacity.py runs it with bounds checking.

Prints each move's overflow count as JSON. A round that exceeds the capacity must be repeated exactly.
"""

import json
import sys
from collections import Counter
from dataclasses import replace
from unittest import mock

import numpy as np
from coalescent_harness import create_model_spec, create_restricted_tuning, create_sequence_loci

from phydeme.coalescent.chain import initial_state
from phydeme.coalescent.chain.coalescent_chain import CoalescentChain

ROUND_COUNT = 40
SEQUENCES = create_sequence_loci("ABC", "A:ACGT A:ACGA B:ACGA B:TCGA C:TCGA", "A:GG B:GC C:GC")
SNPS = create_sequence_loci("AB", "A:A A:C B:C B:A", "A:G B:T B:T")
OPTIONS = {"model": "JC", "theta_prior": "uniform(0.05,0.2)", "migration_prior": "uniform(20,200)"}
EPOCHS = {"epochs": "0.02,0.1"}
# At these rates `should_resample_by_vertex` is false, so the move "history" always redraws patches.
HIGH_MIGRATION = {"migration_prior": "uniform(3000,6000)"}


def create_snp_spec():
    loci = tuple(replace(locus, marker="snp") for locus in SNPS.loci)
    return create_model_spec(replace(SNPS, loci=loci), marker="unlinked-snp", **OPTIONS)


def list_cases():
    sequence_spec, snp_spec = create_model_spec(SEQUENCES, **OPTIONS), create_snp_spec()
    for move in "lineage", "slide", "history", "joint", "mirror":
        yield move, sequence_spec, move
        yield f"{move} with epochs", create_model_spec(SEQUENCES, **OPTIONS | EPOCHS), move
    yield "history in patches", create_model_spec(SEQUENCES, **OPTIONS | HIGH_MIGRATION), "history"
    yield "restart", create_model_spec(SEQUENCES, prior_only=True, **OPTIONS), "restart"
    for move in "exchange", "scale", "joint", "mirror":
        yield f"{move} with unlinked SNPs", snp_spec, move


def set_capacity(chain, capacity):
    """A `capacity` of None selects the minimum that holds the current events."""
    state = chain.get_state()
    chain._set_capacity(capacity or state["events"].shape[1] + 1)
    chain.restore(state)
    chain.refresh()


def assert_same_state(actual_chain, expected_chain):
    assert actual_chain.log_likelihood == expected_chain.log_likelihood
    assert np.array_equal(
        actual_chain.population_parameters.values[0], expected_chain.population_parameters.values[0]
    )
    for locus_index in range(len(actual_chain.spec.loci)):
        assert np.array_equal(
            actual_chain.get_genealogy(locus_index)[1], expected_chain.get_genealogy(locus_index)[1]
        )


def count_overflows(spec, move):
    """Compare a chain whose capacity is minimized before each round with one that never overflows."""
    minimal_chain, preallocated_chain = (CoalescentChain(spec, np.random.SeedSequence(1)) for _ in range(2))
    set_capacity(preallocated_chain, 2**16)
    overflow_count = 0
    for _ in range(ROUND_COUNT):
        set_capacity(minimal_chain, None)
        capacity = minimal_chain.genealogies.events.shape[2]
        for chain in minimal_chain, preallocated_chain:
            chain.advance(1.0, create_restricted_tuning(spec, **{move: 1}), 3, 1)
        overflow_count += minimal_chain.genealogies.events.shape[2] > capacity
        assert_same_state(minimal_chain, preallocated_chain)
    return overflow_count


def count_initial_overflows():
    """Count the overflows during initialization, by the name of the function that enlarges the buffers."""
    spec = create_model_spec(SEQUENCES, **OPTIONS)
    overflow_counts = Counter()
    enlarge_buffers = CoalescentChain._double_capacity

    def count_enlargement(chain, state):
        overflow_counts[sys._getframe(1).f_code.co_name] += 1
        enlarge_buffers(chain, state)

    for seed in range(ROUND_COUNT):
        expected_chain = CoalescentChain(spec, np.random.SeedSequence(seed))
        with (
            mock.patch.object(CoalescentChain, "_double_capacity", count_enlargement),
            mock.patch.object(
                initial_state,
                "_compute_initial_capacity",
                lambda event_count, extra_capacity=seed: event_count + extra_capacity,
            ),
        ):
            assert_same_state(CoalescentChain(spec, np.random.SeedSequence(seed)), expected_chain)
    return overflow_counts


if __name__ == "__main__":
    move_counts = {name: count_overflows(spec, move) for name, spec, move in list_cases()}
    print(json.dumps({"moves": move_counts, "initialization": count_initial_overflows()}))
