"""Parsing of taxon groups, and of a partition's priors and links."""

import pytest

from phydeme.config.branch_prior import parse_branch_prior
from phydeme.config.options import Partition
from phydeme.config.partition_options import (
    LinkOverrides,
    parse_link_keys,
    parse_model_priors,
    resolve_multiplier_prior,
)
from phydeme.config.substitution_model import parse_model
from phydeme.config.taxon_groups import parse_outgroup
from phydeme.errors import InputError

TAXA = ("a", "b", "c", "d, e")


@pytest.mark.parametrize(
    ("names", "expected"), [(None, 0b0001), ("b, c", 0b0110), ("d, e", 0b1000), (("a", "c", "a"), 0b0101)]
)
def test_outgroup_is_parsed_into_bit_set(names, expected):
    assert parse_outgroup(names, TAXA) == expected


@pytest.mark.parametrize(
    ("names", "message"), [("x", "--outgroup: there is no taxon 'x'"), (TAXA, "not all")]
)
def test_invalid_outgroup_raises_input_error(names, message):
    with pytest.raises(InputError, match=message):
        parse_outgroup(names, TAXA)


def test_rate_prior_is_reordered_by_rate_class():
    partition = Partition("gene", "1-.", rate_prior=(1, 2, 3, 4, 5, 6))
    assert parse_model_priors(partition, parse_model("GTR"), 100).rates == (1, 6, 3, 4, 5, 2)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"frequency_prior": (1, 2)}, "frequency_prior has 2 values; expected 1 or 4"),
        ({"kappa_prior": (1, 2, 3)}, "has 3 values; expected 1 or 2"),
        ({"alpha_prior": "uniform(0,200)"}, "at most 100"),
        ({"pinvar_prior": (0.5, 0.2)}, "low < high"),
    ],
)
def test_invalid_partition_prior_raises_input_error(options, message):
    with pytest.raises(InputError, match=message):
        parse_model_priors(Partition("gene", "1-.", **options), parse_model("HKY"), 100)


@pytest.mark.parametrize(
    ("second_spec", "overrides", "expected"),
    [
        ("HKY+G4", LinkOverrides((), ()), {"branches"}),
        ("HKY+G4", LinkOverrides(("rates", "alpha"), ("branches",)), {"rates", "alpha"}),
        ("GTR+G4", LinkOverrides(("rates", "alpha"), ()), {"alpha", "branches"}),
    ],
)
def test_only_parameters_of_equal_type_and_group_are_linked(second_spec, overrides, expected):
    branch_prior = parse_branch_prior("exponential(rate=10)")
    first_keys, second_keys = (
        parse_link_keys(Partition("gene", "1-."), number, overrides, parse_model(spec), branch_prior)
        for number, spec in enumerate(["HKY+G4", second_spec], 1)
    )
    assert {name for name, key in first_keys.items() if key == second_keys[name]} == expected


@pytest.mark.parametrize(
    ("concentration", "overrides", "expected"),
    [
        (2, LinkOverrides(("multiplier",), ()), 0),
        (2, LinkOverrides((), ("multiplier",)), 2),
        (0, LinkOverrides((), ("multiplier",)), 1),
        (0, LinkOverrides((), ()), 0),
    ],
)
def test_link_options_override_multiplier_prior(concentration, overrides, expected):
    partition = Partition("gene", "1-.", multiplier_prior=concentration)
    assert resolve_multiplier_prior(partition, overrides) == expected
