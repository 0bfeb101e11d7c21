"""Two-base IUPAC codes as heterozygotes or as uncertain bases, on coalescent simulations."""

import msprime
import numpy as np
import pytest

from phydeme.config.reader_options import ReaderOptions
from phydeme.errors import InputError
from phydeme.formats.alignment.rows import IUPAC
from phydeme.formats.loci import read_loci
from phydeme.formats.loci_in_memory import build_loci_from_sequences
from phydeme.formats.migrate.infile_output import format_infile

SITE_COUNT = 400
POPULATION_MAP = {f"s{index}": "A" for index in range(40)}


def simulate_haplotypes(seed, copy_count, theta=0.01):
    tree_sequence = msprime.sim_ancestry(
        copy_count, ploidy=1, sequence_length=SITE_COUNT, population_size=theta / 2, random_seed=seed
    )
    tree_sequence = msprime.sim_mutations(tree_sequence, rate=1, random_seed=seed)
    reference = "".join(np.random.default_rng(seed).choice(list("ACGT"), SITE_COUNT))
    rows = tree_sequence.alignments(reference_sequence=reference)
    return np.array([[IUPAC.index(base) for base in row] for row in rows], np.uint8)


def simulate_genotypes(seed, individual_count):
    haplotypes = simulate_haplotypes(seed, 2 * individual_count)
    return haplotypes[::2] | haplotypes[1::2]


def format_rows(masks):
    return {f"s{index}": "".join(IUPAC[mask] for mask in row) for index, row in enumerate(masks)}


def read_masks(loci, **options):
    sequences = {f"gene{index}": format_rows(masks) for index, masks in enumerate(loci)}
    return build_loci_from_sequences(sequences, POPULATION_MAP, ReaderOptions(**options))


def get_row_counts(data):
    return [len(locus.populations) for locus in data.loci]


@pytest.mark.parametrize(("individual_count", "locus_count"), [(2, 30), (8, 5), (20, 1)])
def test_heterozygotes_are_unphased_by_default_in_every_format(write_input, individual_count, locus_count):
    loci = [simulate_genotypes(seed, individual_count) for seed in range(1, locus_count + 1)]
    fasta_files = [
        write_input("".join(f">{name}\n{row}\n" for name, row in format_rows(masks).items()))
        for masks in loci
    ]
    infile = write_input(format_infile(read_masks(loci, ploidy=1)))
    for data in (read_masks(loci), read_loci(fasta_files, POPULATION_MAP), read_loci([infile], None)):
        assert get_row_counts(data) == [2 * individual_count] * locus_count
        for locus, genotypes in zip(data.loci, loci, strict=True):
            assert (locus.alignment.masks[::2] | locus.alignment.masks[1::2] == genotypes).all()
            unphased_count = 0 if locus.unphased is None else len(locus.unphased)
            assert unphased_count == np.count_nonzero(np.bitwise_count(genotypes) == 2)


@pytest.mark.parametrize("theta", [0.0005, 0.005, 0.05])
def test_sporadic_codes_in_haploid_rows_remain_uncertain_bases(theta):
    for seed in range(1, 11):
        masks = simulate_haplotypes(seed, 20, theta)
        rng = np.random.default_rng(seed)
        row_indices = rng.integers(20, size=4)
        site_indices = rng.integers(SITE_COUNT, size=4)
        site_indices[0] = masks.std(axis=0).argmax()  # one code is at a variable site
        # R (5) for a purine, Y (10) for a pyrimidine.
        masks[row_indices, site_indices] = np.where(masks[row_indices, site_indices] & 5, 5, 10)
        (locus,) = read_masks([masks]).loci
        assert np.array_equal(locus.alignment.masks, masks) and locus.unphased is None


def test_mtdna_among_diploid_loci_retains_one_copy_per_row():
    data = read_masks(
        [simulate_haplotypes(9, 20, 0.03), simulate_genotypes(1, 20), simulate_genotypes(2, 20)]
    )
    assert get_row_counts(data) == [20, 40, 40]
    assert "single gene copies at gene0" in " ".join(data.notes)


def test_an_intermediate_heterozygote_frequency_is_rejected_with_both_ploidy_options():
    genotypes = np.ones((12, 30), np.uint8)
    genotypes[:5, :6], genotypes[5:7, :6] = 4, 5  # 2 heterozygotes per site, where 6.3 are expected
    with pytest.raises(InputError, match=r"12 are at polymorphic sites.* 38\. .*--ploidy 2 .*--ploidy 1"):
        read_masks([genotypes])
    assert [get_row_counts(read_masks([genotypes], ploidy=ploidy)) for ploidy in (1, 2)] == [[12], [24]]


def test_many_codes_with_one_individual_per_population_are_rejected():
    loci = {f"gene{seed}": format_rows(simulate_genotypes(seed, 2)) for seed in range(1, 11)}
    with pytest.raises(InputError, match="ambiguous"):
        build_loci_from_sequences(loci, {"s0": "A", "s1": "B"})


def test_polyploid_heterozygotes_are_rejected():
    with pytest.raises(InputError, match=r"--ploidy 4: .* dosage"):
        read_masks([simulate_genotypes(1, 20)], ploidy=4)
