"""Seeded alignments from phydeme's simulator, as NEXUS files that both programs can read."""

from dataclasses import dataclass
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np

import phydeme

SITES_PER_ROW = 4000  # MrBayes rejects rows of more than 99,990 characters


def _draw_gene_model(rng: np.random.Generator) -> str:
    """Draw realistic values: transitions about four times as fast as transversions, and a low `alpha`."""
    rates = np.array([1, 4, 1, 1, 4]) * rng.lognormal(0, 0.3, 5)
    frequencies = rng.dirichlet([20] * 4)
    alpha = rng.lognormal(-0.4, 0.4)
    return f"GTR{{{','.join(map(str, rates))}}}+F{{{','.join(map(str, frequencies))}}}+G4{{{alpha}}}"


@dataclass(frozen=True)
class SimulatedAlignment:
    """Genes of equal length on one random tree, each with separate GTR+G4 parameters and a separate rate."""

    taxon_count: int
    site_count: int
    gene_count: int = 1

    @property
    def mrbayes_commands(self) -> str:
        """The generating model, for a mrbayes block."""
        lset_command = "lset applyto=(all) nst=6 rates=gamma;"
        if self.gene_count == 1:
            return lset_command
        gene_length = self.site_count // self.gene_count
        charsets = " ".join(
            f"charset g{index} = {index * gene_length + 1}-{(index + 1) * gene_length};"
            for index in range(self.gene_count)
        )
        names = ", ".join(f"g{index}" for index in range(self.gene_count))
        return (
            f"{charsets} partition genes = {self.gene_count}: {names}; set partition=genes; {lset_command} "
            "unlink revmat=(all) shape=(all) statefreq=(all); prset applyto=(all) ratepr=variable;"
        )

    def _simulate_sequences(self) -> dict[str, str]:
        rng = np.random.default_rng(1)
        sequences: dict[str, str] = {}
        for _ in range(self.gene_count):
            mean_length = 0.05 * (rng.lognormal(0, 0.4) if self.gene_count > 1 else 1)
            with TemporaryDirectory() as directory:
                # The fixed seed gives every gene the same tree, which `mean_length` only scales.
                tree_directory = phydeme.simulate_tree(
                    taxa=self.taxon_count,
                    branch_prior=f"exponential(mean={mean_length})",
                    sites=1,
                    seed=1,
                    out=Path(directory, "tree"),
                )
                gene_directory = phydeme.simulate_tree(
                    tree=tree_directory / "tree.nwk",
                    sites=self.site_count // self.gene_count,
                    model=_draw_gene_model(rng),
                    seed=int(rng.integers(2**32)),
                    out=Path(directory, "gene"),
                )
                for entry in (gene_directory / "alignment.fasta").read_text().split(">")[1:]:
                    name, *lines = entry.split()
                    sequences[name] = sequences.get(name, "") + "".join(lines)
        return sequences

    def write_nexus(self, directory: Path) -> Path:
        """Write the alignment into `directory` unless the file exists, and return its path."""
        path = directory / f"{self.taxon_count}x{self.site_count}in{self.gene_count}.nex"
        if not path.exists():
            sequences = self._simulate_sequences()
            blocks = (
                "".join(f"{name} {row[offset : offset + SITES_PER_ROW]}\n" for name, row in sequences.items())
                for offset in range(0, self.site_count, SITES_PER_ROW)
            )
            directory.mkdir(parents=True, exist_ok=True)
            path.write_text(
                f"#NEXUS\nbegin data;\ndimensions ntax={self.taxon_count} nchar={self.site_count};\n"
                "format datatype=dna interleave=yes;\nmatrix\n" + "\n".join(blocks) + ";\nend;\n"
            )
        return path
