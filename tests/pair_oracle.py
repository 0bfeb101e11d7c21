"""The exact likelihood of loci with two sequences from two populations under JC, by quadrature over time."""

from itertools import product
from typing import NamedTuple

import numpy as np
from scipy import optimize, special

from phydeme.formats.loci import read_loci

TIMES = np.geomspace(1e-8, 10, 400)


def _draw_coalescence_time(rng, is_separated, theta, migration_rate):
    time = 0.0
    while True:
        coalescence_rate = 0 if is_separated else 2 / theta
        total_rate = 2 * migration_rate + coalescence_rate
        time += rng.exponential(1 / total_rate)
        if rng.uniform() * total_rate > 2 * migration_rate:
            return time
        is_separated = not is_separated


def write_pairs_infile(path, locus_count, seed, theta=0.01, migration_rate=150, site_count=500):
    """Write data of an island model. The loci cycle through pairs from A and A, A and B, and B and B."""
    rng = np.random.default_rng(seed)
    rows_by_population = {"A": [], "B": []}  # [population][locus][sample]
    for locus_index in range(locus_count):
        populations = ("AA", "AB", "BB")[locus_index % 3]
        time = _draw_coalescence_time(rng, populations == "AB", theta, migration_rate)
        difference_count = rng.binomial(site_count, -0.75 * np.expm1(-8 * time / 3))
        sequences = ["A" * site_count, ("C" * difference_count).ljust(site_count, "A")]
        for name, locus_rows in rows_by_population.items():
            locus_rows.append(
                [f"s{index:<9}{sequences[index]}" for index in (0, 1) if populations[index] == name]
            )
    lines = [f"2 {locus_count} pairs", " ".join([str(site_count)] * locus_count)]
    for name, locus_rows in rows_by_population.items():
        lines.append(" ".join(str(len(rows)) for rows in locus_rows) + f" {name}")
        lines.extend(row for rows in locus_rows for row in rows)
    path.write_text("\n".join(lines) + "\n")
    return path


def build_exact_log_likelihood(infile):
    """Return the log likelihood of `infile` as a function of theta[A], theta[B], M[B->A] and M[A->B]."""
    loci = read_loci([infile], None).loci
    initial_states = [locus.populations.sum() for locus in loci]  # a state is the number of lineages in B
    difference_counts = np.array([[np.not_equal(*locus.alignment.masks).sum()] for locus in loci])
    site_count = loci[0].alignment.site_count
    difference_probabilities = -0.75 * np.expm1(-8 * TIMES / 3)
    likelihoods_by_time = np.exp(
        difference_counts * np.log(difference_probabilities / 3)
        + (site_count - difference_counts) * np.log1p(-difference_probabilities)
    )
    log_constant = len(loci) * site_count * np.log(0.25)

    def compute_log_likelihood(theta_a, theta_b, rate_into_a, rate_into_b):
        coalescence_rates = np.array([2 / theta_a, 0, 2 / theta_b])
        transition_rates = np.array(
            [[0, 2 * rate_into_a, 0], [rate_into_b, 0, rate_into_a], [0, 2 * rate_into_b, 0]]
        )
        generator = transition_rates - np.diag(transition_rates.sum(axis=1) + coalescence_rates)
        eigenvalues, eigenvectors = np.linalg.eig(generator)
        coefficients = eigenvectors * np.linalg.solve(eigenvectors, coalescence_rates)
        time_densities = coefficients @ np.exp(np.outer(eigenvalues, TIMES))
        integrands = time_densities[initial_states] * likelihoods_by_time * TIMES
        return log_constant + np.log(np.trapezoid(integrands, np.log(TIMES))).sum()

    return compute_log_likelihood


PAIR_PRIORS = {"model": "JC", "theta_prior": "uniform(0,0.04)", "migration_prior": "uniform(0,400)"}
UPPER_BOUNDS = {"theta[A]": 0.04, "theta[B]": 0.04, "M[B->A]": 400, "M[A->B]": 400}


class ExactPosterior(NamedTuple):
    log_evidence: float
    max_log_likelihood: float
    moments: dict[str, dict[str, float]]  # "mean" and "sd", by parameter name


def compute_exact_posterior(infile, migration, node_count=20):
    """Integrate under PAIR_PRIORS by Gauss-Legendre quadrature. `migration` is "full" or "B->A"."""
    names = list(UPPER_BOUNDS)[: {"full": 4, "B->A": 3}[migration]]
    upper_bounds = np.array([UPPER_BOUNDS[name] for name in names])
    compute_full_log_likelihood = build_exact_log_likelihood(infile)

    def compute_log_likelihood(fractions):
        return compute_full_log_likelihood(*fractions * upper_bounds, *[0] * (4 - len(names)))

    roots, root_weights = np.polynomial.legendre.leggauss(node_count)
    grid = np.array(list(product(range(node_count), repeat=len(names))))
    fractions = (roots[grid] + 1) / 2
    log_likelihoods = np.array([compute_log_likelihood(point) for point in fractions])
    log_weights = log_likelihoods + np.log(root_weights[grid] / 2).sum(axis=1)
    weights, values = special.softmax(log_weights), fractions * upper_bounds
    means = weights @ values
    deviations = np.sqrt(weights @ (values - means) ** 2)
    optimum = optimize.minimize(
        lambda point: -compute_log_likelihood(point),
        fractions[log_likelihoods.argmax()],
        bounds=[(1e-3, 1)] * len(names),
    )
    moments = {
        name: {"mean": mean, "sd": deviation}
        for name, mean, deviation in zip(names, means, deviations, strict=True)
    }
    return ExactPosterior(special.logsumexp(log_weights), -optimum.fun, moments)
