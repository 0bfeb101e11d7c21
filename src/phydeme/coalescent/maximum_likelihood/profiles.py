"""An iterative search for the maximum of the likelihood surface and the endpoints of its profile intervals.

Each of these points is a target, which moves by at most a factor of 2 per round: to the maximum, or as far in
its direction as the log likelihood stays within PROFILE_DROP of the maximum. If the importance weights at a
target are degenerate or its error is large, the next round samples more genealogies there.
"""

import math
from collections.abc import Generator, Iterator, Mapping
from dataclasses import dataclass, field
from functools import lru_cache

import numpy as np
from scipy import optimize

from phydeme.coalescent.chain.driven_chain import (
    MAX_LOG_STEP,
    DrivenChain,
    GenealogyDensity,
    compute_max_autocorrelation,
)
from phydeme.coalescent.maximum_likelihood.surface import LocusSurface, Surface, combine_precisions
from phydeme.coalescent.model.model_spec import CoalescentModelSpec
from phydeme.config.options import MoveSetting
from phydeme.data.stored_keys import declare_keys, pack_fields, unpack_fields
from phydeme.jit.array_types import Floats
from phydeme.mcmc.checkpoints.file_format import CheckpointData
from phydeme.mcmc.diagnostics import is_stationary
from phydeme.mcmc.random import derive_child_seed
from phydeme.mcmc.sampler import BLOCK_COST

PROFILE_DROP = 1.9207  # half the 95% quantile of chi-square with one degree of freedom
TARGET_ERROR = 0.3  # of the log likelihood at an endpoint, which shifts it by about 0.15 standard errors
MAX_REPORTED_ERROR = 0.5  # of an endpoint that is reported when the sampling budget is exhausted
MIN_EFFECTIVE_SIZE = 50  # of the importance weights at a target, for every locus
OPTIMIZER_TOLERANCE = 0.02  # in the log likelihood
SAMPLE_COST = 5  # nominal microseconds that the surface spends on a sample: the minimum cost of drawing one
BURN_IN_SAMPLE_COUNT = 64
MAX_SPACING = 4096
MAX_ROUND_COUNT = 40
MAX_DRIVING_VALUES_PER_TARGET = 8  # on average
MAX_STATISTIC_COUNT = 2**26  # held in memory, of 8 bytes each


@dataclass
class SearchProgress:
    targets: Floats  # [target, parameter] in logs: the maximum, and then an endpoint for each direction
    is_resolved: np.ndarray
    standard_errors: Floats
    driving_values: Floats  # in sampling order, including those not yet sampled
    log_normalizers: Floats  # [locus, driving value] from the last fit
    spacing: int  # steps between samples
    is_burn_in_complete: bool = False
    round_count: int = 0
    is_finished: bool = False
    sample_sets: list[Floats] = field(default_factory=list)  # [sample, locus, statistic] by driving value


declare_keys(
    SearchProgress,
    targets="targets",
    is_resolved="resolved",
    standard_errors="errors",
    driving_values="driving",
    log_normalizers="levels",
    spacing="spacing",
    is_burn_in_complete="settled",
    round_count="rounds",
    is_finished="finished",
    sample_sets="visits",
)


