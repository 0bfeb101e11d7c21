"""Upgrading the contents of a summary.json of version 0.1 when it is loaded."""

import re
from typing import Any

from phydeme.mcmc.warning_codes import WARNING_CODES_KEY, WarningCode

# How each warning began in version 0.1. These patterns do not follow later changes to the wording.
_LEGACY_WARNING_PATTERNS = {
    WarningCode.NO_DATA: r"The samples have only gaps|No site has data for two taxa, so",
    WarningCode.NO_VARIATION: r"No (locus|site) varies",
    WarningCode.EMPTY_SEQUENCES: r"There are only gaps for ",
    WarningCode.EMPTY_PARTITION: r"No site has data for two taxa in partition ",
    WarningCode.SATURATION: r"Two sequences differ at over half|There are over 2 changes a site",
    WarningCode.OUTGROUP_NOT_MONOPHYLETIC: r"The outgroup is not a clade",
    WarningCode.UNIDENTIFIED_SCALE: r"SNPs alone cannot tell the scale",
    WarningCode.POSTERIOR_AT_PRIOR_BOUND: r"The posterior of .* presses on the (upper|lower) bound",
    WarningCode.POSTERIOR_MATCHES_PRIOR: r"The data say little about ",
    WarningCode.PRIOR_DATA_CONFLICT: r"The data put .* far out in the prior's tail",
    WarningCode.NEAR_PANMIXIA: r"Gene flow may be so high within ",
    WarningCode.INPUT_WARNING: r"Warning:",
}


def migrate_summary(summary: dict[str, Any]) -> dict[str, Any]:
    """Add the warning codes to the `summary` of an analysis that lacks them. Others are returned as is."""
    if "analysis" not in summary or WARNING_CODES_KEY in summary:
        return summary
    codes = [
        code.value
        for text in summary["advice"]
        for code, pattern in _LEGACY_WARNING_PATTERNS.items()
        if re.match(pattern, text)
    ]
    return summary | {WARNING_CODES_KEY: list(dict.fromkeys(codes))}
