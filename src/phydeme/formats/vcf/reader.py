"""Convert VCF and BCF files to loci."""

from collections import Counter
from pathlib import Path
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from phydeme.config.reader_options import UNLINKED_SNP, ReaderOptions
from phydeme.data.alignment import ANY_NUCLEOTIDE, Alignment, Masks
from phydeme.data.loci import SEQUENCE, SNP, Locus
from phydeme.errors import InputError
from phydeme.formats.populations.phase import KNOWN_PHASE, discard_phase, flag_unphased_sites
from phydeme.formats.populations.population_map import PopulationMap
from phydeme.formats.vcf.bed import Region
from phydeme.formats.vcf.records import open_vcf
from phydeme.formats.vcf.regions import LocusPartitioner
from phydeme.formats.vcf.sites import BASE_MASKS, NO_COPY, UNKNOWN_REFERENCE, Site, SiteCollector, Sites
from phydeme.formats.vcf.stacks import StacksLoci
from phydeme.text_formatting import format_name_list


class _Samples(NamedTuple):
    names: list[str]
    population_indices: NDArray[np.int32]
    is_diploid: NDArray[np.bool_]  # whether the sample has a diploid call anywhere in the file


def read_vcf_samples(file: Path) -> list[str]:
    with open_vcf(file) as vcf:
        if not vcf.samples:
            raise InputError("the file lists sites, and no samples. Give a file with genotypes.", file=file)
        return vcf.samples


def read_vcf(
    file: Path, population_map: PopulationMap, options: ReaderOptions
) -> tuple[list[Locus], list[str]]:
    """Return the loci, with one row per gene copy of the samples in `population_map`, and notes."""
    population_indices = population_map.population_indices
    is_snp_data = options.marker in (SNP, UNLINKED_SNP)
    should_fill_absent_sites = options.absent_sites == "invariant"
    if is_snp_data and options.absent_sites is not None:
        raise InputError("SNPs have no invariant sites. Give --marker or --absent-sites, and not both.")
    with open_vcf(file) as vcf:
        sample_indices = [index for index, name in enumerate(vcf.samples) if name in population_indices]
        if not sample_indices:
            raise InputError("the file has the genotypes of no sample in the population map.", file=file)
        should_use_locus_ids = (
            options.regions is None and not options.window and options.marker != UNLINKED_SNP
        )
        stacks = StacksLoci(vcf.get_header_text(), should_use_locus_ids, options.locus_length)
        partitioner = LocusPartitioner(options, vcf.get_contig_lengths(), file)
        collector = SiteCollector(partitioner, len(sample_indices), is_snp_data, stacks, file)
        for record in vcf.read_records(sample_indices, collector.check_record_count):
            collector.add_record(record)
    names = [vcf.samples[index] for index in sample_indices]
    unmapped_names = [
        name
        for name in vcf.samples
        if name not in population_indices and name not in population_map.unassigned
    ]
    sites_by_region = collector.sites_by_region
    if not any(any(sites.values()) for sites in sites_by_region.values()):
        raise InputError(
            "no site that passes its filters lies in the loci. Check their contigs and positions.", file=file
        )

    notes = []
    if unmapped_names:
        notes.append(
            f"Samples that the population map lacks are left out: {format_name_list(unmapped_names)}."
        )
    for reason, record_count in collector.exclusion_counts.items():
        notes.append(f"Records {reason} are left out: {record_count:,}.")
    if collector.masked_call_count:
        notes.append(
            f"Calls without reads, or with a failed FT, are missing: {collector.masked_call_count:,}."
        )
    if stacks.has_locus_ids:
        notes.append("The loci are those that Stacks names in the ID column.")
    regions = [region for region in partitioner.bed_regions or sites_by_region if region in sites_by_region]
    filler_bases = _generate_filler_bases(sites_by_region)
    if should_fill_absent_sites:
        regions = partitioner.list_all_regions(
            collector.get_contigs(), should_include_header_contigs=not stacks.has_locus_ids
        )
        if options.locus_length:
            notes.append(
                "Warning: loci without any variant are absent from a file of variants, so theta is too high "
                "if there were any. A file of all sites avoids this."
            )
        collector.check_genotype_limit(sum(region.end - region.start for region in regions))
        notes.append(
            "Sites that the VCF file does not list are invariant. They take the base composition and the "
            "missing calls of those that it lists."
        )
    elif options.absent_sites is None:
        if options.marker is None and stacks.is_stacks and not collector.has_invariant_record:
            is_snp_data = True
            notes.append(
                "This Stacks VCF file lists only variants, which are analysed as linked SNPs. For the scale "
                "of theta, use the output of `populations --fasta-samples`."
            )
        elif not is_snp_data:
            _require_invariant_sites(sites_by_region, file)
    has_adjacent_windows = options.window and (options.window_step or options.window) == options.window
    if has_adjacent_windows and not is_snp_data:
        notes.append(
            "Adjoining windows are linked, so intervals will be too narrow. Part them with --window-step."
        )
    samples = _Samples(
        names, np.array([population_indices[name] for name in names], np.int32), collector.is_diploid
    )
    marker = SNP if is_snp_data else SEQUENCE
    loci = (
        _build_locus(
            region, sites_by_region.get(region, {}), samples, should_fill_absent_sites, filler_bases, marker
        )
        for region in regions
    )
    return [locus for locus in loci if locus], notes


