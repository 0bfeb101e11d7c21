"""Groups of taxa in options. A group is parsed into a bit set, in which bit `i` stands for `taxa[i]`."""

from collections.abc import Sequence

from phydeme.errors import InputError


def parse_taxon_group(names: str | Sequence[str], taxa: Sequence[str], option_name: str) -> int:
    """Parse `names`, which is a sequence of taxa, a single taxon, or a comma-separated list."""
    if isinstance(names, str):
        names = [names] if names in taxa else [name.strip() for name in names.split(",")]
    for name in names:
        if name not in taxa:
            raise InputError(
                f"{option_name}: there is no taxon '{name}'. The first taxa are {', '.join(taxa[:4])}."
            )
    return sum(1 << taxa.index(name) for name in set(names))


def parse_outgroup(names: str | Sequence[str] | None, taxa: Sequence[str]) -> int:
    """Parse `--outgroup`. The default is the first taxon."""
    if names is None:
        return 1
    clade = parse_taxon_group(names, taxa, "--outgroup")
    if not 0 < clade.bit_count() < len(taxa):
        raise InputError(
            f"--outgroup must name at least 1 of the {len(taxa)} taxa, but not all; "
            f"it names {clade.bit_count()}."
        )
    return clade
