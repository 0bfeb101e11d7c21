"""Collect the genotype calls at each site of a VCF file's loci."""

import zlib
from collections import Counter
from itertools import chain
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from phydeme.data.alignment import ANY_NUCLEOTIDE, NUCLEOTIDES
from phydeme.errors import InputError
from phydeme.formats.vcf.bed import Region
from phydeme.formats.vcf.records import UNSPECIFIED_ALLELES
from phydeme.formats.vcf.regions import LocusPartitioner, check_locus_count, check_locus_length
from phydeme.formats.vcf.stacks import StacksLoci

MAX_GENOTYPES = 200_000_000  # samples times sites, over all loci
MAX_SITE_COUNT = 5_000_000  # sites with a record, over all loci
BASE_MASKS = {base: 1 << index for index, base in enumerate(NUCLEOTIDES)}
UNKNOWN_REFERENCE = 16  # the mask of a reference base that the file does not specify
NO_COPY = 0  # the mask of the second allele of a haploid call


class Site(NamedTuple):
    reference: int  # the mask of the REF base
    calls: NDArray[np.uint8]  # masks by [sample, copy]
    phase_sets: NDArray[np.int32] | None  # by sample, with -1 for none; None if no heterozygote is phased


Sites = dict[int, Site | None]  # by position; None marks a site whose record is excluded


