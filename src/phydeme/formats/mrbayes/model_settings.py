"""The `lset` and `prset` settings of one partition, with MrBayes' defaults. Errors carry no location."""

import re
from dataclasses import dataclass, field, replace
from typing import Any

from phydeme.config.options import Partition
from phydeme.data.alignment import DataType
from phydeme.errors import InputError
from phydeme.formats.mrbayes.values import SettingValue, create_unsupported_error
from phydeme.formats.nexus.tokens import expand_abbreviation

# Every other key of `prset` belongs to a model that is rejected by the setting that enables it.
SUPPORTED_PRIORS = """tratiopr revmatpr revratepr aamodelpr aarevmatpr statefreqpr shapepr pinvarpr
    symdirihyperpr topologypr brlenspr ratepr""".split()  # noqa: SIM905
_MATRICES = "poisson jones dayhoff mtrev mtmam wag rtrev cprev vt blosum lg equalin gtr".split()  # noqa: SIM905
_MATRIX_ALIASES = dict.fromkeys(("blosum62", "blossum", "blossum62"), "blosum")
_MATRIX_ALIASES |= {"mtrev24": "mtrev", "jtt": "jones"}
# A coding is a bit mask of the site patterns that were not recorded, and `a|b` is the union of two masks.
_CODING_MASKS = {"all": 0, "variable": 0b0011, "nosingletons": 0b1100, "informative": 0b1111}
_BINARY_CODING_MASKS = _CODING_MASKS | {
    "noabsencesites": 0b0001,
    "nopresencesites": 0b0010,
    "nosingletonpresence": 0b0100,
    "nosingletonabsence": 0b1000,
}
_CODING_TERMS = {
    0: "",
    0b0001: "+ASC_NOABSENCE",
    0b0010: "+ASC_NOPRESENCE",
    0b0011: "+ASC",
    0b1111: "+ASC_INF",
}
# A key that is not listed applies to every data type.
_APPLICABLE_DATA_TYPES = {
    **dict.fromkeys(("nst", "nucmodel", "tratiopr", "revmatpr", "revratepr"), (DataType.DNA,)),
    **dict.fromkeys(("aamodelpr", "aarevmatpr"), (DataType.PROTEIN,)),
    "statefreqpr": (DataType.DNA, DataType.PROTEIN, DataType.BINARY),
    "coding": (DataType.STANDARD, DataType.BINARY),
    "symdirihyperpr": (DataType.STANDARD,),
}
_FIXED_VALUE_COUNTS = {"tratiopr": 1, "revmatpr": 6, "aarevmatpr": 190, "shapepr": 1, "pinvarpr": 1}
_DNA_MODELS_BY_NST = {"1": "F81", "2": "HKY", "6": "GTR", "mixed": "MIXED"}


def _format_fixed_values(values: tuple[float, ...]) -> str:
    return f"{{{','.join(f'{value:.12g}' for value in values)}}}"


def _translate_distribution(value: SettingValue, name_index: int = 0) -> str:
    """Return a uniform or exponential prior in phydeme's syntax."""
    if value.parse_choice(("uniform", "exponential"), name_index) == "uniform":
        return "uniform({:.12g},{:.12g})".format(*value.parse_numbers(2))
    return f"exponential(rate={value.parse_positive_numbers(1)[0]:.12g})"


def _parse_matrix(value: SettingValue) -> str:
    name = value.arguments.lower()
    return _MATRIX_ALIASES.get(name) or SettingValue([value.arguments]).parse_choice(_MATRICES)


def _parse_coding(value: SettingValue, data_type: DataType) -> str:
    """Return the model term for `coding=a|b|...`."""
    masks = _BINARY_CODING_MASKS if data_type == DataType.BINARY else _CODING_MASKS
    mask = 0
    for name in str(value).split("|"):
        mask |= masks[SettingValue([name]).parse_choice(masks)]
    if mask not in _CODING_TERMS:
        raise create_unsupported_error("a singleton coding other than 'informative'", f"coding={value}")
    return _CODING_TERMS[mask]


def _parse_fixed_frequencies(value: SettingValue, state_count: int) -> str:
    """Return the model term for `statefreqpr=fixed(...)`."""
    keyword = expand_abbreviation(value.arguments, ("equal", "empirical"))
    if keyword == "equal":
        return "+FQ"
    if keyword == "empirical":
        return "+F"
    weights = value.parse_positive_numbers(state_count)
    return "+F" + _format_fixed_values(tuple(weight / sum(weights) for weight in weights))


