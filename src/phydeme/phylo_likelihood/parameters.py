"""The free parameters of a model as unconstrained coordinates, which samplers update, and their prior.

The class rates, the frequencies and the relative position of pinvar in its range are each a simplex with a
Dirichlet prior, flat by default, and their coordinates are log ratios to the last component. For two rate
classes that is MrBayes' Beta on kappa / (1 + kappa). The gamma shape's coordinate is its logarithm.

MIXED averages over the 203 partitions of the six rates into classes, as MrBayes' nst=mixed does: given the
classes, their total rates are Dirichlet with the sums of the members' concentrations. It has five coordinates
for every partition. The log rate of a class is the mean of its members' coordinates, and their deviations
from that mean, which do not enter the likelihood, have a normal density. So a change of classes is a
reversible jump whose auxiliary variables are part of the state, and its Jacobian is part of the prior.
"""

import math

import numpy as np

from phydeme.config.priors import PRIOR
from phydeme.config.substitution_model import AMINO_ACID_MATRICES, MODEL_FAMILIES, SubstitutionModel
from phydeme.jit.array_types import Floats, Record, Records
from phydeme.jit.decorators import kernel
from phydeme.mcmc.priors import compute_prior_log_density
from phydeme.phylo_likelihood.process import get_state_capacity, set_eigen_decomposition, set_site_rates

COORDINATE_LIMIT = 20.0  # beyond it a flat prior has a mass of about 1e-9, and the arithmetic loses precision
MAX_ALPHA = 1000.0
RATES, FREQUENCIES, ALPHA, PINVAR = range(4)
ROLES = ("rates", "frequencies", "alpha", "pinvar")


