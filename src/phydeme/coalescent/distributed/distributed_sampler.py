"""The joint posterior from loci that are sampled as independent jobs, in rounds.

In warm-up, each round adapts an importance proposal of driving values to the posterior. Then the proposal is
constant, and rounds refine each locus' likelihood at its points until the stop rule is met. If adaptation
fails, the analysis restarts with the exact joint chain. Decisions depend only on counted work; measured times
only order the job queue.
"""

import math
from collections.abc import Callable
from dataclasses import dataclass, field, replace

import numpy as np

from phydeme.coalescent.distributed.combination import CombinedPosterior
from phydeme.coalescent.distributed.driving_values import (
    ImportanceProposal,
    apply_newton_step,
    create_initial_proposal,
    match_moments,
)
from phydeme.coalescent.distributed.replicate import (
    DRAWS_PER_JOB,
    Float32Array,
    JobResult,
    Replicate,
    sample_replicate,
)
from phydeme.coalescent.model.costs import estimate_locus_costs, estimate_migration_cost_factor
from phydeme.coalescent.posterior import CoalescentPosterior
from phydeme.coalescent.summary.event_times import EVENT_SAMPLE_SIZE, SAMPLED_EVENT
from phydeme.config.priors import compute_log_densities
from phydeme.data.stored_keys import declare_keys, pack_fields, unpack_fields
from phydeme.mcmc.checkpoints.file_format import CheckpointData
from phydeme.mcmc.diagnostics import compute_required_length_ratio, create_ess_criterion
from phydeme.mcmc.distributed.cluster import Cluster, JobQueue
from phydeme.mcmc.draws import concatenate_draws, select_draws, stack_draws
from phydeme.mcmc.model import Arrays, ConvergenceCriterion, SamplingTask
from phydeme.mcmc.moves import restore_moves
from phydeme.mcmc.random import derive_child_seed
from phydeme.text_formatting import escape_spreadsheet_formula

BASE_SAMPLE_SPACING = 8  # steps between samples, increased until they cost a third of SAMPLE_COST
SAMPLE_COST = 100  # nominal microseconds for recording one sample
MAX_JOB_COST = 4e6  # nominal microseconds
MIN_JOB_COUNT = 64  # minimum number of replicates over all loci, from which the errors are estimated
MAX_SPLIT_FACTOR = 8  # for the replicates of a costly locus
INITIAL_SAMPLE_COUNT = 32  # per job
INITIAL_POINT_COUNT = 4096  # points of the first proposal
POINTS_PER_ESS = 5
DRAWS_PER_ESS = 8
MAX_LOG_LIKELIHOOD_VARIANCE = 0.25  # of the estimate, averaged over the posterior
# Beyond any of these three limits, the analysis falls back to the joint chain.
MAX_PROPOSAL_COUNT = 40
MAX_PROBABILITY_COUNT = 2**27  # points times jobs
MAX_NORMAL_SCORE = 6  # further into a prior's upper tail, its quantiles lose precision


def list_replicates(model: CoalescentPosterior, seed: np.random.SeedSequence) -> list[list[Replicate]]:
    """List each locus' replicates. A locus of k times the mean cost gets k times as many, each shorter."""
    spec = model.spec
    costs = estimate_locus_costs(spec)
    min_replicate_count = max(model.analysis.runs, 2, math.ceil(MIN_JOB_COUNT / len(costs)))
    replicates_by_locus = []
    for locus_index, (locus, cost) in enumerate(zip(spec.loci, costs, strict=True)):
        split_factor = min(max(round(cost / np.mean(costs)), 1), MAX_SPLIT_FACTOR)
        spacing = math.ceil(max(BASE_SAMPLE_SPACING, SAMPLE_COST / 3 / cost) / split_factor)
        locus_spec = replace(spec, loci=(locus,))
        replicates = [
            Replicate(
                locus_spec, model.analysis.moves, derive_child_seed(seed, 0, locus_index, index), spacing
            )
            for index in range(min_replicate_count * split_factor)
        ]
        replicates_by_locus.append(replicates)
    return replicates_by_locus


