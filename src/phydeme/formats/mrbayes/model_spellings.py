"""Substitution models in the syntax of RAxML, RAxML-NG and IQ-TREE, translated to phydeme's syntax."""

import re

from phydeme.errors import InputError
from phydeme.formats.text.decoding import format_excerpt

# The base models of these programs, supported or not, and IQ-TREE's keywords for model selection.
_MODEL_NAME = re.compile(
    r"""(?: (?:TN|TN93|TrN|K3P|K81|TPM[123]|TIM[123]?|TVM)(?:ef?|uf?)?
    | JC|JC69|JC2|F81|F84|K80|K2P|HKY|HKY85|SYM|GTR|GTR2|GTR20|GTRX|UNREST|STRSYM|NONREV|PROTGTR|[012][0-5]{5}
    | (?:RY|WS|MK)\d+\.\d+[a-c]? | N?Q\.\w+ | C[1-6]0 | EX[23]|EHO|EX_EHO|UL[23]|CF4|LG4[MX]?
    | Blosum62|cpREV|Dayhoff|DCMut|DEN|EAL|ELM|FLAVI|FLU|HIV[bw]|JTT|JTT-?DCMut|LG|PMB|Poisson|rtREV|VT|WAG
    | mt(?:ART|MAM|REV|ZOA|Met|Ver|Inv)|stmtREV | MK|ORDERED|MULTI\d+_\w+|GT(?:JC|HKY4|GTR4?)
    | (?:GY|MG)(?:[012]K|K(?:TS|TV)?)? | ECM\w*|KOSI07|SCHN05 | MFP?|TEST(?:NEW)?(?:ONLY)?
    )""",
    re.IGNORECASE | re.VERBOSE,
)
_TERM_ALIASES = (
    (r"\+FC(?=\+|$)", "+F"),
    (r"\+FE(?=\+|$)", "+FQ"),
    (r"\+FU(?=\{)", "+F"),
    (r"\+IO(?=\+|$)", "+I"),
    (r"\+IU(?=\{)", "+I"),
    (r"(\+G\d*)M(?=[+{]|$)", r"\1"),  # mean category rates, the only type in phydeme
    (r"\+ASC_LEWIS(?=\+|$)", "+ASC"),
    (r"\+BO?(?=\+|$)", ""),  # an estimated rate multiplier, the default for partitions
    (r"^BIN(?=\+)", "GTR2"),
)
_EQUAL_FREQUENCY_TN93 = re.compile(r"(?:TN|TN93|TrN)ef?(\{[^{}]*\})?(?=\+|$)", re.IGNORECASE)
_BASE_RATES = re.compile(r"(\w+)\{([^{}]*)\}")
_RATE_CLASS_COUNTS = {"K80": 2, "K2P": 2, "HKY": 2, "HKY85": 2, "TN93": 3, "TN": 3, "TRN": 3}


def is_model_syntax(label: str) -> bool:
    """Whether `label` is a substitution model of RAxML or IQ-TREE, which phydeme may not support."""
    return "+" in label or "{" in label or _MODEL_NAME.fullmatch(label) is not None


def translate_model(spec: str) -> str:
    """Return `spec` in phydeme's syntax. Unsupported terms are unchanged, so `parse_model` names them."""
    spec = "".join(spec.split())
    if multiplier := re.search(r"\+BU?\{[^{}]*\}", spec, re.IGNORECASE):
        raise InputError(
            f"{format_excerpt(multiplier[0])} fixes the partition's rate multiplier, which phydeme does not "
            "support. Remove it, and the multiplier is estimated."
        )
    for pattern, replacement in _TERM_ALIASES:
        spec = re.sub(pattern, replacement, spec, flags=re.IGNORECASE)
    if match := _EQUAL_FREQUENCY_TN93.match(spec):
        terms = spec[match.end() :]
        spec = "TN93" + (match[1] or "") + (terms if "+F" in terms.upper() else f"+FQ{terms}")
    return _normalize_rates(spec)


def _normalize_rates(spec: str) -> str:
    """RAxML-NG lists the transversion rate first, as in HKY{1/2.5}; phydeme takes the ratios to it."""
    match = _BASE_RATES.match(spec)
    if not match:
        return spec
    try:
        transversion_rate, *transition_rates = map(float, re.split("[,/]", match[2]))
    except ValueError:
        return spec
    if len(transition_rates) + 1 != _RATE_CLASS_COUNTS.get(match[1].upper()) or transversion_rate <= 0:
        return spec
    ratios = ",".join(f"{rate / transversion_rate:.12g}" for rate in transition_rates)
    return f"{match[1]}{{{ratios}}}{spec[match.end() :]}"
