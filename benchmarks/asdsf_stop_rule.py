"""The `phydeme` command with MrBayes' stop rule, whose only criterion is the ASDSF."""

from unittest.mock import patch

from phydeme import cli
from phydeme.mcmc import sampler
from phydeme.mcmc.diagnostics import create_max_error_criterion, find_burn_in
from phydeme.mcmc.model import Arrays, ConvergenceCriterion, Model

MAX_ASDSF = 0.02


def _find_burn_in_with_asdsf_criterion(
    model: Model, draws: Arrays, target_ess: float, fixed_fraction: float | None
) -> tuple[int, list[ConvergenceCriterion]]:
    burn_in_count, criteria = find_burn_in(model, draws, target_ess, fixed_fraction)
    return burn_in_count, [
        create_max_error_criterion(criterion.name, criterion.value, MAX_ASDSF, "")
        for criterion in criteria
        if criterion.name == "asdsf"
    ]


if __name__ == "__main__":
    with patch.object(sampler, find_burn_in.__name__, _find_burn_in_with_asdsf_criterion):
        cli.main()
