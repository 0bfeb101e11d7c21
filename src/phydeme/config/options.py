"""The user-facing options. The command line, the Python API and TOML files all populate these classes.

This module is imported to print `--help`, so it must have no slow imports. The field docstrings are the
help text.
"""

import sys
from collections.abc import Mapping
from dataclasses import KW_ONLY, dataclass, field
from pathlib import Path
from typing import Annotated, Any, ClassVar

from annotated_types import Ge, Gt, Le, Lt, MinLen


@dataclass(frozen=True)
class MoveSetting:
    """User-specified settings of a move, which disable their automatic tuning."""

    __pydantic_config__: ClassVar = {"extra": "forbid", "allow_inf_nan": False}

    weight: Annotated[float, Ge(0), Le(1000)] | None = None
    width: Annotated[float, Gt(0)] | None = None


@dataclass(frozen=True, kw_only=True)
class Analysis:
    """The options common to all analyses."""

    __pydantic_config__: ClassVar = {"extra": "forbid", "allow_inf_nan": False}

    KIND: ClassVar[str]  # the analysis type in analysis.toml and summary.json
    CANDIDATE_OPTION: ClassVar[str] = "migration"  # the option that may be repeated, to compare models

    out: Path | str | None = None
    """Folder for the results. By default it is named after the input."""
    force: bool = False
    """Replace the results in that folder."""
    seed: Annotated[int, Ge(0), Lt(2**63)] | None = None
    """Decides every sample. By default one is drawn, and recorded."""
    ess: Annotated[int, Ge(10)] = 400
    """Stop when every parameter has this effective sample size, and all else is as precise."""
    max_time: str | float | None = None
    """Stop after this long (30s, 10m, 2h), converged or not."""
    runs: Annotated[int, Ge(1), Le(256)] = 2
    """Independent runs from dispersed starts."""
    workers: Annotated[int, Ge(1), Le(4096)] | None = None
    """Cores to use. By default, all that are available. Results do not depend on it."""
    cluster: str | Path | None = None
    """A Dask scheduler to send jobs to: tcp://host:port, or its scheduler file."""
    executor: Any = None
    """Any concurrent.futures.Executor to send jobs to."""
    evidence: bool = False
    """Also estimate the marginal likelihood, for Bayes factors."""
    evidence_se: Annotated[float, Ge(0.001)] | None = None
    """The standard error to reach in the log evidence. By default 0.03 on small problems, and at most 0.2."""
    maximize: bool = False
    """Also find the maximum likelihood, for likelihood ratio tests and AIC."""
    prior_only: bool = False
    """Ignore the data, and sample the prior."""
    chains: Annotated[int, Ge(1), Le(64)] | None = None
    """Metropolis-coupled chains in each run; 1 is no heating. By default chosen in warm-up."""
    temperatures: str | tuple[float, ...] | None = None
    """A fixed heating ladder, such as 1,1.5,3."""
    steps: Annotated[int, Ge(1)] | None = None
    """A fixed number of steps for each run, in place of the automatic stop. Warm-up comes on top."""
    burn_in: Annotated[float, Ge(0), Le(0.9)] | None = None
    """The fraction of each trace to discard. By default found from the traces."""
    moves: Mapping[str, MoveSetting] = field(default_factory=dict)
    """Weights and widths of moves, by name, in place of the tuned ones."""
    quiet: bool = False
    """Show no progress."""
    report: bool = True
    """Write report.html. Leaving it out saves a second, and changes no other file."""

    @property
    def has_cluster(self) -> bool:
        """Under `mpiexec python -m mpi4py.futures` the other ranks are the cluster."""
        return self.cluster is not None or self.executor is not None or "mpi4py.futures" in sys.orig_argv


AUTO = "auto"
CODON = "codon"
LINKABLE_PARAMETERS = ("rates", "frequencies", "alpha", "pinvar", "matrix", "multiplier", "branches")
Concentrations = Annotated[tuple[Annotated[float, Gt(0)], ...], MinLen(1)]


@dataclass(frozen=True)
class Partition:
    """A set of sites and its model. A Dirichlet prior lists its concentrations, or one common value."""

    __pydantic_config__: ClassVar = {"extra": "forbid", "allow_inf_nan": False}

    name: str
    sites: str
    model: str = AUTO
    kappa_prior: Concentrations = (1.0,)
    rate_prior: Concentrations = (1.0,)
    frequency_prior: Concentrations = (1.0,)
    alpha_prior: str = "exponential(mean=1)"
    pinvar_prior: tuple[float, float] = (0.0, 1.0)
    multiplier_prior: Annotated[float, Ge(0)] = 1.0  # 0 fixes the rate multiplier at 1
    branch_prior: str | None = None
    # Partitions with the same group number for a parameter are linked. By default only `branches` is.
    links: Mapping[str, Annotated[int, Ge(0)]] = field(default_factory=dict)


