"""The function addresses through which a schedule calls its moves. A move with weight 0 is not compiled."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from numba import typeof

from phydeme.jit.array_types import Records
from phydeme.jit.indirect import INDIRECT_CALL, bind_call
from phydeme.jit.parallel import CompileRequest, compile_kernels
from phydeme.jit.references import PinnedTuple
from phydeme.mcmc.moves import MoveDefinition

MOVE_CALL = np.dtype([("scope", np.int64), *INDIRECT_CALL.descr])


class MoveDispatcher:
    """One thread's dispatcher. `calls` has a MOVE_CALL record and a workspace for each row of `table`."""

    def __init__(
        self,
        table: Sequence[MoveDefinition[Any]],
        parameter_types_by_scope: Mapping[int, tuple[Any, ...]],
        workspace_sizes: Any,
    ):
        self.calls: Records = np.zeros(len(table), MOVE_CALL)
        self.calls["scope"] = [definition.scope for definition in table]
        self._table = table
        self._parameter_types_by_scope = parameter_types_by_scope
        self._workspace_sizes = workspace_sizes
        self._workspaces: dict[int, PinnedTuple] = {}
        self._last_selection = b""

    def bind_moves(self, moves: Records, other_requests: Sequence[CompileRequest] = ()) -> None:
        """Compile and bind the `moves` with a positive weight, and compile `other_requests` in parallel."""
        is_selected = moves["weight"] > 0
        if is_selected.tobytes() == self._last_selection:
            return
        bindings = [
            (move_index, definition, PinnedTuple(definition.create_workspace(self._workspace_sizes)))
            for move_index, definition in enumerate(self._table)
            if is_selected[move_index]
            and move_index not in self._workspaces
            and definition.scope in self._parameter_types_by_scope
        ]
        move_requests = [
            (definition.kernel, (*self._parameter_types_by_scope[definition.scope], typeof(workspace)))
            for _, definition, workspace in bindings
        ]
        compile_kernels([*other_requests, *move_requests])
        for move_index, definition, workspace in bindings:
            parameter_types = self._parameter_types_by_scope[definition.scope]
            bind_call(self.calls[move_index], definition.kernel, parameter_types, workspace)
            self._workspaces[move_index] = workspace
        self._last_selection = is_selected.tobytes()
