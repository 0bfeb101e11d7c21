"""The arguments of every move on a tree.

A move is a kernel `(context, tuning, move, inverse_temperature, workspace) -> None`. It makes one
proposal at the focal edge, accepts or rejects it, and counts that in its MOVE record `move`.
"""

from typing import NamedTuple

from phydeme.data.stored_keys import declare_keys
from phydeme.jit.array_types import Floats, Records
from phydeme.mcmc.multivariate_proposal import ProposalFit
from phydeme.trees.moves.conditional_clade_distribution import CladeDistribution
from phydeme.trees.state.parsimony import ParsimonyWorkspace
from phydeme.trees.state.tree_state import SubstitutionState, TreeState

# The scopes: a move is called at every step, or only where the focal half-edge belongs to an inner node.
EVERY_EDGE, INNER_NODE = range(2)


class MoveContext(NamedTuple):
    state: TreeState
    substitution: SubstitutionState
    parsimony: ParsimonyWorkspace


class TreeTuning(NamedTuple):
    """The tuning of one temperature."""

    moves: Records
    fit: ProposalFit  # each field has a first axis for the blocks of coordinates
    clade_distribution: CladeDistribution
    block_probabilities: Floats  # the probability with which a joint proposal selects each block


declare_keys(TreeTuning, moves="moves", fit="fit", clade_distribution="library", block_probabilities="shares")