class SiteCollector:
    """Collects the sites of each region from records in any order."""

    def __init__(
        self,
        partitioner: LocusPartitioner,
        sample_count: int,
        is_snp_data: bool,
        stacks: StacksLoci,
        file: Path,
    ):
        self._partitioner = partitioner
        self._sample_count = sample_count
        self._is_snp_data = is_snp_data
        self._stacks = stacks
        self._file = file
        self._spans_by_contig: dict[str, tuple[int, int]] = {}
        self._site_count = 0
        self.has_invariant_record = False
        self.masked_call_count = 0
        self.sites_by_region: dict[Region, Sites] = {}
        self.exclusion_counts: Counter[str] = Counter()  # excluded records, by reason
        self.is_diploid = np.zeros(sample_count, bool)

    def get_contigs(self) -> list[str]:
        return list(self._spans_by_contig)

    def check_genotype_limit(self, site_count: int) -> None:
        max_site_count = MAX_GENOTYPES // max(self._sample_count, 20)
        if site_count > max_site_count:
            raise InputError(
                f"the loci exceed the limit of {max_site_count:,} sites of {self._sample_count:,} samples. "
                "Select fewer loci with --regions or --window-step.",
                file=self._file,
            )

    def _check_site_count(self, site_count: int) -> None:
        self.check_genotype_limit(site_count)
        if site_count > MAX_SITE_COUNT:
            raise InputError(
                f"the loci contain more than {MAX_SITE_COUNT:,} of the file's sites, which is the limit. "
                "Select fewer with --regions or --window-step.",
                file=self._file,
            )

    def check_record_count(self, record_count: int) -> None:
        """Refuse an oversized file before parsing, if every record adds at least one site."""
        if self._partitioner.has_full_coverage and not self._is_snp_data:
            self._check_site_count(record_count)

    def add_record(self, record: Any) -> None:
        contig, start = self._stacks.locate_record(record)
        reference = record.REF.upper()
        alternates = [allele.upper() for allele in record.ALT]
        variants = [allele for allele in alternates if allele not in (*UNSPECIFIED_ALLELES, "*")]
        end = start + max(record.end - record.start, len(reference))  # a gVCF block ends at its END
        self.has_invariant_record |= not variants
        self._extend_contig_span(contig, start, end)
        if self._is_snp_data and not variants:
            return
        exclusion_reason = _get_exclusion_reason(record, reference, variants)
        # A gVCF block can overlap any number of windows, so the regions are consumed lazily.
        regions = self._partitioner.find_overlapping_regions(contig, start, end)
        if (first_region := next(regions, None)) is None:
            return
        regions = chain([first_region], regions)
        if exclusion_reason:
            self.exclusion_counts[exclusion_reason] += 1
            for region in regions:
                sites, positions = self._reserve_positions(region, start, end)
                for position in positions:
                    sites.setdefault(position, None)
            return
        genotypes = self._read_genotypes(record)
        for region in regions:
            sites, positions = self._reserve_positions(region, start, end)
            block_site = None  # shared by the positions of a gVCF block beyond REF
            for position in positions:
                if position - start < len(reference):
                    bases = [
                        allele[position - start] if len(allele) == len(reference) else ""
                        for allele in (reference, *alternates)
                    ]
                    site = _build_site([BASE_MASKS.get(base, ANY_NUCLEOTIDE) for base in bases], *genotypes)
                else:
                    if block_site is None:
                        allele_masks = [UNKNOWN_REFERENCE] + [ANY_NUCLEOTIDE] * len(alternates)
                        block_site = _build_site(allele_masks, *genotypes)
                    site = block_site
                existing_site = sites.get(position)
                if existing_site and _has_reference_conflict(existing_site, site):
                    raise InputError(
                        f"the records that cover {contig}:{position + 1} disagree on REF. Call all samples "
                        "against one reference genome, or check the file with `bcftools norm --check-ref`.",
                        file=self._file,
                    )
                sites[position] = _merge_sites(existing_site, site) if existing_site else site

    def _extend_contig_span(self, contig: str, start: int, end: int) -> None:
        span_start, span_end = self._spans_by_contig.get(contig, (start, end))
        span_start, span_end = min(span_start, start), max(span_end, end)
        self._spans_by_contig[contig] = span_start, span_end
        if self._partitioner.has_one_locus_per_contig:
            check_locus_length(contig, span_end - span_start, self._file)

    def _reserve_positions(self, region: Region, start: int, end: int) -> tuple[Sites, range]:
        """Return the sites of `region` and its positions in [`start`, `end`), and check the size limits."""
        sites = self.sites_by_region.setdefault(region, {})
        positions = range(max(start, region.start), min(end, region.end))
        self._site_count += len(positions)
        self._check_site_count(self._site_count)
        check_locus_count(len(self.sites_by_region), self._file)
        return sites, positions

    def _read_genotypes(self, record: Any) -> tuple[NDArray[Any], NDArray[np.int32] | None]:
        """Return allele indices by [sample, copy], with -1 for missing and -2 for no copy, and phase sets."""
        location = f"{record.CHROM}:{record.POS}"
        format_keys = record.FORMAT
        if format_keys[0] != "GT":  # htslib exits the process if a later GT has no values
            raise InputError(f"{location} has no genotypes: its FORMAT must start with GT.", file=self._file)
        try:
            genotypes = record.genotype.array()  # by sample: the allele indices, then the phase flag
            phase_sets = record.format("PS") if "PS" in format_keys else None
            is_no_call = _find_no_calls(record, format_keys)
        except Exception:  # cyvcf2 raises the base class
            raise InputError(f"{location} has no genotypes (GT) that can be read.", file=self._file) from None
        allele_indices = genotypes[:, :-1]
        ploidy = allele_indices.shape[1]
        if ploidy > 2:
            raise InputError(
                f"{location} has a polyploid call. phydeme reads haploid and diploid calls.", file=self._file
            )
        if allele_indices.max() > len(record.ALT) or genotypes.min() < -2:  # a large index overflows
            raise InputError(
                f"a genotype at {location} names an allele that ALT lacks. Correct it.", file=self._file
            )
        if ploidy == 2:
            self.is_diploid |= allele_indices[:, 1] >= 0
        if is_no_call is not None and is_no_call.any():
            is_masked = is_no_call[:, None] & (allele_indices >= 0)
            allele_indices[is_masked] = -1
            self.masked_call_count += int(is_masked.any(axis=1).sum())
        if ploidy == 1:
            return np.column_stack([allele_indices[:, 0], np.full(self._sample_count, -2)]), None
        is_phased = genotypes[:, 2] > 0
        if self._stacks.is_haplotype_record(record):
            is_phased = np.ones(self._sample_count, bool)
        if not (is_phased & (allele_indices[:, 0] != allele_indices[:, 1])).any():
            return allele_indices, None
        if phase_sets is None:  # phased calls without PS form one set
            phase_sets = np.zeros(self._sample_count, np.int32)
        elif phase_sets.dtype.kind == "i":
            phase_sets = np.maximum(phase_sets.reshape(self._sample_count, -1)[:, 0], 0)
        else:
            phase_sets = np.array([zlib.crc32(str(label).encode()) >> 1 for label in phase_sets])
        return allele_indices, np.where(is_phased, phase_sets, -1).astype(np.int32)


