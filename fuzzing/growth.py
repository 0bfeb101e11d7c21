"""The growth of each reader's CPU time and peak memory when its file has ten times the sites, loci or rows.

Each `prepare_*` function writes a file at `path`, and returns a function that reads it.
"""

import gc
import sys
import time
import tracemalloc
from collections.abc import Callable, Iterable
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np

from phydeme.config.reader_options import ReaderOptions
from phydeme.formats.alignments import read_alignment
from phydeme.formats.loci import read_loci
from phydeme.formats.mrbayes.partition_files import read_partitions
from phydeme.formats.nexus.tree_files import read_trees
from phydeme.formats.populations.population_map import read_population_map
from phydeme.formats.vcf.bed import read_bed
from phydeme.workflow.analysis_file import read_analysis

ReadFunction = Callable[[], object]


def _generate_sequences(row_count: int, site_count: int) -> list[str]:
    """Every twentieth site is variable."""
    rng = np.random.default_rng(1)
    ancestral_states = rng.integers(4, size=site_count)
    mutations = rng.integers(2, size=(row_count, site_count), dtype=np.uint8)
    mutations[:, np.arange(site_count) % 20 != 0] = 0
    states = (ancestral_states + mutations) % 4
    return [row.tobytes().decode() for row in np.frombuffer(b"ACGT", np.uint8)[states]]


def _generate_interleaved_rows(row_count: int, site_count: int) -> list[str]:
    sequences = _generate_sequences(row_count, site_count)
    return [
        f"s{index} {sequence[offset : offset + 100]}"
        for offset in range(0, site_count, 100)
        for index, sequence in enumerate(sequences)
    ]


def _write_lines(path: Path, *sections: str | Iterable[str]) -> None:
    """Each section is one line, or an iterable of lines."""
    lines: list[str] = []
    for section in sections:
        lines += [section] if isinstance(section, str) else section
    path.write_text("".join(f"{line}\n" for line in lines))


def prepare_fasta(path: Path, row_count: int, site_count: int) -> ReadFunction:
    sequences = _generate_sequences(row_count, site_count)
    _write_lines(path, (f">s{index}\n{sequence}" for index, sequence in enumerate(sequences)))
    return lambda: read_alignment(path)


def prepare_phylip(path: Path, row_count: int, site_count: int) -> ReadFunction:
    _write_lines(path, f"{row_count} {site_count}", _generate_interleaved_rows(row_count, site_count))
    return lambda: read_alignment(path)


def prepare_nexus(path: Path, row_count: int, site_count: int) -> ReadFunction:
    header = f"begin data; dimensions ntax={row_count} nchar={site_count}; format interleave; matrix"
    _write_lines(path, header, _generate_interleaved_rows(row_count, site_count), "; end;")
    return lambda: read_alignment(path)


def prepare_mrbayes_block(path: Path, charset_count: int) -> ReadFunction:
    charset_names = ", ".join(f"c{index}" for index in range(charset_count))
    _write_lines(
        path,
        f"begin data; dimensions ntax=3 nchar={100 * charset_count}; matrix",
        (
            f"s{index} {sequence}"
            for index, sequence in enumerate(_generate_sequences(3, 100 * charset_count))
        ),
        "; end; begin mrbayes;",
        (f"charset c{index} = {100 * index + 1}-{100 * index + 100};" for index in range(charset_count)),
        f"partition p = {charset_count}: {charset_names}; set partition=p;",
        (f"lset applyto=({index + 1}) nst=6;" for index in range(charset_count)),
    )
    return lambda: read_analysis(path, {})


def prepare_newick(path: Path, tree_count: int, taxon_count: int) -> ReadFunction:
    newick = "(" * taxon_count + "s:1" + "".join(f",s{index}:0.1):0.2" for index in range(taxon_count)) + ";"
    _write_lines(path, [newick] * tree_count)
    return lambda: read_trees(path)


def prepare_partitions(path: Path, row_count: int) -> ReadFunction:
    _write_lines(
        path, (f"DNA, g{index} = {100 * index + 1}-{100 * index + 100}" for index in range(row_count))
    )
    return lambda: read_partitions(path, 100 * row_count, str)


def prepare_infile(path: Path, locus_count: int, row_count: int, site_count: int) -> ReadFunction:
    rows = [
        f"s{index:<9}{sequence}" for index, sequence in enumerate(_generate_sequences(row_count, site_count))
    ]
    _write_lines(
        path, f"1 {locus_count}", f"{site_count} " * locus_count, f"{row_count} North", rows * locus_count
    )
    return lambda: read_loci([path], None)


