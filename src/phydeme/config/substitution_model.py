"""Substitution models and their text form: `HKY{10}+F{.35,.32,.08,.25}+I+G4{.4}`, `LG+G4`, `MK+ASC`."""

import math
import re
import tomllib
from dataclasses import dataclass, replace
from functools import cache
from importlib import resources
from typing import NamedTuple

import numpy as np

from phydeme.config.priors import Prior
from phydeme.data.alignment import DataType, Masks
from phydeme.errors import InputError

NUCLEOTIDE_PAIRS = ("AC", "AG", "AT", "CG", "CT", "GT")
MAX_CATEGORY_COUNT = 32


class ModelFamily(NamedTuple):
    rate_classes: tuple[int, ...]  # the rate class of each nucleotide pair; the last class has the rate 1
    has_equal_frequencies: bool
    rate_names: tuple[str, ...]
    kind: DataType = DataType.DNA


_ONE_RATE_CLASS = (0,) * 6
_TWO_RATE_CLASSES = (1, 0, 1, 1, 0, 1)
_THREE_RATE_CLASSES = (2, 0, 2, 2, 1, 2)
_SIX_RATE_CLASSES = (0, 5, 2, 3, 4, 1)  # ratios to a transition have far less variance than ratios to GT
_GTR_RATE_NAMES = tuple(f"rate[{pair}]" for pair in NUCLEOTIDE_PAIRS)
DNA_FAMILIES = {
    "JC": ModelFamily(_ONE_RATE_CLASS, True, ()),
    "F81": ModelFamily(_ONE_RATE_CLASS, False, ()),
    "K80": ModelFamily(_TWO_RATE_CLASSES, True, ("kappa",)),
    "HKY": ModelFamily(_TWO_RATE_CLASSES, False, ("kappa",)),
    "F84": ModelFamily(_TWO_RATE_CLASSES, False, ("kappa",)),
    "TN93": ModelFamily(_THREE_RATE_CLASSES, False, ("kappa[AG]", "kappa[CT]")),
    "SYM": ModelFamily(_SIX_RATE_CLASSES, True, _GTR_RATE_NAMES),
    "GTR": ModelFamily(_SIX_RATE_CLASSES, False, _GTR_RATE_NAMES),
}
# The first ten are the submodels of MIXED20, in the order of MrBayes' `aamodel` index.
AMINO_ACID_MATRICES = (
    "POISSON",
    "JTT",
    "DAYHOFF",
    "MTREV",
    "MTMAM",
    "WAG",
    "RTREV",
    "CPREV",
    "VT",
    "BLOSUM62",
    "LG",
)
SUBMODEL_COUNTS = {"MIXED": 203, "MIXED20": 10}  # for each family that averages over submodels
MODEL_FAMILIES = {
    **DNA_FAMILIES,
    "MIXED": ModelFamily(tuple(range(6)), False, _GTR_RATE_NAMES),
    **dict.fromkeys(
        (*AMINO_ACID_MATRICES, "MIXED20", "GTR20"), ModelFamily(_ONE_RATE_CLASS, True, (), DataType.PROTEIN)
    ),
    **dict.fromkeys(("MK", "ORDERED"), ModelFamily(_ONE_RATE_CLASS, True, (), DataType.STANDARD)),
    "JC2": ModelFamily(_ONE_RATE_CLASS, True, (), DataType.BINARY),
    "GTR2": ModelFamily(_ONE_RATE_CLASS, False, (), DataType.BINARY),
}
ASCERTAINMENT_CODINGS = {  # the value of MrBayes' `coding` for each term
    "ASC": "variable",
    "ASC_INF": "informative",
    "ASC_NOABSENCE": "noabsencesites",
    "ASC_NOPRESENCE": "nopresencesites",
}
_FAMILY_ALIASES = {"JC69": "JC", "K2P": "K80", "HKY85": "HKY", "TN": "TN93", "TRN": "TN93"}
_FAMILY_ALIASES |= {"JONES": "JTT", "BLOSUM": "BLOSUM62", "MTREV24": "MTREV"}
_TERM_SPLIT_PATTERN = re.compile(r"(?:^|\+)((?:[^+{]|\{[^}]*+)*+)")  # a plus inside braces is no separator
_TERM_PATTERN = re.compile(r"([A-Z][A-Z0-9_]*)(?:\{([^{}]*)\})?")


@cache
def load_amino_acid_matrix(name: str) -> tuple[tuple[float, ...], tuple[float, ...]]:
    """Return the exchangeabilities and the stationary frequencies of the published model `name`."""
    if name == "POISSON":
        return (1.0,) * 190, (0.05,) * 20
    table = tomllib.loads(resources.files(__package__).joinpath("amino_acids.toml").read_text())[name]
    total = sum(table["frequencies"])
    return tuple(table["exchange"]), tuple(frequency / total for frequency in table["frequencies"])