def _estimate_sample_cost(replicate: Replicate) -> float:
    step_cost = estimate_locus_costs(replicate.spec)[0] * estimate_migration_cost_factor(replicate.spec)
    return replicate.spacing * step_cost + SAMPLE_COST


@dataclass
class ReplicateState:
    """The accumulated results of one replicate."""

    checkpoint: CheckpointData | None = None  # of its chain
    probability_sums: Float32Array | None = None  # for the current proposal
    draws: Arrays = field(default_factory=dict)  # likewise
    round_number: int = 0  # of its last completed job
    seconds_per_sample: float = 0.0  # in that job


declare_keys(
    ReplicateState,
    checkpoint="chain",
    probability_sums="chances",
    draws="draws",
    round_number="round",
    seconds_per_sample="pace",
)


@dataclass
class RoundProgress:
    round_number: int = 1
    proposal_count: int = 1
    job_sample_count: int = INITIAL_SAMPLE_COUNT  # per job in this round
    retained_sample_count: int = 0  # per replicate, in earlier rounds with the current proposal
    discarded_sample_count: int = 0  # per replicate, with earlier proposals
    is_warming_up: bool = True
    efficiency: float = 0.0  # the effective fraction of the previous proposal's points


declare_keys(
    RoundProgress,
    round_number="round",
    proposal_count="clouds",
    job_sample_count="samples",
    retained_sample_count="earlier",
    discarded_sample_count="discarded",
    is_warming_up="warming",
    efficiency="efficiency",
)