@dataclass(frozen=True)
class MrBayesFiles:
    """The file name prefixes and format settings of the MrBayes-compatible output."""

    __pydantic_config__: ClassVar = {"extra": "forbid", "allow_inf_nan": False}

    prefix: str
    trees_prefix: str | None = None  # overrides `prefix` for the tree summaries
    parameters_prefix: str | None = None
    all_compatible: bool = False
    simple: bool = False
    smallest_split: Annotated[float, Ge(0), Le(1)] = 0.1


@dataclass(frozen=True)
class TreeAnalysis(Analysis):
    """Sample the posterior distribution of unrooted trees."""

    KIND = "tree"
    CANDIDATE_OPTION = "model"

    alignment: Path | str | Mapping[str, str]
    """DNA, protein, morphological or binary data: FASTA, PHYLIP or NEXUS, gzipped or not."""
    _: KW_ONLY
    model: tuple[str, ...] | str = AUTO
    """Such as HKY, GTR+I+G4, MIXED+G4, WAG+F+G4 or MK+ASC. Braces fix values: HKY{2.5}. By default
    GTR+G4, LG+G4 or MK+ASC+G4, by the type of data, and GTR+ASC for SNPs. Repeat it to compare models."""
    branch_prior: str = "gammadir(1,0.1,1,1)"
    """MrBayes' compound Dirichlet, or one prior for every branch, such as exponential(rate=10)."""
    outgroup: str | tuple[str, ...] | None = None
    """Taxon to root the consensus on, or several with commas between. By default the first."""
    partitions: str | Path | tuple[Partition, ...] = ()
    """A partition file in NEXUS, RAxML or IQ-TREE form, or `codon` for the three codon positions."""
    link: tuple[str, ...] = ()
    """A parameter that all partitions share: rates, frequencies, alpha, pinvar, matrix or multiplier."""
    unlink: tuple[str, ...] = ()
    """A parameter that each partition has for itself, such as branches."""
    exclude: str = ""
    """Sites to leave out, such as '1-30 100-.'."""
    delete: tuple[str, ...] = ()
    """A taxon to leave out."""
    ordered: str = ""
    """Morphological characters whose states change one step at a time."""
    monophyletic: tuple[str, ...] | tuple[tuple[str, ...], ...] = ()
    """Taxa, with commas between, that every tree must split from the rest."""
    not_monophyletic: tuple[str, ...] | tuple[tuple[str, ...], ...] = ()
    """Taxa that no tree may split from the rest."""
    topology: str | Path | None = None
    """A tree whose splits are fixed. Its polytomies stay free."""
    start_tree: str | Path | None = None
    """A tree that every run starts from."""
    mrbayes_files: str | MrBayesFiles | None = None
    """Also write files as MrBayes names and lays them out, with this prefix."""
    ignore_block: bool = False
    """Take no settings from a mrbayes block."""
    notes: tuple[str, ...] = ()
    """Lines to show with the description of the analysis."""


@dataclass(frozen=True, kw_only=True)
class Simulation:
    """The options common to all simulations."""

    __pydantic_config__: ClassVar = {"extra": "forbid", "allow_inf_nan": False}

    out: Path | str = "simulated"
    """Folder for the data and truth.json."""
    force: bool = False
    """Replace the files in that folder."""
    seed: Annotated[int, Ge(0), Lt(2**63)] | None = None
    """Decides the data. By default one is drawn, and recorded."""


@dataclass(frozen=True, kw_only=True)
class TreeSimulation(Simulation):
    """Simulate an alignment along a tree, and write the tree and the true values beside it."""

    taxa: Annotated[int, Ge(3), Le(100_000)] = 12
    """The number of taxa, for a random tree."""
    sites: Annotated[int, Ge(1), Le(100_000_000)] = 1000
    """The length of the alignment."""
    model: str = "HKY{4}+F{.3,.2,.2,.3}+G4{0.8}"
    """Substitution model. Values left open are drawn from their priors."""
    states: Annotated[int, Ge(2), Le(20)] = 2
    """The number of states of morphological characters."""
    branch_prior: str = "exponential(mean=0.05)"
    """The distribution of a random tree's branch lengths."""
    tree: Path | str | None = None
    """A Newick or NEXUS tree with branch lengths, in place of a random one."""