class ModelPriors(NamedTuple):
    """The priors of a model's parameters. A single Dirichlet concentration applies to all components."""

    rates: tuple[float, ...] = (1.0,)  # Dirichlet concentrations, by rate class
    frequencies: tuple[float, ...] = (1.0,)  # Dirichlet concentrations, by state
    alpha: Prior = Prior("gamma", 1.0, 1.0)
    pinvar: tuple[float, float] = (0.0, 1.0)  # bounds of a uniform distribution


@dataclass(frozen=True)
class SubstitutionModel:
    """A model family and its fixed parameter values. A parameter that is None is estimated."""

    family: str
    rates: tuple[float, ...] | None  # of all rate classes except the last
    frequencies: tuple[float, ...] | None
    has_empirical_frequencies: bool = False  # whether `frequencies` must still be computed from the data
    category_count: int = 1
    alpha: float | None = 1.0
    pinvar: float | None = 0.0
    state_count: int = 4
    exchangeabilities: tuple[float, ...] = ()  # for each pair of states; empty for DNA
    coding: str = "all"
    priors: ModelPriors = ModelPriors()  # noqa: RUF009

    @property
    def kind(self) -> DataType:
        return MODEL_FAMILIES[self.family].kind

    @property
    def free_parameter_names(self) -> tuple[str, ...]:
        """The names of the estimated parameters, in output order."""
        names: list[str] = []
        if self.rates is None:
            names += MODEL_FAMILIES[self.family].rate_names
        if self.frequencies is None and not self.has_empirical_frequencies:
            names += [f"freq[{symbol}]" for symbol in self.kind.symbols]
        if self.alpha is None:
            names.append("alpha")
        if self.pinvar is None:
            names.append("pinvar")
        return tuple(names)

    def resolve_frequencies(self, masks: Masks) -> "SubstitutionModel":
        """Compute `+F` from the unambiguous characters in `masks`. An absent state has the count 0.5."""
        if not self.has_empirical_frequencies:
            return self
        counts = np.array(
            [max(np.count_nonzero(masks == 1 << state), 0.5) for state in range(self.state_count)]
        )
        return replace(
            self, frequencies=tuple((counts / counts.sum()).tolist()), has_empirical_frequencies=False
        )

    def create_mk_model(self, state_count: int, is_ordered: bool) -> "SubstitutionModel":
        """Return Mk with `state_count` states. If `is_ordered`, only adjacent states exchange."""
        rows, columns = np.triu_indices(state_count, 1)
        is_allowed = columns - rows == 1 if is_ordered else np.ones(len(rows), bool)
        return replace(
            self,
            family="ORDERED" if is_ordered else "MK",
            state_count=state_count,
            exchangeabilities=tuple(is_allowed.astype(float).tolist()),
            frequencies=(1 / state_count,) * state_count,
        )


def parse_model(spec: str, kind: DataType | None = DataType.DNA) -> SubstitutionModel:
    """Parse `spec` in IQ-TREE's syntax. Values in braces are fixed, and the others are estimated.

    Unless `kind` is None, the model must be for that kind of data, without +ASC or model averaging.
    """
    try:
        terms = _TERM_SPLIT_PATTERN.findall("".join(spec.upper().split()))
        (family_name, rates), *modifiers = map(_parse_term, terms)
        model = _create_base_model(_FAMILY_ALIASES.get(family_name, family_name), rates)
        if kind is not None and model.kind != kind:
            raise ValueError(
                f"{family_name} is a model for {model.kind.label} data, but a {kind.label} model is required"
            )
        if kind is not None and model.family in SUBMODEL_COUNTS:
            raise ValueError(f"{family_name} averages over models, which only `phydeme tree` supports")
        if len({name[0] for name, _ in modifiers}) < len(modifiers):
            raise ValueError("+F, +I, +G and +ASC may each occur only once")
        for name, values in modifiers:
            model = _apply_modifier(model, name, values)
        if kind is not None and model.coding != "all":
            raise ValueError("+ASC is not supported here, only in `phydeme tree`. For SNPs, set --marker")
        if model.coding != "all" and model.pinvar != 0:
            raise ValueError("+ASC excludes invariant sites, so it cannot be combined with +I")
    except ValueError as error:
        raise InputError(f"model '{spec}': {error}.") from None
    return model