def _get_exclusion_reason(record: Any, reference: str, variants: list[str]) -> str | None:
    """Return the phrase that describes an excluded record in the notes, or None if `record` is retained."""
    if record.FILTER:
        return "that fail a filter"
    if variants and not any(len(allele) == len(reference) and allele.isalpha() for allele in variants):
        return "of indels and other variants"
    return None


def _find_no_calls(record: Any, format_keys: list[str]) -> NDArray[np.bool_] | None:
    """Flag the samples with no reads or a failed FT. GATK writes a no-call as 0/0 with DP=0."""
    is_no_call = None
    depth_key = next((key for key in ("DP", "AD") if key in format_keys), None)
    if depth_key and (depths := record.format(depth_key)) is not None:
        if depths.dtype.kind in "if":
            is_no_call = (depths[:, 0] == 0) & ~(depths > 0).any(axis=1)
        else:  # htslib parses a field that the header does not declare as a string
            is_no_call = np.array([set(depth) - {","} == {"0"} for depth in depths.astype(str)])
    if "FT" in format_keys and (filters := record.format("FT")) is not None:
        has_failed = ~np.isin(np.char.upper(filters.astype(str)), ("PASS", ".", ""))
        is_no_call = has_failed if is_no_call is None else is_no_call | has_failed
    return is_no_call


def _has_reference_conflict(first: Site, second: Site) -> bool:
    references = {first.reference, second.reference}
    return len(references - {UNKNOWN_REFERENCE, ANY_NUCLEOTIDE}) > 1


def _build_site(
    allele_masks: list[int], allele_indices: NDArray[Any], phase_sets: NDArray[np.int32] | None
) -> Site:
    """The allele indices -2 and -1 select `NO_COPY` and `ANY_NUCLEOTIDE` from the end of the lookup table."""
    lookup_table = np.array([*allele_masks, NO_COPY, ANY_NUCLEOTIDE], np.uint8)
    return Site(allele_masks[0], lookup_table[allele_indices], phase_sets)


def _merge_sites(first: Site, second: Site) -> Site:
    """Merge two records of a split multiallelic site. Each record calls the other's ALT allele as REF."""
    if first.reference == UNKNOWN_REFERENCE:
        return second
    if second.reference == UNKNOWN_REFERENCE:
        return first
    is_first_alternate = _flag_alternate_calls(first)
    is_second_alternate = _flag_alternate_calls(second)
    # Where both records assign different ALT alleles to one copy, swap the copies of `second` and unphase.
    has_conflict = (is_first_alternate & is_second_alternate & (first.calls != second.calls)).any(axis=1)
    second_calls = np.where(has_conflict[:, None], second.calls[:, ::-1], second.calls)
    is_second_alternate = np.where(has_conflict[:, None], is_second_alternate[:, ::-1], is_second_alternate)
    should_use_second = (is_second_alternate & (second_calls != NO_COPY)) | (first.calls == ANY_NUCLEOTIDE)
    calls = np.where(should_use_second, second_calls, first.calls)
    phase_sets = np.where(is_first_alternate.any(axis=1), _get_phase_sets(first), _get_phase_sets(second))
    return Site(first.reference, calls, np.where(has_conflict, -1, phase_sets).astype(np.int32))


def _flag_alternate_calls(site: Site) -> NDArray[np.bool_]:
    return ~np.isin(site.calls, (site.reference, ANY_NUCLEOTIDE, NO_COPY))


def _get_phase_sets(site: Site) -> NDArray[np.int32]:
    return np.full(len(site.calls), -1, np.int32) if site.phase_sets is None else site.phase_sets
