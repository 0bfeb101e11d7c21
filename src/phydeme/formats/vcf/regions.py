"""Partition the positions of a VCF file into loci: by contig, BED region or window."""

from bisect import bisect_right
from collections.abc import Iterator, Mapping

from phydeme.config.reader_options import UNLINKED_SNP, ReaderOptions
from phydeme.errors import InputError
from phydeme.formats.text.decoding import FilePath
from phydeme.formats.vcf.bed import Region, read_bed

MAX_LOCUS_LENGTH = 200_000  # exceeds all animal mitochondrial genomes and most plastid genomes
MAX_LOCUS_COUNT = 200_000
_UNBOUNDED_LENGTH = 2**62


def check_locus_length(name: str, length: int, file: FilePath) -> None:
    if length > MAX_LOCUS_LENGTH:
        raise InputError(
            f"locus {name} spans {length:,} bases, and the limit is {MAX_LOCUS_LENGTH:,}: the model has no "
            "recombination within a locus. Select short, widely spaced loci with --regions, or with --window "
            "and --window-step.",
            file=file,
        )


def check_locus_count(locus_count: float, file: FilePath) -> None:
    if locus_count > MAX_LOCUS_COUNT:
        raise InputError(
            f"the data exceed the limit of {MAX_LOCUS_COUNT:,} loci. Select fewer with --regions or "
            "--window-step.",
            file=file,
        )


class LocusPartitioner:
    """Maps positions to regions. `contig_lengths` is from the VCF header, with 0 where unspecified."""

    def __init__(self, options: ReaderOptions, contig_lengths: Mapping[str, int], file: FilePath):
        if options.regions is not None and options.window is not None:
            raise InputError("give --regions or --window, and not both.")
        if options.window_step is not None and options.window_step < (options.window or _UNBOUNDED_LENGTH):
            raise InputError(
                f"--window-step needs a --window of at most {options.window_step}, so that no site "
                "counts twice."
            )
        if options.locus_length and (options.absent_sites != "invariant" or options.regions is not None):
            raise InputError("--locus-length needs --absent-sites invariant, and excludes --regions.")
        self._file = file
        self._contig_lengths = contig_lengths
        self._default_contig_length = options.locus_length or 0
        self.bed_regions = [] if options.regions is None else read_bed(options.regions)
        check_locus_count(len(self.bed_regions), options.regions or file)
        default_window_size = 1 if options.marker == UNLINKED_SNP and not self.bed_regions else 0
        self._window_size = options.window or default_window_size  # 0 disables windows
        self._window_step = options.window_step or self._window_size
        check_locus_length("of --window", self._window_size, file)
        self._regions_by_contig: dict[str, list[Region]] = {}
        for region in sorted(self.bed_regions):
            check_locus_length(region.name, region.end - region.start, options.regions or file)
            if 0 < (contig_length := contig_lengths.get(region.contig, 0)) < region.end:
                raise InputError(
                    f"locus {region.name} ends at {region.end:,}, which exceeds the contig length "
                    f"{contig_length:,}. Correct the region.",
                    file=file,
                )
            self._regions_by_contig.setdefault(region.contig, []).append(region)

    @property
    def has_one_locus_per_contig(self) -> bool:
        return not (self._window_size or self.bed_regions)

    @property
    def has_full_coverage(self) -> bool:
        """Whether every position belongs to a region."""
        return not self.bed_regions and self._window_step == self._window_size

    def _get_contig_length(self, contig: str) -> int:
        return self._contig_lengths.get(contig) or self._default_contig_length

    def find_overlapping_regions(self, contig: str, start: int, end: int) -> Iterator[Region]:
        """Yield the regions that overlap [`start`, `end`) of `contig`."""
        if self.bed_regions:
            regions = self._regions_by_contig.get(contig, [])
            index = bisect_right(regions, start, key=lambda region: region.end)
            while index < len(regions) and regions[index].start < end:
                yield regions[index]
                index += 1
            return
        contig_length = self._get_contig_length(contig) or _UNBOUNDED_LENGTH
        if end > contig_length:
            length_source = "the header" if self._contig_lengths.get(contig) else "--locus-length"
            raise InputError(
                f"{contig}:{end} exceeds the contig length {contig_length:,} from {length_source}.",
                file=self._file,
            )
        if not self._window_size:
            yield Region(contig, 0, contig_length, contig)
            return
        for window_start in range(start - start % self._window_step, end, self._window_step):
            window_end = min(window_start + self._window_size, contig_length)
            if window_end > start:
                name = f"{contig}:{window_start + 1}"
                if window_end > window_start + 1:
                    name += f"-{window_end}"
                yield Region(contig, window_start, window_end, name)

    def list_all_regions(self, contigs: list[str], should_include_header_contigs: bool) -> list[Region]:
        """Return all regions, including those without a record, whose omission would inflate theta."""
        if self.bed_regions:
            bed_contigs = {region.contig for region in self.bed_regions}
            if unknown_contigs := bed_contigs - {*contigs, *self._contig_lengths}:
                raise InputError(
                    f"the BED file names the contig {min(unknown_contigs)!r}, which is not in this file. Use "
                    "the same contig names in both.",
                    file=self._file,
                )
            return self.bed_regions
        if should_include_header_contigs:
            contigs = list(dict.fromkeys([*self._contig_lengths, *contigs]))
        regions: list[Region] = []
        for contig in contigs:
            if not (contig_length := self._get_contig_length(contig)):
                raise InputError(
                    f"the file gives no length for {contig!r}, so its invariant sites cannot be counted. "
                    "Pass --locus-length with the bases in each locus, or give the loci with --regions, or "
                    "replace --absent-sites with --marker snp.",
                    file=self._file,
                )
            check_locus_length(contig, self._window_size or contig_length, self._file)
            check_locus_count(len(regions) + contig_length / (self._window_step or contig_length), self._file)
            regions += self.find_overlapping_regions(contig, 0, contig_length)
        return regions
