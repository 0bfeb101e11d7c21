"""Formatting of the sections of NEXUS tree files, in the layout that readers of MrBayes' output expect."""

from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray

from phydeme.formats.nexus.newick import quote_name

NEXUS_FOOTER = "end;\n"


def format_tip_numbers(taxon_count: int) -> list[str]:
    """Return the tip labels that the translate table defines: "1" to `taxon_count`."""
    return [str(number) for number in range(1, taxon_count + 1)]


def format_taxa_block(taxa: Sequence[str]) -> str:
    labels = "".join(f"      {quote_name(name)}\n" for name in taxa)
    return f"#NEXUS\nbegin taxa;\n   dimensions ntax={len(taxa)};\n   taxlabels\n{labels}      ;\nend;\n"


def _format_translate_table(taxa: Sequence[str]) -> str:
    table = ",\n".join(f"   {number:5} {quote_name(name)}" for number, name in enumerate(taxa, 1))
    return f"begin trees;\n   translate\n{table}"


def format_nexus_header(taxa: Sequence[str]) -> str:
    return f"{format_taxa_block(taxa)}{_format_translate_table(taxa)}\n      ;\n"


def format_mrbayes_header(taxa: Sequence[str], seed: int | None) -> str:
    """Return the header of a `.t` file as MrBayes' `sumt` requires it, with no TAXA block."""
    return f"#NEXUS\n[ID: {seed}]\n[Param: tree]\n{_format_translate_table(taxa)};\n"


def format_support_annotation(
    run_probabilities: NDArray[np.float64],
    mean_length: float,
    median_length: float,
    hpd_interval: Sequence[float],
) -> str:
    """Return a consensus node's annotation: its probability across runs, and its branch length statistics."""
    probability = run_probabilities.mean()
    standard_deviation = run_probabilities.std(ddof=1) if len(run_probabilities) > 1 else 0.0
    percent = f"{100 * probability:.0f}"
    lower_bound, upper_bound = hpd_interval
    return (
        f"[&prob={probability:.6e},prob_stddev={standard_deviation:.6e},"
        f"prob_range={{{run_probabilities.min():.6e},{run_probabilities.max():.6e}}},"
        f'prob(percent)="{percent}",prob+-sd="{percent}+-{100 * standard_deviation:.0f}"]:{median_length:.6e}'
        f"[&length_mean={mean_length:.6e},length_median={median_length:.6e},"
        f"length_95%HPD={{{lower_bound:.6e},{upper_bound:.6e}}}]"
    )