class DistributedSampler(SamplingTask):
    """Submits a job per replicate and round to `cluster`, and combines the results after each round."""

    def __init__(
        self,
        model: CoalescentPosterior,
        seed: np.random.SeedSequence,
        cluster: Cluster,
        create_chain_sampler: Callable[[], SamplingTask],
    ):
        self.model = model
        self.seed = seed
        self.create_chain_sampler = create_chain_sampler
        self.progress = RoundProgress()
        self.queue = JobQueue(cluster)
        self.is_finished = False
        self.fallback_sampler: SamplingTask | None = None  # set once adaptation has failed
        self.replicates: list[Replicate] = []
        self.locus_slices: list[slice] = []  # into `replicates`
        self.job_names: list[str] = []
        for replicates in list_replicates(model, seed):
            self.locus_slices.append(slice(len(self.replicates), len(self.replicates) + len(replicates)))
            self.replicates += replicates
            locus_name = escape_spreadsheet_formula(" ".join(replicates[0].spec.loci[0].name.split()))
            self.job_names += [f"{locus_name}/{index + 1}" for index in range(len(replicates))]
        self.sample_costs = [_estimate_sample_cost(replicate) for replicate in self.replicates]
        self.states = [ReplicateState() for _ in self.replicates]
        self.proposal = create_initial_proposal(model.spec, INITIAL_POINT_COUNT, self._derive_proposal_seed())
        self.diagnostics: CheckpointData = {"checks": [], "parameters": {}}  # of the last completed round
        self.draws: Arrays = {}  # likewise
        if not cluster.is_remote:  # compile the kernels before timing starts
            sample_replicate(self.replicates[0], None, self.proposal, 0, 1, False)

    def _derive_proposal_seed(self) -> int:
        return int(derive_child_seed(self.seed, 1, self.progress.proposal_count).generate_state(1)[0])

    def advance(self, worker_count: int) -> None:
        if self.fallback_sampler:
            self.fallback_sampler.advance(worker_count)
            self.is_finished = self.fallback_sampler.is_finished
            return
        with self.queue.time_coordinator():
            if not self.queue.pending_jobs:
                self._submit_jobs()
            for index, result, timing in self.queue.collect_results():
                self._merge_result(self.states[index], result)
                self.states[index].seconds_per_sample = timing.cpu_seconds / self.progress.job_sample_count
            if not self.queue.pending_jobs:
                self._finish_round()

    def _submit_jobs(self) -> None:
        """Submit the outstanding jobs of this round, the slowest first."""
        progress, states = self.progress, self.states
        discard_count = 0
        if not progress.retained_sample_count:
            discard_count = min(progress.job_sample_count // 4, INITIAL_SAMPLE_COUNT)
        round_arguments = self.proposal, discard_count, progress.job_sample_count, progress.is_warming_up
        job_order = sorted(
            range(len(states)),
            key=lambda index: (-states[index].seconds_per_sample, -self.sample_costs[index]),
        )
        for index in job_order:
            if states[index].round_number < progress.round_number:
                arguments = self.replicates[index], states[index].checkpoint, *round_arguments
                self.queue.submit_job(index, self.job_names[index], sample_replicate, *arguments)

    def _merge_result(self, state: ReplicateState, result: JobResult) -> None:
        state.checkpoint = result.checkpoint
        state.round_number = self.progress.round_number
        if state.probability_sums is None:
            state.probability_sums = result.probability_sums
            state.draws = result.draws
        else:
            state.probability_sums = state.probability_sums + result.probability_sums
            state.draws = concatenate_draws(
                [select_draws(state.draws, np.s_[-3 * DRAWS_PER_JOB :]), result.draws]
            )

    def _finish_round(self) -> None:
        """Combine the loci, evaluate the stop rule, and plan the next round."""
        progress = self.progress
        likelihoods = [
            np.array([state.probability_sums for state in self.states[locus_slice]])
            for locus_slice in self.locus_slices
        ]
        posterior = CombinedPosterior(self.proposal.draw_points(self.model.spec.migration_model), likelihoods)
        point_error = self._update_estimates(posterior)
        length_ratio = compute_required_length_ratio(self._get_criteria())
        self.is_finished = not progress.is_warming_up and length_ratio <= 1
        if self.is_finished:
            return
        progress.round_number += 1
        progress.retained_sample_count += progress.job_sample_count
        max_sample_cost = max(self.sample_costs) + self.proposal.point_count / 100
        max_sample_count = max(INITIAL_SAMPLE_COUNT, int(MAX_JOB_COST / max_sample_cost))
        is_limited_by_points = (
            point_error > 0.6 / self.model.analysis.ess
            and posterior.log_likelihood_variance <= MAX_LOG_LIKELIHOOD_VARIANCE
        )
        if progress.is_warming_up or is_limited_by_points:
            self._adapt_proposal(posterior, point_error, max_sample_count)
        else:
            growth = min(max(length_ratio - 1, 0.15), 2)
            sample_count = math.ceil(progress.retained_sample_count * growth)
            progress.job_sample_count = min(sample_count, max_sample_count)

    def _adapt_proposal(
        self, posterior: CombinedPosterior, point_error: float, max_sample_count: int
    ) -> None:
        """Replace the proposal and discard its samples. Start the fallback sampler if a limit is exceeded."""
        progress, proposal = self.progress, self.proposal
        point_count = proposal.point_count
        efficiency = posterior.effective_point_count / point_count
        has_coverage = posterior.effective_point_count >= 20 * (len(proposal.location) + 1)
        is_damped = False
        if has_coverage:
            proposal = match_moments(proposal, posterior.points, posterior.weights)
        else:
            proposal, is_damped = apply_newton_step(
                self.model.spec.migration_model, proposal, posterior.points, posterior.log_posterior
            )
        is_precise = (
            posterior.log_likelihood_variance <= 2 * MAX_LOG_LIKELIHOOD_VARIANCE
            or progress.job_sample_count == max_sample_count
        )
        is_improving = 1.25 * progress.efficiency < efficiency < 0.25
        is_adapted = has_coverage and is_precise and not is_improving
        if is_adapted or not progress.is_warming_up:
            required_count = math.ceil(point_count * point_error * POINTS_PER_ESS * self.model.analysis.ess)
            point_count = max(required_count, INITIAL_POINT_COUNT)
            progress.is_warming_up = False
        elif is_precise and not has_coverage and not is_damped:
            point_count = min(2 * point_count, 8 * INITIAL_POINT_COUNT)
        if not is_damped or progress.proposal_count % 4 == 0:
            progress.job_sample_count = min(2 * progress.job_sample_count, max_sample_count)
        progress.proposal_count += 1
        progress.efficiency = efficiency
        progress.discarded_sample_count += progress.retained_sample_count
        progress.retained_sample_count = 0
        self.proposal = proposal._replace(point_count=point_count, seed=self._derive_proposal_seed())
        for state in self.states:
            state.probability_sums = None
            state.draws = {}
        if (
            progress.proposal_count > MAX_PROPOSAL_COUNT
            or point_count * len(self.states) > MAX_PROBABILITY_COUNT
            or not proposal.location.max() < MAX_NORMAL_SCORE  # also true for NaN
        ):
            self.fallback_sampler = self.create_chain_sampler()

    def _update_estimates(self, posterior: CombinedPosterior) -> float:
        """Set `draws` and `diagnostics`. Return the maximum error fraction due to the finite point count."""
        model, analysis = self.model, self.model.analysis
        values = model.compute_parameter_values({"values": np.exp(posterior.points.log_values)})
        row_count = math.ceil(DRAWS_PER_ESS * analysis.ess / analysis.runs)
        resampling_error = 1 / (row_count * analysis.runs)
        locus_errors, point_errors = posterior.compute_error_fractions(
            posterior.compute_normal_scores(values)
        )
        effective_sizes = 1 / (locus_errors + point_errors + resampling_error)
        mean_errors = np.sum(posterior.compute_error_fractions(values), axis=0) + resampling_error
        criteria = [
            create_ess_criterion(
                dict(zip(model.parameter_names, effective_sizes.tolist(), strict=True)), analysis.ess
            ),
            ConvergenceCriterion(
                "surface_roughness",
                posterior.log_likelihood_variance,
                MAX_LOG_LIKELIHOOD_VARIANCE,
                posterior.log_likelihood_variance / MAX_LOG_LIKELIHOOD_VARIANCE,
                "The loci's replicates do not yet agree on the likelihood, so the weights are poor.",
            ),
        ]
        rhats = np.sqrt(1 + 2 * locus_errors)  # expected between two halves of the replicates
        statistics = np.transpose([effective_sizes, rhats, np.sqrt(mean_errors)]).tolist()
        parameters = {
            name: dict(zip(("ess", "rhat", "mcse"), row, strict=True))
            for name, row in zip(model.parameter_names, statistics, strict=True)
        }
        self.draws = self._resample_draws(posterior, row_count)
        self.diagnostics = {"checks": criteria, "parameters": parameters}
        return float(point_errors.max())

    def _resample_draws(self, posterior: CombinedPosterior, row_count: int) -> Arrays:
        """Resample `row_count` posterior draws for each run, as [run, draw]."""
        run_count, locus_count = self.model.analysis.runs, len(self.locus_slices)
        draw_count = run_count * row_count
        rng = np.random.default_rng(derive_child_seed(self.seed, 2, self.progress.round_number))
        point_indices = rng.choice(self.proposal.point_count, draw_count, p=posterior.weights)
        values = np.exp(posterior.points.log_values[point_indices])
        parameters = self.model.spec.migration_model.parameters
        priors = np.concatenate([parameter.prior.create_record() for parameter in parameters])
        draws_by_locus = []
        events = np.zeros((draw_count, 3, EVENT_SAMPLE_SIZE), SAMPLED_EVENT)
        for locus_index, locus_slice in enumerate(self.locus_slices):
            chain_draws = concatenate_draws([state.draws for state in self.states[locus_slice]])
            locus_draws = posterior.resample_locus_draws(locus_index, chain_draws, draw_count, rng)
            # Each draw takes its events from a single locus, in round-robin order.
            events[locus_index::locus_count] = locus_draws.pop("events")[locus_index::locus_count]
            draws_by_locus.append(locus_draws)
        stacked_draws = {
            name: np.stack([locus_draws[name] for locus_draws in draws_by_locus], axis=1)
            for name in draws_by_locus[0]
        }
        draws = {
            **{name: array[:, :, 0] for name, array in stacked_draws.items() if array.ndim > 2},
            "log_likelihood": stacked_draws["log_likelihood"].sum(axis=1),
            "log_prior": compute_log_densities(priors, values).sum(axis=1)
            + stacked_draws["log_prior"].sum(axis=1),
            "values": values,
            "events": events,
        }
        return {name: array.reshape(run_count, row_count, *array.shape[1:]) for name, array in draws.items()}

    def _get_criteria(self) -> list[ConvergenceCriterion]:
        return [ConvergenceCriterion(*fields) for fields in self.diagnostics["checks"]]

    def format_status(self) -> str:
        if self.fallback_sampler:
            return self.fallback_sampler.format_status()
        round_number = self.progress.round_number
        completed_count = sum(state.round_number == round_number for state in self.states)
        job_status = f"round {round_number}, {completed_count} of {len(self.states)} jobs done"
        if self.progress.is_warming_up:
            return f"Warming up: {job_status}"
        criterion = self._get_criteria()[0]
        return f"Sampling: {job_status}; smallest ess {criterion.value:.0f}, aim {criterion.limit:.0f}"

    def get_retained_draws(self) -> Arrays:
        return self.fallback_sampler.get_retained_draws() if self.fallback_sampler else self.draws

    def _has_posterior_draws(self) -> bool:
        """Return whether `draws` is from a round after warm-up."""
        return not self.progress.is_warming_up and (
            self.is_finished or self.progress.retained_sample_count > 0
        )

    def get_traces(self) -> tuple[list[Arrays], int]:
        if self.fallback_sampler:
            return self.fallback_sampler.get_traces()
        run_indices = range(self.model.analysis.runs)
        return [
            select_draws(self.draws, index) if self._has_posterior_draws() else {} for index in run_indices
        ], 0

    def save(self) -> CheckpointData:
        if self.fallback_sampler:
            checkpoint = self.fallback_sampler.save()
            checkpoint.setdefault("findings", {"lines": []})["lines"].append(
                "The rounds could not cover this posterior, so the exact joint chain took over."
            )
            return checkpoint
        progress, model = self.progress, self.model
        moves = model.create_initial_tuning().moves
        replicate_moves = [
            restore_moves(moves, state.checkpoint["moves"]) for state in self.states if state.checkpoint
        ]
        moves["proposal_count"] = sum(records["proposal_count"] for records in replicate_moves)
        moves["accepted_count"] = sum(records["accepted_count"] for records in replicate_moves)
        total_spacing = sum(replicate.spacing for replicate in self.replicates[self.locus_slices[0]])
        chain_rounds_per_sample = total_spacing / model.analysis.runs / model.steps_per_round
        sample_count = progress.retained_sample_count
        if self.is_finished:
            sample_count += progress.job_sample_count
        run_fields = {
            "earlier": {},
            "tunings": [{"moves": moves}],
            "swaps": np.zeros((0, 2)),
            "powers": [1.0],
        }
        return {
            # The summary reads "position" and "runs" in the format of the chain sampler's checkpoint.
            "position": {
                "stage": 0 if self._has_posterior_draws() else 1,
                "rounds": round(sample_count * chain_rounds_per_sample),
                "warm_up_rounds": round(progress.discarded_sample_count * chain_rounds_per_sample),
            },
            "runs": [
                run_fields | {"draws": [select_draws(self.draws, run_index)]}
                for run_index in range(model.analysis.runs)
            ],
            "finished": self.is_finished,
            "independent": self.diagnostics,
            "findings": pack_fields(self.queue.summarize_timings()),
            "ess": model.analysis.ess,
            "at": pack_fields(progress),
            "cloud": pack_fields(self.proposal),
            "slots": pack_fields(self.states),
            "queue": self.queue.save(),
        }

    def load(self, checkpoint: CheckpointData) -> None:
        if "cloud" not in checkpoint:
            self.fallback_sampler = self.create_chain_sampler()
            self.fallback_sampler.load(checkpoint)
            self.is_finished = self.fallback_sampler.is_finished
            return
        self.progress = unpack_fields(RoundProgress, checkpoint["at"])
        self.proposal = unpack_fields(ImportanceProposal, checkpoint["cloud"])
        self.diagnostics = checkpoint["independent"]
        self.states = [unpack_fields(ReplicateState, packed_state) for packed_state in checkpoint["slots"]]
        self.is_finished = checkpoint["finished"]
        self.draws = stack_draws([run["draws"][0] for run in checkpoint["runs"]])
        self.queue.load(checkpoint["queue"])
        if self.is_finished and self.model.analysis.ess > checkpoint["ess"]:
            self._finish_round()