def _require_invariant_sites(sites_by_region: dict[Region, Sites], file: Path) -> None:
    """Refuse a variants-only file. An all-sites file has contiguous positions, most of them invariant."""
    site_count = contiguous_count = variable_count = 0
    for sites in sites_by_region.values():
        site_count += len(sites)
        contiguous_count += sum(position + 1 in sites or position - 1 in sites for position in sites)
        if calls := [site.calls.ravel() for site in sites.values() if site]:
            call_matrix = np.array(calls)
            site_masks = np.bitwise_or.reduce(np.where(call_matrix == ANY_NUCLEOTIDE, 0, call_matrix), axis=1)
            variable_count += int(np.count_nonzero(np.bitwise_count(site_masks) > 1))
    if contiguous_count < 0.9 * site_count or variable_count > 0.5 * site_count:
        raise InputError(
            "the file seems to list variants only, and without the invariant sites theta would be "
            "overestimated. Give a file of all sites; or pass --absent-sites invariant if every other site "
            "of the loci was sequenced; or --marker snp, or --marker unlinked-snp, to analyse the sites as "
            "SNPs; or --absent-sites missing if the file contains all sites that were sequenced.",
            file=file,
        )


def _generate_filler_bases(sites_by_region: dict[Region, Sites]) -> Masks:
    """Return base masks for sites without a REF base, in REF's frequencies with a pseudocount of 25."""
    reference_counts = Counter(
        site.reference for sites in sites_by_region.values() for site in sites.values() if site
    )
    base_counts = np.array([reference_counts[mask] + 25 for mask in BASE_MASKS.values()])
    # The golden-ratio sequence has low discrepancy, so every contiguous slice has about these frequencies.
    quantiles = np.arange(1, 10_001) * (5**0.5 - 1) / 2 % 1
    return (1 << np.searchsorted(np.cumsum(base_counts)[:3] / base_counts.sum(), quantiles)).astype(np.uint8)