class ProfileSearch:
    """All points are logarithms of values. `bounds` is [2, parameter], and `posterior` [draw, parameter]."""

    def __init__(
        self,
        spec: CoalescentModelSpec,
        moves: Mapping[str, MoveSetting],
        posterior: Floats,
        bounds: Floats,
        directions: Floats,
        seed: np.random.SeedSequence,
    ):
        self.density = GenealogyDensity(spec.migration_model)
        self.bounds, self.directions, self.seed = bounds, directions, seed
        self.scale = np.clip(posterior.std(axis=0), 1e-3, 1)
        tail_indices = np.argsort(-posterior @ directions.T, axis=0)[: math.ceil(len(posterior) / 20)]
        tail_means = posterior[tail_indices].mean(axis=0)
        targets = np.clip(np.vstack([np.median(posterior, axis=0), tail_means]), *bounds)
        self.driven_chain = DrivenChain(spec, moves, targets[0], derive_child_seed(seed, 0))
        locus_count, target_count = len(spec.loci), len(targets)
        self.progress = SearchProgress(
            targets=targets,
            is_resolved=np.zeros(target_count, bool),
            standard_errors=np.full(target_count, np.inf),
            driving_values=targets,
            log_normalizers=np.zeros((locus_count, 0)),
            spacing=math.ceil(SAMPLE_COST * (10 + locus_count) / self.driven_chain.step_cost),
        )
        if locus_count < 8:
            self.sample_set_size = 1024
        elif locus_count < 32:
            self.sample_set_size = 512
        else:
            self.sample_set_size = 256
        capacity = MAX_STATISTIC_COUNT // (self.sample_set_size * locus_count * 2 * len(self.density.slopes))
        # The fit stores a weight for each sample at each driving value.
        capacity = min(capacity, math.isqrt(MAX_STATISTIC_COUNT // self.sample_set_size))
        self.max_driving_value_count = min(
            MAX_DRIVING_VALUES_PER_TARGET * target_count, max(capacity, 2 * target_count)
        )
        self.samples: list[Floats] = []  # at the current driving value
        self.log_likelihoods: list[float] = []  # of `samples`
        self.surface = Surface(self.density, [])
        self._search_steps = self._run_search()

    def advance(self, worker_count: int) -> None:
        self.worker_count = worker_count
        next(self._search_steps, None)

    def _run_search(self) -> Iterator[None]:
        """Yield often. Only sampling and the end of a round change the checkpoint; a resume refits."""
        progress = self.progress
        while not progress.is_finished:
            if not progress.is_burn_in_complete:
                self._advance_burn_in()
            elif len(progress.sample_sets) < len(progress.driving_values):
                self._sample_driving_value()
            else:
                yield from self._run_round()
            yield

    def _draw_sample_block(self, required_count: int) -> bool:
        """Add a block of samples, and return whether there are now `required_count` of them."""
        block_size = math.ceil(BLOCK_COST / (self.progress.spacing * self.driven_chain.step_cost + 100))
        for _ in range(min(block_size, required_count - len(self.samples))):
            self.samples.append(self.driven_chain.sample_statistics(self.progress.spacing, self.worker_count))
            self.log_likelihoods.append(self.driven_chain.chain.log_likelihood)
        return len(self.samples) == required_count

    def _advance_burn_in(self) -> None:
        """Double the spacing until the samples are stationary, with a low lag-1 autocorrelation."""
        if not self._draw_sample_block(BURN_IN_SAMPLE_COUNT):
            return
        progress = self.progress
        is_mixed = compute_max_autocorrelation(np.array(self.samples)) < 0.2 and is_stationary(
            np.array(self.log_likelihoods)
        )
        progress.is_burn_in_complete = is_mixed or progress.spacing >= MAX_SPACING
        if not progress.is_burn_in_complete:
            progress.spacing *= 2
        self.driven_chain.set_adaptation(not progress.is_burn_in_complete)
        self.samples, self.log_likelihoods = [], []

    def _sample_driving_value(self) -> None:
        self.driven_chain.set_driving_values(self.progress.driving_values[len(self.progress.sample_sets)])
        if self._draw_sample_block(BURN_IN_SAMPLE_COUNT // 2 + self.sample_set_size):
            self.progress.sample_sets.append(np.array(self.samples[-self.sample_set_size :]))
            self.samples, self.log_likelihoods = [], []

    def _fit_surface(self) -> Iterator[None]:
        coefficients = self.density.compute_coefficients(self.progress.driving_values)
        loci = []
        for locus_index, log_normalizers in enumerate(self.progress.log_normalizers):
            statistics = np.concatenate([samples[:, locus_index] for samples in self.progress.sample_sets])
            loci.append(LocusSurface(np.asfortranarray(statistics), coefficients, log_normalizers))
            yield
        self.surface = Surface(self.density, loci)

    def _run_round(self) -> Iterator[None]:
        progress = self.progress
        if not self.surface.loci:
            yield from self._fit_surface()
        targets, has_converged = yield from self._move_targets()
        precisions = []
        for locus in self.surface.loci:
            precisions.append(locus.estimate_precision(self.density.compute_coefficients(targets)))
            yield
        variances, effective_sizes = combine_precisions(precisions)
        has_valid_weights = effective_sizes >= MIN_EFFECTIVE_SIZE
        is_precise = variances <= TARGET_ERROR**2
        progress.targets = targets
        progress.standard_errors = np.sqrt(variances)
        is_reportable = progress.standard_errors <= MAX_REPORTED_ERROR
        progress.is_resolved = has_converged & has_valid_weights & is_reportable
        progress.round_count += 1
        # With valid weights, the error can arise anywhere between the maximum and the target. The cost of a
        # fit grows with the number of driving values, so they are added in batches.
        repeat_count = max(2, len(progress.driving_values) // len(targets))
        imprecise_targets = np.tile(
            targets[has_valid_weights & has_converged & ~is_precise], (repeat_count, 1)
        )
        rng = np.random.default_rng(derive_child_seed(self.seed, 1, progress.round_count))
        fractions = rng.uniform(size=(len(imprecise_targets), 1))
        intermediate_points = imprecise_targets + fractions * (targets[0] - imprecise_targets)
        new_driving_values = np.vstack([targets[~has_valid_weights], intermediate_points])
        new_driving_values = new_driving_values[: self.max_driving_value_count - len(progress.driving_values)]
        has_remaining_work = len(new_driving_values) > 0 or (has_valid_weights & ~has_converged).any()
        progress.is_finished = progress.round_count == MAX_ROUND_COUNT or not has_remaining_work
        if progress.is_finished:
            progress.sample_sets = []
        elif len(new_driving_values):
            progress.driving_values = np.vstack([progress.driving_values, new_driving_values])
            progress.log_normalizers = np.array([locus.log_normalizers for locus in self.surface.loci])
            self.surface = Surface(self.density, [])

    def _move_targets(self) -> Generator[None, None, tuple[Floats, np.ndarray]]:
        """Return the new targets, and whether each has converged."""
        best_target = max(self.progress.targets, key=lambda target: self.surface(target)[0])
        maximum, has_converged = self._optimize_target(best_target, None, self.surface(best_target)[0])
        targets, convergence_flags = [maximum], [has_converged]
        threshold = self.surface(maximum)[0] - PROFILE_DROP
        for start, direction in zip(self.progress.targets[1:], self.directions, strict=True):
            yield
            endpoint, has_converged = self._optimize_target(start, direction, threshold)
            margin = self.surface(endpoint)[0] - threshold
            is_feasible = margin > -OPTIMIZER_TOLERANCE
            if not is_feasible:  # the entire trust region is below `threshold`
                fraction = min(0.5, MAX_LOG_STEP / (abs(maximum - start).max() + 1e-12))
                endpoint = start + (maximum - start) * fraction
            targets.append(endpoint)
            convergence_flags.append(
                has_converged and is_feasible and margin < PROFILE_DROP + OPTIMIZER_TOLERANCE
            )
        return np.array(targets), np.array(convergence_flags)

    def _optimize_target(
        self, start: Floats, direction: Floats | None, threshold: float
    ) -> tuple[Floats, bool]:
        """Return the optimum in the trust region around `start`, and whether it is in the interior."""
        trust_region = np.clip(start + np.array([[-MAX_LOG_STEP], [MAX_LOG_STEP]]), *self.bounds)

        @lru_cache(1)
        def compute_margin(scaled_step: tuple[float, ...]) -> tuple[float, Floats]:
            log_likelihood, gradient = self.surface(start + self.scale * scaled_step)
            return log_likelihood - threshold, gradient * self.scale

        def compute_loss(scaled_step: Floats) -> tuple[float, Floats]:
            if direction is None:
                margin, gradient = compute_margin(tuple(scaled_step))
                return -margin, -gradient
            gradient = -direction * self.scale / np.linalg.norm(direction * self.scale)
            return float(gradient @ scaled_step), gradient

        threshold_constraint = {
            "type": "ineq",
            "fun": lambda scaled_step: compute_margin(tuple(scaled_step))[0],
            "jac": lambda scaled_step: compute_margin(tuple(scaled_step))[1],
        }
        result = optimize.minimize(
            compute_loss,
            np.zeros(len(start)),
            jac=True,
            method="SLSQP",
            bounds=((trust_region - start) / self.scale).T,
            constraints=() if direction is None else threshold_constraint,
            options={"ftol": 1e-8 if direction is None else 1e-3, "maxiter": 100},
        )
        point = np.clip(start + self.scale * result.x, *trust_region)
        return point, bool(result.success and abs(point - start).max() < 0.99 * MAX_LOG_STEP)

    def save(self) -> CheckpointData:
        return {
            "at": pack_fields(self.progress),
            "chain": self.driven_chain.save(),
            "samples": np.array(self.samples),
            "scores": self.log_likelihoods,
        }

    def load(self, checkpoint: CheckpointData) -> None:
        self.progress = unpack_fields(SearchProgress, checkpoint["at"])
        self.samples = list(checkpoint["samples"])
        self.log_likelihoods = checkpoint["scores"]
        self.driven_chain.load(checkpoint["chain"])
