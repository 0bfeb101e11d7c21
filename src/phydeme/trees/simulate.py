"""Simulation of an alignment on a random or a provided tree."""

import json

import numpy as np

from phydeme.config.branch_prior import BranchPrior, parse_branch_prior
from phydeme.config.options import TreeSimulation
from phydeme.config.substitution_model import SUBMODEL_COUNTS, SubstitutionModel, parse_model
from phydeme.data.alignment import Alignment, DataType, Masks
from phydeme.data.tree import Tree
from phydeme.errors import InputError
from phydeme.formats.alignment.fasta import format_fasta
from phydeme.formats.nexus.newick import format_newick, quote_name
from phydeme.formats.nexus.tree_files import read_tree_with_lengths
from phydeme.jit.array_types import Floats
from phydeme.phylo_likelihood.coding import find_observable_characters
from phydeme.phylo_likelihood.fixed_tree import create_process
from phydeme.phylo_likelihood.parameters import compute_reported_values, draw_coordinates
from phydeme.phylo_likelihood.simulate import simulate_masks
from phydeme.trees.model.random_tree import draw_random_topology

MAX_CHARACTER_COUNT = 10**9
MAX_BATCH_COUNT = 1000


def _parse_simulation_model(spec: str, morphological_state_count: int) -> SubstitutionModel:
    model = parse_model(spec, None)
    if model.family in SUBMODEL_COUNTS:
        raise InputError(f"model '{spec}' averages over several models. Specify a single model to simulate.")
    if model.kind == DataType.STANDARD:
        model = model.create_mk_model(morphological_state_count, model.family == "ORDERED")
    if model.has_empirical_frequencies:
        raise InputError(f"model '{spec}': there are no data to count. Write +F{{.3,.2,.2,.3}} or +FO.")
    return model


def _draw_tree(taxon_count: int, branch_prior: BranchPrior, rng: np.random.Generator) -> Tree:
    lengths = np.append(branch_prior.draw_lengths(taxon_count, rng), np.nan)
    taxa = tuple(f"taxon{number}" for number in range(1, taxon_count + 1))
    return Tree(taxa, draw_random_topology(taxon_count, rng).astype(np.int32), lengths)


def _simulate_sites(
    tree: Tree, model: SubstitutionModel, coordinates: Floats, site_count: int, rng: np.random.Generator
) -> Masks:
    """Simulate `site_count` sites that `model.coding` allows, by rejection sampling in batches."""
    process = create_process(model, coordinates)
    accepted_batches = []
    for _ in range(MAX_BATCH_COUNT):
        masks = simulate_masks(tree, process, model.category_count, site_count, rng)
        accepted_batches.append(masks[:, find_observable_characters(masks, model)])
        if sum(batch.shape[1] for batch in accepted_batches) >= site_count:
            return np.hstack(accepted_batches)[:, :site_count]
    raise InputError(
        f"fewer than 1 in {MAX_BATCH_COUNT:,} sites simulated on this tree satisfy the model's +ASC. "
        "Use longer branches."
    )


def simulate_tree(options: TreeSimulation) -> dict[str, str]:
    """Return the text of each output file, by file name."""
    rng = np.random.default_rng(options.seed)
    model = _parse_simulation_model(options.model, options.states)
    if options.tree is None:
        tree = _draw_tree(options.taxa, parse_branch_prior(options.branch_prior), rng)
    else:
        tree = read_tree_with_lengths(options.tree)
    character_count = len(tree.taxa) * options.sites
    if character_count > MAX_CHARACTER_COUNT:
        raise InputError(
            f"at most {MAX_CHARACTER_COUNT:,} characters can be simulated, not {character_count:,}. "
            "Reduce --sites."
        )
    coordinates = draw_coordinates(model, rng)
    masks = _simulate_sites(tree, model, coordinates, options.sites, rng)
    data_types = None if model.kind == DataType.DNA else np.full(options.sites, model.kind, np.uint8)
    values = dict(
        zip(model.free_parameter_names, compute_reported_values(model, coordinates).tolist(), strict=True)
    )
    truth = {
        "seed": options.seed,
        "model": options.model,
        "parameters": {"tree_length": float(tree.lengths[:-1].sum()), **values},
    }
    newick = format_newick(tree.parents, tree.lengths, [quote_name(name) for name in tree.taxa])
    return {
        "alignment.fasta": format_fasta(Alignment(tree.taxa, masks, data_types)),
        "tree.nwk": newick + "\n",
        "truth.json": json.dumps(truth, indent=2) + "\n",
    }
