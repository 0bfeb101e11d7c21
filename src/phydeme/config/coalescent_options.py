"""The options of `phydeme demes` and `phydeme simulate demes`. `--help` imports this: keep imports fast."""

from collections.abc import Mapping
from dataclasses import KW_ONLY, dataclass
from pathlib import Path
from typing import Annotated, Any, Literal

from annotated_types import Ge, Gt, Le, Lt

from phydeme.config.options import Analysis, Simulation

Numbers = str | float | tuple[float, ...]


@dataclass(frozen=True)
class DemesAnalysis(Analysis):
    """Sample the posterior distribution of population sizes and migration rates."""

    KIND = "demes"

    data: tuple[Path, ...] | Mapping[Any, Any]  # in Python, each locus' sequences by sample
    """A MIGRATE infile, or one alignment a locus (files or a folder) with --populations."""
    _: KW_ONLY
    populations: Path | str | Mapping[str, str] | None = None
    """A table of sample and population, for alignments."""
    dates: Path | str | None = None
    """A MIGRATE date file, with the age of each sample. A column of --populations can give them too."""
    ploidy: Annotated[int, Ge(1), Le(16)] | None = None
    """With 2, a row of sequence is a diploid individual, whose phase is sampled; with 1, one gene copy.
    By default its IUPAC codes decide, and Ne assumes 2."""
    notes: tuple[str, ...] = ()
    """Lines to show with the description of the analysis."""
    marker: Literal["sequence", "snp", "unlinked-snp", "microsatellite", "allozyme"] | None = None
    """What the data are, where the file does not say. SNPs are sites that were kept because they vary."""
    repeat_lengths: Numbers | None = None
    """Bases in a microsatellite's repeat, for alleles that are fragment lengths: 2, or 2,3,4 by locus.
    With 1 the alleles are counts of repeats."""
    name_length: Annotated[int, Ge(1), Le(100)] = 10
    """The columns that a sample's name takes in an infile, if no blank or tab ends it."""
    regions: Path | str | None = None
    """A BED file of the loci in a VCF file. By default each contig, or Stacks locus, is a locus."""
    window: Annotated[int, Ge(1), Le(10**9)] | None = None
    """Cut a VCF file into loci of this many bases."""
    window_step: Annotated[int, Ge(1), Le(10**10)] | None = None
    """Bases from the start of one window to the next, so that they are unlinked. By default they adjoin."""
    absent_sites: Literal["invariant", "missing"] | None = None
    """What the sites are that a VCF file does not list."""
    locus_length: Annotated[int, Ge(1), Le(10**9)] | None = None
    """Bases in each locus of a VCF file that gives no lengths, for --absent-sites invariant."""
    subset: Annotated[int, Ge(1)] | None = None
    """Keep at most this many individuals of each population, drawn at random."""
    subset_seed: Annotated[int, Ge(0)] = 0
    """Decides who is kept, so that runs with different --seed have the same data."""
    migrate_model: str | None = None
    """A mutation model in MIGRATE's words, such as 'F84 2.0', for an infile's loci that name none.
    Put semicolons between those of several loci."""
    migrate_frequencies: Numbers | None = None
    """The frequencies of A, C, G and T in MIGRATE's models. By default they are counted in the data."""
    migrate_version: Annotated[int, Ge(3), Le(6)] | None = None
    """The version of MIGRATE whose models are meant. With 6, the value of F84 is its kappa, and otherwise
    the expected ratio of transitions to transversions."""
    total_sites: Numbers | None = None
    """The full length of an infile's SNP loci: 1000, or 1000,950 by locus. The sites that the file does not
    list are invariant."""
    migration: tuple[str, ...] | str = "full"
    """full, symmetric, island, stepping-stone, panmictic, arrows ('B->A,A->C') or a matrix ('**0*').
    Repeat it to compare models."""
    pool: str | None = None
    """Populations to treat as one, such as 'A+B' or 'North=A+B,South=C+D'."""
    theta_prior: str | None = None
    """Prior of each theta, such as uniform(0,0.1). By default lognormal, around the data's diversity."""
    migration_prior: str | None = None
    """Prior of each migration rate. By default lognormal, around a 4Nm of 2."""
    migration_prior_on: Literal["M", "4Nm"] = "M"
    """The measure of migration that has the prior, and that symmetric and island models hold equal."""
    prior: tuple[str, ...] = ()
    """The prior of a single parameter, such as 'M[B->A]=fixed(10)'. May be repeated."""
    model: str | None = None
    """Mutation model, estimated for each locus: JC, K80, F81, HKY (the default), F84, TN93, SYM or GTR,
    with +I, +G4 and +F. Braces fix values: HKY{2.5}. For microsatellites, stepwise, which
    brownian also runs. With both kinds of marker, put a semicolon between their models."""
    site_rates: Numbers | None = None
    """Fixed relative rates of classes of sites, in place of +G, such as 0.2,1,4."""
    site_shares: Numbers | None = None
    """The probability of each of those classes. By default they are equal."""
    sequencing_error: Numbers = 0.0
    """The chance that a base is misread as any other: one number, or one each for a true A, C, G and T."""
    distances: str | tuple[tuple[float, ...], ...] | None = None
    """Distances between populations, by rows as in a migration matrix: '0,2;2,0'. Lineages then migrate
    at M divided by the distance."""
    inheritance: Numbers = 1.0
    """What multiplies theta at each locus: 1 for autosomes, 0.75 for X, 0.25 for mtDNA beside them."""
    locus_rates: Numbers = "equal"
    """Relative mutation rates of the loci: equal, estimate, data (by Watterson's estimates), or a number
    for each, such as 1,0.5,2."""
    locus_rate_prior: str | None = None
    """Prior of each estimated rate. By default gamma(shape=4,scale=0.25)."""
    marker_rate_prior: str | None = None
    """With two classes of marker, the prior of the second's mutation rate, relative to the first's."""
    mutation_rate: Annotated[float, Gt(0), Lt(1)] | None = None
    """Mutations per site and generation, to report Ne and m as well."""
    generation_time: Annotated[float, Gt(0)] | None = None
    """Years in a generation, to show times in years."""
    date_unit: Literal["mutations", "generations", "years"] | None = None
    """The unit of the samples' ages. Generations and years need --mutation-rate or --clock-prior."""
    clock_prior: str | None = None
    """Estimate the mutation rate per unit of the samples' ages, with this prior."""
    epochs: Numbers | None = None
    """Boundaries in the past, in mutations per site, at which parameters may change: 0.002,0.01."""
    epoch_count: Annotated[int, Ge(1)] | None = None
    """This many epochs, with their boundaries where the data are informative."""
    vary: str | None = None
    """What differs between epochs: sizes, migration, both (the default), or a matrix as for --migration, with
    * for a parameter that varies and 0 for a constant one."""
    smoothing_prior: str | None = None
    """Prior of the correlation between neighbouring epochs. By default uniform(0,0.99)."""
    parameter_sampler: Literal["slice", "metropolis"] = "slice"
    """How theta and M are drawn, given the genealogies."""
    sampling: Literal["chain", "rounds"] | None = None
    """One joint chain, or loci as independent jobs in rounds where that suits.
    By default rounds on a cluster."""
    per_locus: bool = False
    """Also sample each locus' own posterior, to find outliers."""
    genealogies: bool = False
    """Write sampled genealogies with their migration events."""