def _translate_branch_prior(value: SettingValue) -> str:
    setting = f"brlenspr={value}"
    prior_type = value.parse_choice(("unconstrained", "clock", "relaxedclock", "fixed"))
    if prior_type == "fixed":
        raise create_unsupported_error("fixed branch lengths", setting)
    if prior_type != "unconstrained":
        is_species_tree = value.names[-1].lower().startswith("spec")
        raise create_unsupported_error("a species tree" if is_species_tree else "a clock", setting)
    distribution = value.parse_choice(
        ("uniform", "exponential", "gammadirichlet", "invgamdirichlet", "twoexponential"), 1
    )
    if distribution == "gammadirichlet":
        return "gammadir({:.12g},{:.12g},{:.12g},{:.12g})".format(*value.parse_positive_numbers(4))
    if distribution not in ("uniform", "exponential"):
        raise create_unsupported_error(f"the {distribution} prior on branch lengths", setting)
    return _translate_distribution(value, 1)


@dataclass
class PartitionSettings:
    data_type: DataType
    partition: Partition  # contains the priors
    nst: str = "1"
    rates: str = "equal"
    category_count: int = 4
    matrix: str = "poisson"
    coding_term: str | None = None
    mixed_rate_prior: float = 1.0
    fixed_terms: dict[str, str] = field(default_factory=dict)  # in model syntax, keyed by `prset` key
    ignored_settings: list[str] = field(default_factory=list)
    topology_options: dict[str, Any] = field(default_factory=dict)  # from topologypr

    def is_applicable(self, key: str) -> bool:
        return self.data_type in _APPLICABLE_DATA_TYPES.get(key, DataType)

    def apply_lset(self, key: str, value: SettingValue) -> None:
        setting = f"{key}={value}"
        if key == "nucmodel":
            model = value.parse_choice(("4by4", "doublet", "codon", "protein"))
            if model != "4by4":
                feature = "a doublet model" if model == "doublet" else "a codon model"
                raise create_unsupported_error(feature, setting)
            self._reset_frequency_prior()
        elif key in ("covarion", "parsmodel"):
            if value.parse_boolean():
                feature = "a covarion model" if key == "covarion" else "the parsimony model"
                raise create_unsupported_error(feature, setting)
        elif key in ("statefreqmodel", "statefrmod"):
            if value.parse_choice(("stationary", "directional", "mixed")) != "stationary":
                raise create_unsupported_error("non-stationary state frequencies", setting)
        elif key == "aamodel":
            raise InputError(f"'lset {setting}' is obsolete. Write 'prset aamodelpr=fixed({value});'.")
        elif key == "nst":
            self.nst = value.parse_choice(_DNA_MODELS_BY_NST)
        elif key == "ngammacat":
            self.category_count = int(value.parse_positive_numbers(1)[0])
        elif key == "rates":
            rates = value.parse_choice(
                ("equal", "gamma", "propinv", "invgamma", "lnorm", "adgamma", "kmixture")
            )
            if rates in ("lnorm", "adgamma", "kmixture"):
                raise create_unsupported_error(f"{rates} rates across sites", setting)
            # For these data types, MrBayes also ignores the gamma component of invgamma.
            if "inv" in rates and self.data_type >= DataType.STANDARD:
                self.ignored_settings.append(f"rates={rates} for {self.data_type.label} data")
            else:
                self.rates = rates
        elif key == "coding":
            self.coding_term = _parse_coding(value, self.data_type)

    def _reset_frequency_prior(self) -> None:
        """MrBayes does this at every `lset nucmodel`, even if the value is unchanged."""
        if self.fixed_terms.pop("statefreqpr", None) or set(self.partition.frequency_prior) != {1}:
            self.ignored_settings.append("statefreqpr (a later nucmodel resets it)")
        self.partition = replace(self.partition, frequency_prior=(1.0,))

    def apply_prset(self, key: str, value: SettingValue, target_index: int, target_count: int) -> None:
        """Apply one prior. This partition is at `target_index` of the command's `target_count` targets."""
        priors: dict[str, Any] = {}
        is_fixed = bool(value.names and expand_abbreviation(value.names[0], ["fixed"]))
        state_count = len(self.data_type.symbols)
        self.fixed_terms.pop(key, None)
        if key in _FIXED_VALUE_COUNTS and is_fixed:
            self.fixed_terms[key] = _format_fixed_values(value.parse_numbers(_FIXED_VALUE_COUNTS[key]))
        elif key == "statefreqpr" and is_fixed:
            self.fixed_terms[key] = _parse_fixed_frequencies(value, state_count)
        elif key == "statefreqpr":
            value.parse_choice(("dirichlet", "fixed"))
            # A single value is the sum of the concentrations. A flat prior for another data type is ignored.
            values = value.parse_positive_numbers(1, 2, 4, 20) if value.arguments else (float(state_count),)
            if len(values) in (1, state_count):
                priors["frequency_prior"] = values if len(values) > 1 else (values[0] / state_count,)
            elif set(values) != {1}:
                value.parse_positive_numbers(1, state_count)  # raises, naming the valid counts
        elif key == "tratiopr":
            value.parse_choice(("beta", "fixed"))
            priors["kappa_prior"] = value.parse_positive_numbers(2)
        elif key == "revmatpr":
            value.parse_choice(("dirichlet", "fixed"))
            values = value.parse_positive_numbers(1, 6)  # a single value is the sum of the six concentrations
            priors["rate_prior"] = values if len(values) == 6 else (values[0] / 6,) * 6
        elif key == "revratepr":
            value.parse_choice(("symdir",))
            self.mixed_rate_prior = value.parse_positive_numbers(1)[0]
        elif key == "shapepr":
            priors["alpha_prior"] = _translate_distribution(value)
        elif key == "pinvarpr":
            value.parse_choice(("uniform", "fixed"))
            priors["pinvar_prior"] = value.parse_numbers(2)
        elif key == "aamodelpr":
            is_mixed = value.parse_choice(("fixed", "mixed")) == "mixed"
            if is_mixed and value.arguments and len(set(value.parse_numbers(10))) > 1:
                raise create_unsupported_error("unequal prior weights on the matrices", f"{key}={value}")
            self.matrix = _parse_matrix(value) if is_fixed else "mixed20"
        elif key == "symdirihyperpr":
            if not (is_fixed and expand_abbreviation(value.arguments, ["infinity"])):
                raise create_unsupported_error(
                    "unequal frequencies of morphological states", f"{key}={value}"
                )
        elif key == "brlenspr":
            priors["branch_prior"] = _translate_branch_prior(value)
        elif key == "ratepr":
            distribution = value.parse_choice(("fixed", "variable", "dirichlet"))
            if distribution == "dirichlet" and value.arguments:
                weights = value.parse_positive_numbers(1, target_count)
                priors["multiplier_prior"] = weights[target_index % len(weights)]
            else:
                priors["multiplier_prior"] = 0.0 if is_fixed else 1.0
        self.partition = replace(self.partition, **priors)

    def _format_base_model(self) -> str:
        """Return the model without its terms for rate heterogeneity."""
        frequency_term = self.fixed_terms.get("statefreqpr", "")
        if self.data_type == DataType.DNA:
            rate_key = {"2": "tratiopr", "6": "revmatpr"}.get(self.nst, "")
            return _DNA_MODELS_BY_NST[self.nst] + self.fixed_terms.get(rate_key, "") + frequency_term
        if self.data_type != DataType.PROTEIN:
            is_standard = self.data_type == DataType.STANDARD
            default_coding_term = "+ASC" if is_standard else "+ASC_NOABSENCE"
            coding_term = default_coding_term if self.coding_term is None else self.coding_term
            return ("MK" if is_standard else "GTR2") + frequency_term + coding_term
        if self.matrix == "equalin":
            return "POISSON" + (frequency_term or "+FO")
        if self.matrix == "gtr":
            if "aarevmatpr" not in self.fixed_terms:
                raise create_unsupported_error("190 estimated amino-acid rates", "aamodelpr=fixed(gtr)")
            return "GTR20" + self.fixed_terms["aarevmatpr"] + (frequency_term or "+FO")
        return self.matrix.upper()

    def list_ignored_settings(self) -> list[str]:
        """Return the settings that have no effect under this model, as in MrBayes."""
        has_matrix_frequencies = self.data_type == DataType.PROTEIN and self.matrix not in ("gtr", "equalin")
        has_frequency_setting = "statefreqpr" in self.fixed_terms or self.partition.frequency_prior != (1.0,)
        if has_matrix_frequencies and has_frequency_setting:
            return [*self.ignored_settings, "statefreqpr"]
        return list(self.ignored_settings)

    def build_partition(self) -> Partition:
        model = self._format_base_model()
        if "inv" in self.rates:
            model += "+I" + self.fixed_terms.get("pinvarpr", "")
        if "gamma" in self.rates and self.category_count > 1:
            model += f"+G{self.category_count}" + self.fixed_terms.get("shapepr", "")
        rate_prior = (self.mixed_rate_prior,) if self.nst == "mixed" else self.partition.rate_prior
        return replace(self.partition, model=re.sub(r"^F81\+FQ", "JC", model), rate_prior=rate_prior)
