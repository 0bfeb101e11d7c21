"""Updates of one parameter given the genealogies. Their proposals are symmetric in its logarithm."""

from phydeme.coalescent.model.conditionals import (
    accept_or_reject_value,
    draw_slice_sample,
    propose_random_walk,
    propose_reflection,
)
from phydeme.coalescent.moves.context import ParameterContext
from phydeme.jit.decorators import kernel
from phydeme.mcmc.moves import NoWorkspace


@kernel
def draw_by_slice(context: ParameterContext, value: float, step_size: float, workspace: NoWorkspace) -> float:
    return draw_slice_sample(context.rng_state, context.parameter, context.prior, context.link, value)


@kernel
def draw_by_random_walk(
    context: ParameterContext, value: float, step_size: float, workspace: NoWorkspace
) -> float:
    log_proposal = propose_random_walk(context.rng_state, context.parameter, value, step_size)
    return accept_or_reject_value(
        context.rng_state, context.parameter, context.prior, context.link, value, log_proposal
    )


@kernel
def draw_by_reflection(
    context: ParameterContext, value: float, step_size: float, workspace: NoWorkspace
) -> float:
    log_proposal = propose_reflection(context.parameter, value)
    return accept_or_reject_value(
        context.rng_state, context.parameter, context.prior, context.link, value, log_proposal
    )