def prepare_microsatellites(path: Path, locus_count: int, row_count: int) -> ReadFunction:
    """Rows wrap after ten loci."""
    rows = (
        f"s{index:<9}" + "\n".join([f"{10 + index % 7}.12 " * 10] * (locus_count // 10))
        for index in range(row_count)
    )
    _write_lines(path, f"m 1 {locus_count} .", f"{row_count} North", rows)
    return lambda: read_loci([path], None)


def prepare_hapmap(path: Path, locus_count: int) -> ReadFunction:
    rows = (f"rs{index} A 15 C 5 20" for index in range(locus_count))
    _write_lines(path, f"h 1 {locus_count}", "20 North", rows)
    return lambda: read_loci([path], None)


def prepare_genepop(path: Path, locus_count: int, row_count: int) -> ReadFunction:
    rows = (f"s{index}, " + f"{10 + index % 7}12 " * locus_count for index in range(row_count))
    _write_lines(path, "Title", (f"locus{index}" for index in range(locus_count)), "Pop", rows)
    return lambda: read_loci([path], None, ReaderOptions(repeat_lengths=1))


def prepare_vcf(path: Path, locus_count: int, site_count: int, sample_count: int) -> ReadFunction:
    """The file has no ##contig lines, like the output of RAD-seq pipelines."""
    population_map = {f"s{index}": "North" for index in range(sample_count)}
    variant_fields = "G\t.\t.\t.\tGT" + "\t0/1" * sample_count
    invariant_fields = ".\t.\t.\t.\tGT" + "\t0/0" * sample_count
    _write_lines(
        path,
        "##fileformat=VCFv4.2",
        "\t".join(["#CHROM", "POS", "ID", "REF", "ALT", "QUAL", "FILTER", "INFO", "FORMAT", *population_map]),
        (
            f"c{locus_index}\t{site_index + 1}\t.\tA\t"
            + (invariant_fields if site_index % 20 else variant_fields)
            for locus_index in range(locus_count)
            for site_index in range(site_count)
        ),
    )
    return lambda: read_loci([path], population_map, ReaderOptions(absent_sites="missing"))


def prepare_population_map(path: Path, row_count: int) -> ReadFunction:
    _write_lines(path, "sample,population", (f"s{index},p{index % 5}" for index in range(row_count)))
    return lambda: read_population_map(path, [f"s{index}" for index in range(row_count)])


def prepare_dates(path: Path, row_count: int) -> ReadFunction:
    infile_path = path.with_name("data")
    population_line = f"{row_count} North"
    _write_lines(infile_path, "1 1", "4", population_line, (f"s{index:<9}ACGT" for index in range(row_count)))
    _write_lines(path, "B 1 1", population_line, (f"s{index:<9}{index}" for index in range(row_count)))
    return lambda: read_loci([infile_path], None, ReaderOptions(dates=path))


def prepare_bed(path: Path, row_count: int) -> ReadFunction:
    _write_lines(path, (f"c\t{10 * index}\t{10 * index + 5}" for index in range(row_count)))
    return lambda: read_bed(path)


BASE_SIZES: dict[Callable[..., ReadFunction], dict[str, int]] = {
    prepare_fasta: {"row_count": 200, "site_count": 50_000},
    prepare_phylip: {"row_count": 50, "site_count": 10_000},
    prepare_nexus: {"row_count": 50, "site_count": 10_000},
    prepare_mrbayes_block: {"charset_count": 200},
    prepare_newick: {"tree_count": 50, "taxon_count": 200},
    prepare_partitions: {"row_count": 300},
    prepare_infile: {"locus_count": 30, "row_count": 30, "site_count": 1000},
    prepare_microsatellites: {"locus_count": 100, "row_count": 50},
    prepare_hapmap: {"locus_count": 400},
    prepare_genepop: {"locus_count": 100, "row_count": 50},
    prepare_vcf: {"locus_count": 30, "site_count": 30, "sample_count": 50},
    prepare_population_map: {"row_count": 2000},
    prepare_dates: {"row_count": 1000},
    prepare_bed: {"row_count": 3000},
}


def measure_reader(read_file: ReadFunction) -> tuple[float, int]:
    """Return the minimum CPU seconds of two calls, and the peak bytes that Python and NumPy allocate."""
    durations = []
    for _ in range(2):
        gc.collect()
        start_time = time.process_time()
        read_file()
        durations.append(time.process_time() - start_time)
    tracemalloc.start()
    read_file()
    peak_bytes = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    return min(durations), peak_bytes


def main(selected_formats: list[str]) -> None:
    print("| Reader | Ten times the | Seconds | Time ratio | MB | Memory ratio |")
    with TemporaryDirectory() as directory:
        path = Path(directory) / "file"
        for prepare_reader, base_sizes in BASE_SIZES.items():
            format_name = prepare_reader.__name__.removeprefix("prepare_")
            if selected_formats and format_name not in selected_formats:
                continue
            base_seconds, base_bytes = measure_reader(prepare_reader(path, **base_sizes))
            for dimension, size in base_sizes.items():
                seconds, peak_bytes = measure_reader(
                    prepare_reader(path, **base_sizes | {dimension: 10 * size})
                )
                print(
                    f"| {format_name} | {dimension.replace('_', ' ')} | {seconds:.2f} "
                    f"| {seconds / base_seconds:.1f} "
                    f"| {peak_bytes / 1e6:.0f} | {peak_bytes / base_bytes:.1f} |",
                    flush=True,
                )


if __name__ == "__main__":
    main(sys.argv[1:])