@dataclass(frozen=True, kw_only=True)
class DemesSimulation(Simulation):
    """Simulate data under the structured coalescent, and write the true values beside them."""

    theta: Numbers = "0.01,0.01"
    """Theta of each population. They are named A, B, C and so on. Put a semicolon between epochs."""
    migration: str | float = 100.0
    """One M for every direction, or a value for each arrow that exists: 'B->A=100,A->B=25'.
    Put a semicolon between epochs."""
    epochs: Numbers | None = None
    """Boundaries in the past, in mutations per site, at which theta or migration changes."""
    samples: Numbers = 10.0
    """Gene copies from each population: one number, or one for each."""
    ages: Numbers = 0.0
    """Ages in mutations per site, which the individuals of each population take in turn."""
    ploidy: Annotated[int, Ge(1), Le(2)] = 1
    """With 2, each two copies are one individual, written with no phase."""
    marker: Literal["sequence", "snp", "microsatellite", "allozyme"] = "sequence"
    """The kind of data."""
    loci: Annotated[int, Ge(1), Le(100_000)] = 10
    """The number of unlinked loci."""
    sites: Annotated[int, Ge(1), Le(10_000_000)] | None = None
    """The length of each locus. By default 1000, or for SNPs 1."""
    model: str | None = None
    """Mutation model, such as HKY{4}+F{.3,.2,.2,.3} or stepwise. Values left open are drawn for each locus.
    By default JC, or stepwise."""
    inheritance: Numbers = 1.0
    """What multiplies theta at each locus."""
    locus_rates: Numbers = 1.0
    """Relative mutation rates of the loci."""
