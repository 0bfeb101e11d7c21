"""The rows of a model's move table, and the records of each move's tuning and acceptance counts."""

import math
from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Generic, NamedTuple, TypeVar

import numpy as np

from phydeme.config.options import MoveSetting
from phydeme.data.stored_keys import declare_keys, unpack_fields
from phydeme.errors import InputError
from phydeme.jit.array_types import Record, Records
from phydeme.jit.decorators import inline, kernel

ACCEPTANCE_RATE_RANGE = (0.1, 0.7)
MAX_NAME_LENGTH = 32
MIN_PROPOSAL_COUNT = 50  # for an acceptance rate to be compared with ACCEPTANCE_RATE_RANGE

MOVE = np.dtype(
    [
        ("name", f"S{MAX_NAME_LENGTH}"),
        ("weight", np.float64),  # the mean proposal count per step and per unit of the move's scope
        ("step_size", np.float64),
        ("min_step_size", np.float64),
        ("max_step_size", np.float64),
        ("target_acceptance", np.float64),  # the rate that `step_size` is tuned to; 0 if it is not tuned
        ("is_weight_fixed", np.int64),  # whether the user set `weight`, which is then not tuned
        ("is_adapting", np.int64),
        ("proposal_count", np.int64),
        ("accepted_count", np.int64),
    ]
)
declare_keys(
    MOVE,
    name="name",
    weight="weight",
    step_size="width",
    min_step_size="narrowest",
    max_step_size="widest",
    target_acceptance="target",
    is_weight_fixed="weight_fixed",
    is_adapting="adapting",
    proposal_count="tries",
    accepted_count="accepted",
)

Spec = TypeVar("Spec")  # the properties of an analysis that its moves depend on


class StepSize(NamedTuple):
    """A move's tuning parameter. Warm-up adapts it only if `target_acceptance` is positive."""

    initial: float = 0.0
    minimum: float = 0.0
    maximum: float = 0.0
    target_acceptance: float = 0.0


class NoWorkspace(NamedTuple):
    """The workspace of a move that needs none."""

    size: int = 0


@dataclass(frozen=True)
class MoveDefinition(Generic[Spec]):
    """A row of a move table. A field whose value is a function of `Spec` is evaluated per analysis."""

    name: str
    kernel: Callable[..., Any]
    scope: int  # where the schedule calls the kernel, which determines its signature
    weight: float | Callable[[Spec], float]
    step_size: StepSize | Callable[[Spec], StepSize] = StepSize()  # noqa: RUF009
    is_applicable: Callable[[Spec], bool] = lambda spec: True
    # Maps a chain's sizes to the named tuple of scratch arrays that `kernel` takes as its last argument.
    create_workspace: Callable[[Any], tuple[Any, ...]] = lambda sizes: NoWorkspace()
    # The components of the state on which this move alone is irreducible.
    explored_components: tuple[str, ...] | Callable[[Spec], tuple[str, ...]] = ()
    # The multiplier of `weight` at a locus or parameter, in a scope that iterates over those.
    count_units: Callable[[Any], int] = lambda target: 1


def _evaluate_field(field: Any, spec: Any) -> Any:
    return field(spec) if callable(field) else field


def create_move_records(table: Sequence[MoveDefinition[Spec]], spec: Spec) -> Records:
    """Create MOVE records with the initial settings of warm-up. An inapplicable move has weight 0."""
    moves = np.zeros(len(table), MOVE)
    for move, definition in zip(moves, table, strict=True):
        assert len(definition.name) <= MAX_NAME_LENGTH
        move["name"] = definition.name
        if definition.is_applicable(spec):
            move["weight"] = _evaluate_field(definition.weight, spec)
        step_size = _evaluate_field(definition.step_size, spec)
        move["step_size"], move["min_step_size"], move["max_step_size"], move["target_acceptance"] = step_size
    return moves


def get_move_names(moves: Records) -> list[str]:
    return [name.decode() for name in moves["name"].tolist()]


def get_move(moves: Records, name: str) -> Record:
    """Return a view of the record of the move `name`."""
    return moves[get_move_names(moves).index(name)]


