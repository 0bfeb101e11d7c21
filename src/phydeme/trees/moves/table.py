"""The table of moves on trees. A weight is the mean number of proposals in a step."""

from typing import NamedTuple

from phydeme.mcmc.moves import MoveDefinition, StepSize
from phydeme.trees.model.parameter_layout import ParameterLayout
from phydeme.trees.moves import (
    all_parameters,
    branch_factor,
    branch_step,
    conditional_clade,
    one_parameter,
    spr,
    switch_model,
)
from phydeme.trees.moves.context import EVERY_EDGE, INNER_NODE
from phydeme.trees.moves.schedule import count_traversal_steps

LENGTHS, TOPOLOGY, PARAMETERS, MODEL_CHOICE = "branch lengths", "topology", "parameters", "choice of model"


class MoveSpec(NamedTuple):
    taxon_count: int
    layout: ParameterLayout
    has_free_topology: bool

    @property
    def length_set_count(self) -> int:
        return len(self.layout.length_sets)

    @property
    def blocks_per_step(self) -> float:
        """The weight that gives each block of coordinates one proposal in a traversal of the tree."""
        return len(self.layout.blocks) / count_traversal_steps(self.taxon_count)

    @property
    def free_parts(self) -> list[str]:
        is_free = {
            LENGTHS: True,
            TOPOLOGY: self.has_free_topology,
            PARAMETERS: True,
            MODEL_CHOICE: bool(self.layout.submodel_groups),
        }
        return [part for part in is_free if is_free[part]]


# `create_workspace` receives the number of taxa.
MOVE_TABLE: tuple[MoveDefinition[MoveSpec], ...] = (
    MoveDefinition(
        "branch_step",
        branch_step.step_square_root,
        EVERY_EDGE,
        weight=lambda spec: 0.5 * spec.length_set_count,
        step_size=StepSize(0.03, 1e-6, 10, target_acceptance=0.3),
        explored_components=(LENGTHS,),
    ),
    MoveDefinition(
        "branch_factor",
        branch_factor.multiply_length,
        EVERY_EDGE,
        weight=lambda spec: 0.1 * spec.length_set_count,
        step_size=StepSize(1, 1e-4, 10, target_acceptance=0.3),
        explored_components=(LENGTHS,),
    ),
    MoveDefinition(
        "nni",
        spr.regraft_subtree,
        INNER_NODE,
        weight=0.03,
        is_applicable=lambda spec: spec.has_free_topology,
        create_workspace=lambda taxon_count: spr.SprWorkspace(radius=1),
        explored_components=(TOPOLOGY,),
    ),
    MoveDefinition(
        "near_spr",
        spr.regraft_subtree,
        INNER_NODE,
        weight=0.2,
        step_size=StepSize(1.2, 0, 100),
        is_applicable=lambda spec: spec.has_free_topology,
        create_workspace=lambda taxon_count: spr.SprWorkspace(radius=3),
        explored_components=(TOPOLOGY,),
    ),
    MoveDefinition(
        "far_spr",
        spr.regraft_subtree,
        INNER_NODE,
        weight=lambda spec: min(0.2, 10 / spec.taxon_count),
        step_size=StepSize(1.2, 0, 100),
        is_applicable=lambda spec: spec.has_free_topology,
        create_workspace=lambda taxon_count: spr.SprWorkspace(radius=taxon_count),
        explored_components=(TOPOLOGY,),
    ),
    MoveDefinition(
        "rebuild",
        conditional_clade.resample_subsplits,
        INNER_NODE,
        weight=3,
        # It draws one length for each branch.
        is_applicable=lambda spec: spec.has_free_topology and spec.length_set_count == 1,
        create_workspace=conditional_clade.create_workspace,
    ),
    MoveDefinition(
        "one_parameter",
        one_parameter.step_coordinate,
        EVERY_EDGE,
        weight=lambda spec: spec.blocks_per_step / 2,
        step_size=StepSize(2, 1e-4, 100, target_acceptance=0.3),
        explored_components=(PARAMETERS,),
    ),
    MoveDefinition(
        "all_parameters",
        all_parameters.step_block,
        EVERY_EDGE,
        weight=lambda spec: 2.5 * spec.blocks_per_step,
        step_size=StepSize(0.3, 1e-4, 1, target_acceptance=0.3),
        explored_components=(PARAMETERS,),
    ),
    MoveDefinition(
        "switch_model",
        switch_model.switch_model,
        EVERY_EDGE,
        weight=lambda spec: (
            switch_model.count_switches(spec.layout) / count_traversal_steps(spec.taxon_count)
        ),
        is_applicable=lambda spec: bool(spec.layout.submodel_groups),
        explored_components=(MODEL_CHOICE,),
    ),
)
