"""Priors on branch lengths. The log density has a term for each branch, and one for the tree length."""

import math
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from phydeme.config.priors import NON_NEGATIVE, Prior, create_prior_record, parse_call, parse_prior
from phydeme.errors import InputError

TIP, INNER, TOTAL = range(3)  # indices in the result of `create_records`


def _create_gamma_record(exponent: float, rate: float = 0.0, constant: float = 0.0) -> NDArray[np.void]:
    """Create the PRIOR record of `constant + exponent * log(x) - rate * x`."""
    return create_prior_record(0, math.inf, log_constant=constant, exponent=exponent, rate=rate)


@dataclass(frozen=True)
class CompoundDirichlet:
    """The tree length is Gamma(`shape`, `rate`), and the branch proportions are Dirichlet."""

    shape: float
    rate: float
    tip_concentration: float
    inner_ratio: float  # the concentration of an inner branch, divided by `tip_concentration`

    def __str__(self) -> str:
        return f"gammadir({self.shape:g},{self.rate:g},{self.tip_concentration:g},{self.inner_ratio:g})"

    @property
    def inner_concentration(self) -> float:
        return self.tip_concentration * self.inner_ratio

    def _list_concentrations(self, taxon_count: int) -> NDArray[np.float64]:
        return np.repeat([self.tip_concentration, self.inner_concentration], [taxon_count, taxon_count - 3])

    def create_records(self, taxon_count: int) -> NDArray[np.void]:
        """Create the PRIOR records TIP, INNER and TOTAL."""
        concentrations = self._list_concentrations(taxon_count)
        constant = self.shape * math.log(self.rate) - math.lgamma(self.shape)
        constant += math.lgamma(concentrations.sum()) - sum(map(math.lgamma, concentrations))
        return np.concatenate(
            [
                _create_gamma_record(self.tip_concentration - 1),
                _create_gamma_record(self.inner_concentration - 1),
                _create_gamma_record(self.shape - concentrations.sum(), self.rate, constant),
            ]
        )

    def draw_lengths(self, taxon_count: int, rng: np.random.Generator) -> NDArray[np.float64]:
        """Draw the lengths of the tip branches, followed by those of the inner branches."""
        return rng.gamma(self.shape, 1 / self.rate) * rng.dirichlet(self._list_concentrations(taxon_count))


@dataclass(frozen=True)
class IndependentBranches:
    """Independent and identically distributed branch lengths."""

    distribution: Prior

    def __str__(self) -> str:
        return f"{self.distribution} on each branch"

    def create_records(self, taxon_count: int) -> NDArray[np.void]:
        """Create the PRIOR records TIP, INNER and TOTAL."""
        return np.concatenate(
            [self.distribution.create_record(), self.distribution.create_record(), _create_gamma_record(0)]
        )

    def draw_lengths(self, taxon_count: int, rng: np.random.Generator) -> NDArray[np.float64]:
        return self.distribution.compute_quantile(rng.random(2 * taxon_count - 3))


BranchPrior = CompoundDirichlet | IndependentBranches


def parse_branch_prior(text: str) -> BranchPrior:
    kind, positional_arguments, keyword_arguments = parse_call(text)
    if kind == "gammadir":
        if keyword_arguments or len(positional_arguments) != 4 or min(positional_arguments) <= 0:
            raise InputError(
                f"prior '{text}': gammadir takes four positive numbers, as in gammadir(1,0.1,1,1)."
            )
        return CompoundDirichlet(*positional_arguments)
    if kind == "fixed":
        raise InputError(f"--branch-prior '{text}': branch lengths cannot be fixed. Specify a distribution.")
    return IndependentBranches(parse_prior(text, "a branch length", NON_NEGATIVE))