def _build_locus(
    region: Region,
    sites: Sites,
    samples: _Samples,
    should_fill_absent_sites: bool,
    filler_bases: Masks,
    marker: str,
) -> Locus | None:
    """Return None if `region` has no call. A sample without any call in `region` has no row."""
    retained_sites = [site for _, site in sorted(sites.items()) if site]
    if retained_sites:
        calls = np.stack([site.calls for site in retained_sites], axis=-1)  # [sample, copy, site]
    elif should_fill_absent_sites:
        calls = np.full((len(samples.names), 2, 1), UNKNOWN_REFERENCE, np.uint8)
        calls[~samples.is_diploid, 1] = NO_COPY
    else:
        return None
    is_called = (calls != ANY_NUCLEOTIDE) & (calls != NO_COPY)
    is_diploid = (is_called.any(axis=1) & (calls[:, 1] != NO_COPY)).any(axis=1)
    has_row = np.column_stack([is_called.any(axis=(1, 2)), is_diploid]).ravel()  # by 2 * sample + copy
    if not has_row.any():
        return None

    is_unphased = _flag_unphased_calls(calls, retained_sites)
    # An unphased call with one missing allele is masked, because its other allele has no known row.
    is_partial = is_unphased & ~is_called.all(axis=1)
    masks = np.where(is_called & ~is_partial[:, None], calls, ANY_NUCLEOTIDE).astype(np.uint8)
    masks = masks.reshape(len(has_row), -1)[has_row]
    unphased_sample_indices, unphased_site_indices = np.nonzero(is_unphased & ~is_partial)
    if should_fill_absent_sites:
        masks, retained_site_indices = _fill_absent_sites(masks, region, sites)
        unphased_site_indices = retained_site_indices[unphased_site_indices]
    if not masks.size:
        return None
    masks = np.where(masks == UNKNOWN_REFERENCE, np.resize(filler_bases, masks.shape[1]), masks)
    unphased = KNOWN_PHASE
    if len(unphased_sample_indices):
        first_row_indices = (np.cumsum(has_row) - 1)[2 * unphased_sample_indices]
        unphased = discard_phase(masks, first_row_indices, unphased_site_indices)
    sample_indices = np.flatnonzero(has_row) // 2
    alignment = Alignment(tuple(samples.names[index] for index in sample_indices), masks)
    return Locus(
        region.name, alignment, samples.population_indices[sample_indices], marker, unphased=unphased
    )


def _flag_unphased_calls(calls: Masks, retained_sites: list[Site]) -> NDArray[np.bool_]:
    """Flag, by [sample, site], the heterozygous calls outside each sample's largest phase set."""
    is_heterozygous = (calls[:, 0] != calls[:, 1]) & (calls[:, 1] != NO_COPY)
    if all(site.phase_sets is None for site in retained_sites):
        return is_heterozygous
    phase_sets = np.full(is_heterozygous.shape, -1, np.int64)
    for site_index, site in enumerate(retained_sites):
        if site.phase_sets is not None:
            phase_sets[:, site_index] = site.phase_sets
    is_unphased = np.zeros_like(is_heterozygous)
    for sample_index in np.flatnonzero(is_heterozygous.any(axis=1)):
        site_indices = np.flatnonzero(is_heterozygous[sample_index])
        is_unphased[sample_index, site_indices] = flag_unphased_sites(phase_sets[sample_index, site_indices])
    return is_unphased


def _fill_absent_sites(masks: Masks, region: Region, sites: Sites) -> tuple[Masks, NDArray[np.int64]]:
    """Return `masks` with invariant columns for the absent positions, and the retained sites' new indices.

    The new columns cycle through the missing-data patterns of `masks`. Complete columns would underestimate
    the divergence of samples with missing calls.
    """
    positions = [
        position
        for position in range(region.start, region.end)
        if position not in sites or sites[position] is not None
    ]
    has_record = np.array([position in sites for position in positions], bool)
    retained_site_indices = np.flatnonzero(has_record)
    patterns = np.where(masks == ANY_NUCLEOTIDE, ANY_NUCLEOTIDE, UNKNOWN_REFERENCE).astype(np.uint8)
    filled_masks = np.empty((len(masks), len(positions)), np.uint8)
    filled_masks[:, ~has_record] = patterns[:, np.arange(np.count_nonzero(~has_record)) % patterns.shape[1]]
    filled_masks[:, has_record] = masks[:, : len(retained_site_indices)]
    return filled_masks, retained_site_indices