def _build_parameters_dtype(state_count: int) -> np.dtype:
    capacity = get_state_capacity(state_count)
    return np.dtype(
        [
            ("state_count", np.int64),
            ("category_count", np.int64),
            ("rate_classes", np.int64, 6),  # the rate class of each nucleotide pair
            ("is_dna", np.int64),  # if 1, the exchange rates are derived from `class_rates`
            ("is_f84", np.int64),
            ("matrix_number", np.int64),  # 1 + the index of a published matrix, which is decomposed only once
            ("deviation_sd", np.float64),  # the SD of MIXED's deviations; 0 for other models
            ("role_sizes", np.int64, 4),  # per role: the number of coordinates
            ("role_offsets", np.int64, 4),  # per role: the index of the first coordinate
            # Per role: the weight of its prior, which is 0 if a linked model includes it, and otherwise 1.
            ("role_weights", np.float64, 4),
            ("class_rates", np.float64, 6),
            ("exchange_rates", np.float64, capacity * (capacity - 1) // 2),
            ("frequencies", np.float64, capacity),
            ("alpha", np.float64),
            ("pinvar", np.float64),
            ("rate_prior", np.float64, 6),
            ("frequency_prior", np.float64, capacity),
            ("pinvar_prior", np.float64, 2),
            *PRIOR.descr,  # the prior of alpha
        ]
    )


def create_substitution_parameters(model: SubstitutionModel, max_state_count: int | None = None) -> Records:
    """Return a record of the fixed values and priors of `model`, with capacity for `max_state_count` states.

    The default capacity is that of `model`.
    """
    records = np.zeros(1, _build_parameters_dtype(max_state_count or model.state_count))
    parameters = records[0]
    role_sizes = count_role_coordinates(model)
    priors = model.priors
    parameters["state_count"] = model.state_count
    parameters["category_count"] = model.category_count
    parameters["rate_classes"] = MODEL_FAMILIES[model.family].rate_classes
    parameters["is_f84"] = model.family == "F84"
    parameters["is_dna"] = not model.exchangeabilities
    parameters["matrix_number"] = (
        1 + AMINO_ACID_MATRICES.index(model.family) if model.family in AMINO_ACID_MATRICES else 0
    )
    parameters["role_sizes"] = role_sizes
    parameters["role_offsets"] = np.cumsum(role_sizes) - role_sizes
    parameters["role_weights"] = 1
    parameters["class_rates"] = (*(model.rates or ()), *[1.0] * 6)[:6]
    parameters["exchange_rates"][: len(model.exchangeabilities)] = model.exchangeabilities
    parameters["frequencies"][: model.state_count] = model.frequencies or 1 / model.state_count
    parameters["alpha"] = model.alpha or 1.0
    parameters["pinvar"] = model.pinvar or 0.0
    parameters["rate_prior"] = np.resize(priors.rates, 6)
    parameters["pinvar_prior"] = priors.pinvar
    parameters["frequency_prior"] = np.resize(priors.frequencies, len(parameters["frequency_prior"]))
    records[list(PRIOR.names or ())] = priors.alpha.create_record()
    return records


def count_role_coordinates(model: SubstitutionModel) -> list[int]:
    """Return the number of coordinates of each role, in the order of ROLES."""
    rate_count = max(MODEL_FAMILIES[model.family].rate_classes) if model.rates is None else 0
    frequency_count = model.state_count - 1 if model.frequencies is None else 0
    return [rate_count, frequency_count, int(model.alpha is None), int(model.pinvar is None)]


def draw_coordinates(model: SubstitutionModel, rng: np.random.Generator) -> Floats:
    """Draw coordinates from the prior; for MIXED, conditional on six classes."""
    rate_count, frequency_count, alpha_count, pinvar_count = count_role_coordinates(model)

    def draw_log_ratios(ratio_count: int, concentrations: tuple[float, ...]) -> Floats:
        log_gammas = np.log(rng.standard_gamma(np.resize(concentrations, ratio_count + 1)) + 1e-300)
        return log_gammas[:-1] - log_gammas[-1]

    priors = model.priors
    log_alpha = np.log(priors.alpha.compute_quantile(-np.expm1(-rng.exponential(size=alpha_count))))
    rate_coordinates = draw_log_ratios(rate_count, priors.rates)
    frequency_coordinates = draw_log_ratios(frequency_count, priors.frequencies)
    pinvar_coordinates = draw_log_ratios(pinvar_count, (1.0,))
    return np.concatenate([rate_coordinates, frequency_coordinates, log_alpha, pinvar_coordinates])


def _convert_to_proportions(ratios: Floats) -> Floats:
    """Return the simplex whose components have `ratios` to the last one. Empty `ratios` stay empty."""
    weights = np.concatenate([ratios, np.ones_like(ratios[..., :1])], axis=-1)
    return weights / weights.sum(axis=-1, keepdims=True)


def compute_reported_values(model: SubstitutionModel, coordinates: Floats) -> Floats:
    """Return the values of `model.free_parameter_names` for `coordinates[..., coordinate]`."""
    role_boundaries = np.cumsum(count_role_coordinates(model))[:-1]
    rates, frequency_ratios, alpha, pinvar_odds = np.split(np.exp(coordinates), role_boundaries, -1)
    if rates.shape[-1] == 5:
        rates = _convert_to_proportions(rates)[..., MODEL_FAMILIES[model.family].rate_classes]
    min_pinvar, max_pinvar = model.priors.pinvar
    pinvar = min_pinvar + (max_pinvar - min_pinvar) * pinvar_odds / (1 + pinvar_odds)
    return np.concatenate([rates, _convert_to_proportions(frequency_ratios), alpha, pinvar], axis=-1)


@kernel
def _set_simplex(
    proportions: Floats, concentrations: Floats, coordinates: Floats, start_index: int, coordinate_count: int
) -> float:
    """Set `coordinate_count + 1` `proportions`, and return the Dirichlet log density of their coordinates."""
    if coordinate_count == 0:
        return 0.0
    total_weight, total_concentration, log_prior = 0.0, 0.0, 0.0
    for index in range(coordinate_count + 1):
        coordinate = coordinates[start_index + index] if index < coordinate_count else 0.0
        concentration = concentrations[index]
        proportions[index] = math.exp(coordinate)
        total_weight += proportions[index]
        total_concentration += concentration
        log_prior += concentration * coordinate - (math.lgamma(concentration) if concentration != 1 else 0.0)
    for index in range(coordinate_count + 1):
        proportions[index] /= total_weight
    return log_prior + math.lgamma(total_concentration) - total_concentration * math.log(total_weight)


@kernel
def _set_mixed_rates(parameters: Record, coordinates: Floats, start_index: int) -> float:
    """Set the rate of each class, and return the log density of the coordinates given the classes."""
    total_rate, total_concentration, log_prior = 0.0, 0.0, 0.0
    deviation_sd = parameters.deviation_sd
    for class_index in range(6):
        member_count = 0
        coordinate_sum, sum_of_squares, concentration = 0.0, 0.0, 0.0
        for pair_index in range(6):
            if parameters.rate_classes[pair_index] == class_index:
                coordinate = coordinates[start_index + pair_index] if pair_index < 5 else 0.0
                member_count += 1
                coordinate_sum += coordinate
                sum_of_squares += coordinate * coordinate
                concentration += parameters.rate_prior[pair_index]
        if member_count:
            log_rate = coordinate_sum / member_count
            squared_deviation_sum = sum_of_squares - coordinate_sum * coordinate_sum / member_count
            parameters.class_rates[class_index] = math.exp(log_rate)
            total_rate += member_count * parameters.class_rates[class_index]
            total_concentration += concentration
            log_prior += concentration * (log_rate + math.log(member_count)) - math.lgamma(concentration)
            log_prior -= squared_deviation_sum / (2 * deviation_sd**2) + math.log(member_count) / 2
            log_prior -= (member_count - 1) * math.log(deviation_sd * math.sqrt(2 * math.pi))
    return log_prior + math.lgamma(total_concentration) - total_concentration * math.log(total_rate)


@kernel
def set_parameters(process: Record, parameters: Record, coordinates: Floats) -> float:
    """Set `process` from `coordinates`, and return their log prior density, Jacobians included.

    If the result is -inf, `process` is unchanged.
    """
    role_sizes, role_offsets, role_weights = (
        parameters.role_sizes,
        parameters.role_offsets,
        parameters.role_weights,
    )
    for role in range(4):
        for index in range(role_offsets[role], role_offsets[role] + role_sizes[role]):
            if not abs(coordinates[index]) < COORDINATE_LIMIT:
                return -math.inf
    rates, frequencies = parameters.class_rates, parameters.frequencies
    exchange_rates = parameters.exchange_rates
    if parameters.deviation_sd:
        log_prior = role_weights[RATES] * _set_mixed_rates(parameters, coordinates, role_offsets[RATES])
    else:
        log_prior = role_weights[RATES] * _set_simplex(
            rates, parameters.rate_prior, coordinates, role_offsets[RATES], role_sizes[RATES]
        )
    log_prior += role_weights[FREQUENCIES] * _set_simplex(
        frequencies,
        parameters.frequency_prior,
        coordinates,
        role_offsets[FREQUENCIES],
        role_sizes[FREQUENCIES],
    )
    if role_sizes[PINVAR]:
        log_odds = coordinates[role_offsets[PINVAR]]
        odds = math.exp(log_odds)
        min_pinvar, max_pinvar = parameters.pinvar_prior[0], parameters.pinvar_prior[1]
        parameters.pinvar = min_pinvar + (max_pinvar - min_pinvar) * odds / (1 + odds)
        log_prior += role_weights[PINVAR] * (log_odds - 2 * math.log1p(odds))
    if role_sizes[ALPHA]:
        log_alpha = coordinates[role_offsets[ALPHA]]
        parameters.alpha = math.exp(log_alpha)
        alpha_log_density = compute_prior_log_density(parameters, parameters.alpha)
        if parameters.alpha > MAX_ALPHA or alpha_log_density == -math.inf:
            return -math.inf
        log_prior += role_weights[ALPHA] * (log_alpha + alpha_log_density)
    if parameters.is_dna:
        for pair_index in range(6):
            exchange_rates[pair_index] = rates[parameters.rate_classes[pair_index]]
    if parameters.is_f84:
        exchange_rates[1] = rates[1] + rates[0] / (frequencies[0] + frequencies[2])
        exchange_rates[4] = rates[1] + rates[0] / (frequencies[1] + frequencies[3])
    is_decomposition_cached = (
        parameters.matrix_number != 0 and process.decomposed_matrix == parameters.matrix_number
    )
    if role_sizes[FREQUENCIES] or not is_decomposition_cached:
        set_eigen_decomposition(process, exchange_rates, frequencies[: parameters.state_count])
        process.decomposed_matrix = parameters.matrix_number
    set_site_rates(process, parameters.category_count, parameters.alpha, parameters.pinvar)
    return log_prior


@kernel
def compute_coordinate_log_jacobian(parameters: Record, coordinates: Floats) -> float:
    """Return the log density of `coordinates` minus the log density of the parameter values."""
    log_determinant = 0.0
    for role in range(4):
        coordinate_count = parameters.role_sizes[role]
        role_term, total_weight = 0.0, 1.0
        for index in range(parameters.role_offsets[role], parameters.role_offsets[role] + coordinate_count):
            role_term += coordinates[index]
            total_weight += math.exp(coordinates[index])
        if role == PINVAR and coordinate_count:
            role_term += math.log(parameters.pinvar_prior[1] - parameters.pinvar_prior[0])
        if role != ALPHA:
            role_term -= (coordinate_count + 1) * math.log(total_weight)
        log_determinant += parameters.role_weights[role] * role_term
    return log_determinant