def _parse_term(term: str) -> tuple[str, tuple[float, ...] | None]:
    """Return the name of `term` and the values in its braces, or None if it has no braces."""
    match = _TERM_PATTERN.fullmatch(term)
    if not match:
        raise ValueError(f"cannot read '{term}'; write the model like GTR+I+G4 or HKY{{2.5}}+G4{{0.4}}")
    name, value_text = match.groups()
    if value_text is None:
        return name, None
    try:
        values = tuple(float(token) for token in re.split("[,/]", value_text))
    except ValueError:
        raise ValueError(f"the braces of {name} must contain numbers, separated by commas") from None
    is_zero_allowed = name in ("I", "GTR20")
    for value in values:
        if not math.isfinite(value) or value < 0 or (value == 0 and not is_zero_allowed):
            raise ValueError(f"the values of {name} must be positive")
    return name, values


def _create_base_model(name: str, rates: tuple[float, ...] | None) -> SubstitutionModel:
    if name not in MODEL_FAMILIES:
        raise ValueError(f"{name} is not a model that phydeme has; choose from {', '.join(MODEL_FAMILIES)}")
    family = MODEL_FAMILIES[name]
    if name == "GTR20":
        if rates is None or len(rates) != 190 or not any(rates):
            raise ValueError("GTR20 needs its 190 rates in braces, since phydeme cannot estimate them")
        return SubstitutionModel(name, (), None, state_count=20, exchangeabilities=rates)
    if rates is not None and (family.kind != DataType.DNA or name in SUBMODEL_COUNTS):
        raise ValueError(f"{name} takes no values in braces")
    if family.kind == DataType.PROTEIN:
        exchangeabilities, frequencies = load_amino_acid_matrix(
            "POISSON" if name in SUBMODEL_COUNTS else name
        )
        return SubstitutionModel(name, (), frequencies, state_count=20, exchangeabilities=exchangeabilities)
    if family.kind != DataType.DNA:
        binary_frequencies = (0.5, 0.5) if family.has_equal_frequencies else None
        return SubstitutionModel(name, (), binary_frequencies, state_count=2, exchangeabilities=(1.0,))
    free_rate_count = max(family.rate_classes)
    if rates is not None and family.rate_classes == _SIX_RATE_CLASSES and len(rates) in (5, 6):
        class_rates = [(*rates, 1.0)[family.rate_classes.index(rate_class)] for rate_class in range(6)]
        rates = tuple(rate / class_rates[5] for rate in class_rates[:5])
    if rates is not None and len(rates) != free_rate_count:
        raise ValueError(f"{name} takes {free_rate_count or 'no'} values in braces, not {len(rates)}")
    base_frequencies = (0.25,) * 4 if family.has_equal_frequencies else None
    return SubstitutionModel(name, rates if free_rate_count else (), base_frequencies)


def _apply_modifier(
    model: SubstitutionModel, name: str, values: tuple[float, ...] | None
) -> SubstitutionModel:
    """Return `model` with the term `+name{values}`."""
    if name[0] == "F" and (model.kind == DataType.STANDARD or model.family == "MIXED20"):
        raise ValueError(f"{model.family} defines the state frequencies, so it takes no +{name}")
    if name == "F" and values is not None:
        if len(values) != model.state_count or abs(sum(values) - 1) > 0.02:
            raise ValueError(f"+F takes the frequencies of {model.kind.symbols}, which must sum to 1")
        return replace(model, frequencies=tuple(value / sum(values) for value in values))
    if name in ("F", "FO", "FQ") and values is None:
        frequencies = (1 / model.state_count,) * model.state_count if name == "FQ" else None
        return replace(model, frequencies=frequencies, has_empirical_frequencies=name == "F")
    if name in ASCERTAINMENT_CODINGS and values is None:
        supported_kinds = (DataType.STANDARD, DataType.BINARY) if name == "ASC_INF" else (DataType.BINARY,)
        if name != "ASC" and model.kind not in supported_kinds:
            raise ValueError(f"+{name} is not supported for {model.kind.label} data")
        return replace(model, coding=ASCERTAINMENT_CODINGS[name])
    if name == "I":
        if values is not None and (len(values) != 1 or values[0] >= 1):
            raise ValueError("+I takes one proportion, below 1")
        return replace(model, pinvar=None if values is None else values[0])
    if re.fullmatch(r"G\d*", name):
        category_count = int(name[1:] or 4)
        if not 2 <= category_count <= MAX_CATEGORY_COUNT or (values is not None and len(values) != 1):
            raise ValueError(f"+G takes 2 to {MAX_CATEGORY_COUNT} categories and one shape, as in +G4{{0.5}}")
        return replace(model, category_count=category_count, alpha=None if values is None else values[0])
    raise ValueError(f"+{name} is not supported; the choices are +F, +FO, +FQ, +I, +G and +ASC")
