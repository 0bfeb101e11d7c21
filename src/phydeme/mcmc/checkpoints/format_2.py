"""The migration of checkpoints and data files from format 2, which phydeme 0.1.0 wrote, to format 3.

It operates on stored keys, before they are translated to field names.
"""

from typing import Any

import numpy as np
from numpy.lib import recfunctions
from numpy.typing import NDArray

# Format 2 stored moves by their index in a table. The length of the table identifies the model.
_TREE_MOVES = (
    "branch_step branch_factor nni near_spr far_spr rebuild one_parameter all_parameters switch_model"
)
_COALESCENT_MOVES = (
    "lineage slide history substitution phase waits stretch rate scale speed joint mirror exchange "
    "slice metropolis reflect restart"
)
_MOVE_NAMES_BY_COUNT = {len(names): names for names in map(str.split, (_TREE_MOVES, _COALESCENT_MOVES))}


def migrate_array(array: NDArray[Any]) -> NDArray[Any]:
    keys = array.dtype.names or ()
    if "weight_fixed" in keys:
        names = _MOVE_NAMES_BY_COUNT[len(array)]
        return recfunctions.append_fields(array, "name", np.array(names, "S32"), usemask=False)
    if "first_node" in keys:  # a locus record stored the counts of its last step, which no later step reads
        return recfunctions.drop_fields(array, ["tries", "accepted"], usemask=False)
    return array


def migrate_dictionary(dictionary: dict[str, Any]) -> dict[str, Any]:
    is_alignment = dictionary.keys() == {"taxa", "masks", "kinds"}
    if is_alignment:
        return dictionary | {"state_counts": None}
    return dictionary
