"""An infile's `#% name: mask mask ...` lines, which select the individuals and blocks that MIGRATE phases."""

import re
from collections.abc import Sequence

from phydeme.data.loci import Locus
from phydeme.errors import InputError
from phydeme.formats.migrate.infile_header import Line
from phydeme.formats.populations.phase import get_individual_name
from phydeme.formats.text.decoding import FilePath

PHASE_MASK_LINE = re.compile(r"\s*#%\s*[^%\s]")


def check_phase_masks(loci: Sequence[Locus], lines: Sequence[Line], file: FilePath) -> None:
    """Raise InputError unless `lines` request the supported model: unknown phase between all linked blocks.

    In a mask, `*` is a block to phase and `0` or `-` one to keep. An individual without a line keeps all its
    blocks. Masks do not affect a locus of one block, whose phase is known.
    """
    masks_by_name = {}
    for line in lines:
        name, _, masks = line.text.strip()[2:].partition(":")
        masks_by_name[name.strip()] = masks.split(), line.number
    for index, locus in enumerate(loci):
        if not locus.block_lengths:
            continue
        for name in dict.fromkeys(get_individual_name(row) for row in locus.alignment.taxa if ":" in row):
            individual_masks, line_number = masks_by_name.get(name, (None, lines[0].number))
            if individual_masks is None:
                cause = f"there is no #% line for {name!r}, so MIGRATE keeps its phase"
            elif index < len(individual_masks) and set(individual_masks[index]) != {"*"}:
                cause = f"the #% mask {individual_masks[index]!r} keeps the phase of {name!r}"
            else:
                continue
            raise InputError(
                f"{cause} between the blocks of locus {index + 1}. phydeme does not have phasing masks. "
                "Remove the #% lines to phase every individual, or set haplotyping=NO (--ploidy 1) to keep "
                "every phase.",
                file=file,
                line=line_number,
            )