def restore_moves(default_moves: Records, stored_moves: Records) -> Records:
    """Copy `default_moves`, replacing each record by any record of the same name in `stored_moves`."""
    moves = default_moves.copy()
    stored_moves_by_name = dict(zip(get_move_names(stored_moves), stored_moves, strict=True))
    for move_index, name in enumerate(get_move_names(moves)):
        moves[move_index] = stored_moves_by_name.get(name, moves[move_index])
    return moves


def restore_tuning(default_tuning: Any, packed_tuning: dict[str, Any]) -> Any:
    """Unpack `packed_tuning`. A move that it lacks takes its record from `default_tuning`."""
    tuning = unpack_fields(type(default_tuning), packed_tuning)
    return tuning._replace(moves=restore_moves(default_tuning.moves, tuning.moves))


def apply_move_settings(default_moves: Records, settings: Mapping[str, MoveSetting]) -> Records:
    """Copy `default_moves` and apply the user's `settings`, which warm-up does not tune."""
    moves = default_moves.copy()
    move_names = get_move_names(default_moves)
    for name, setting in settings.items():
        if name not in move_names:
            raise InputError(
                f"there is no move '{name}' in this analysis. Its moves are {', '.join(move_names)}."
            )
        move = get_move(moves, name)
        if setting.weight is not None:
            move["weight"] = setting.weight
            move["is_weight_fixed"] = True
        if setting.width is None:
            continue
        if not move["max_step_size"]:
            raise InputError(f"move '{name}' takes no width.")
        if not move["min_step_size"] <= setting.width <= move["max_step_size"]:
            raise InputError(
                f"move '{name}' takes a width from {move['min_step_size']:g} to {move['max_step_size']:g}."
            )
        move["step_size"] = setting.width
        move["target_acceptance"] = 0
    return moves


def validate_move_weights(
    table: Sequence[MoveDefinition[Spec]], spec: Spec, moves: Records, free_components: Collection[str]
) -> None:
    """Raise InputError if an inapplicable move has a weight, or if no move with a positive weight
    explores one of `free_components`."""
    weights = dict(zip(get_move_names(moves), moves["weight"].tolist(), strict=True))
    for definition in table:
        if weights[definition.name] and not definition.is_applicable(spec):
            raise InputError(
                f"the move '{definition.name}' does not apply to this analysis. Omit its weight."
            )
    for component in free_components:
        move_names = [
            definition.name
            for definition in table
            if component in _evaluate_field(definition.explored_components, spec)
            and definition.is_applicable(spec)
        ]
        if not any(weights[name] for name in move_names):
            raise InputError(
                f"--moves: the chain could not sample the {component}, since every move that does has "
                f"weight 0. Assign a positive weight to {' or '.join(move_names)}."
            )


@kernel
def record_acceptance_batch(move: Record, accepted_count: int, proposal_count: int) -> None:
    """Record proposals made at one step size and, in warm-up, adapt it towards the target acceptance rate."""
    move.proposal_count += proposal_count
    move.accepted_count += accepted_count
    if move.is_adapting and move.target_acceptance > 0 and proposal_count:
        acceptance_error = accepted_count / proposal_count - move.target_acceptance
        step_size = move.step_size * math.exp(
            acceptance_error / math.sqrt(move.proposal_count / proposal_count + 25)
        )
        move.step_size = min(max(step_size, move.min_step_size), move.max_step_size)


@inline
def record_acceptance(move: Record, is_accepted: bool) -> None:
    record_acceptance_batch(move, 1 if is_accepted else 0, 1)


def is_poorly_tuned(move: Record) -> bool:
    """Whether `move` is tuned, its acceptance rate is outside ACCEPTANCE_RATE_RANGE, and another step size
    could correct that."""
    if not move["target_acceptance"] or move["proposal_count"] < MIN_PROPOSAL_COUNT:
        return False
    acceptance_rate = move["accepted_count"] / move["proposal_count"]
    min_rate, max_rate = ACCEPTANCE_RATE_RANGE
    has_larger_step_size = move["step_size"] < 0.8 * move["max_step_size"]
    return bool(acceptance_rate < min_rate or (acceptance_rate > max_rate and has_larger_step_size))
