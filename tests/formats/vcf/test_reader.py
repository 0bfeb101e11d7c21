"""Reading loci from VCF and BCF files."""

import gzip
from contextlib import closing

import msprime
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from phydeme.config.reader_options import ReaderOptions
from phydeme.errors import InputError
from phydeme.formats.alignment.rows import IUPAC, format_sequences
from phydeme.formats.loci import read_loci
from phydeme.formats.migrate.infile_output import format_infile
from phydeme.formats.text.decoding import read_blocks

pytest.importorskip("cyvcf2")
POPULATION_MAP = {"x": "A", "y": "B"}


def build_vcf(*records, contigs=(("c", 8),), samples="x y"):
    """Records are `contig position ref alt filter info format calls...`."""
    lines = ["##fileformat=VCFv4.2", *(f"##contig=<ID={name},length={length}>" for name, length in contigs)]
    lines += ['##FORMAT=<ID=GT,Number=1,Type=String,Description="">', '##FILTER=<ID=low,Description="">']
    lines += [
        '##FORMAT=<ID=PS,Number=1,Type=Integer,Description="">',
        '##INFO=<ID=END,Number=1,Type=Integer,Description="">',
    ]
    lines.append("\t".join(f"#CHROM POS ID REF ALT QUAL FILTER INFO FORMAT {samples}".split()))
    for fields in map(str.split, records):
        lines.append("\t".join([*fields[:2], ".", *fields[2:4], ".", *fields[4:]]))
    return "\n".join(lines) + "\n"


@pytest.fixture(scope="session")
def loci_reader(write_input):
    return lambda text, population_map=POPULATION_MAP, **options: read_loci(
        [write_input(text)], population_map, ReaderOptions(**options)
    )


def format_rows(locus):
    return format_sequences(locus.alignment)


def summarize_loci(data):
    unphased = [None if locus.unphased is None else locus.unphased.tolist() for locus in data.loci]
    rows = [(format_rows(locus), locus.populations.tolist(), locus.marker) for locus in data.loci]
    return data.populations, rows, unphased


def merge_haplotypes(first_row, second_row):
    return "".join(
        IUPAC[IUPAC.index(first_base) | IUPAC.index(second_base)]
        for first_base, second_base in zip(first_row, second_row, strict=True)
    )


@settings(max_examples=10)
@given(seed=st.integers(1, 1000), is_phased=st.booleans())
def test_infile_fasta_and_vcf_give_the_same_loci(write_input, loci_reader, seed, is_phased):
    population_map = {"a": "North", "b": "North", "c": "South"}
    names = list(population_map)
    separator = "|" if is_phased else "/"
    records, fasta_files = [], []
    for locus_index in range(3):
        locus_seed = seed + locus_index
        tree_sequence = msprime.sim_ancestry(
            3, sequence_length=40, population_size=0.02, random_seed=locus_seed
        )
        tree_sequence = msprime.sim_mutations(tree_sequence, rate=1, random_seed=locus_seed)
        reference = "".join(np.random.default_rng(seed).choice(list("ACGT"), 40))
        rows = list(tree_sequence.alignments(reference_sequence=reference))
        for site_index, column in enumerate(zip(*rows, strict=True)):
            alleles = list(dict.fromkeys([reference[site_index], *column]))
            calls = " ".join(
                separator.join(str(alleles.index(base)) for base in column[row_index : row_index + 2])
                for row_index in (0, 2, 4)
            )
            alternates = ",".join(alleles[1:]) or "."
            records.append(f"c{locus_index} {site_index + 1} {alleles[0]} {alternates} PASS . GT {calls}")
        if is_phased:
            sequences = {f"{names[index // 2]} {index % 2}": row for index, row in enumerate(rows)}
        else:
            sequences = dict(zip(names, map(merge_haplotypes, rows[::2], rows[1::2]), strict=True))
        fasta_text = "".join(f">{name}\n{row}\n" for name, row in sequences.items())
        fasta_files.append(write_input(fasta_text, f"c{locus_index}.fasta"))

    expected = summarize_loci(loci_reader(build_vcf(*records, contigs=(), samples="a b c"), population_map))
    assert summarize_loci(read_loci(fasta_files, population_map, ReaderOptions(ploidy=2))) == expected
    infile_text = format_infile(read_loci(fasta_files, population_map, ReaderOptions(ploidy=1)))
    assert summarize_loci(loci_reader(infile_text, None, ploidy=2)) == expected


def test_a_variants_only_file_requires_a_marker_or_absent_sites_option(loci_reader):
    text = build_vcf("c 2 A G . . GT 0/1 1/1", "c 5 C T,A . . GT 0/0 1/2", contigs=(("c", 8), ("empty", 5)))
    with pytest.raises(InputError, match=r"--absent-sites invariant .* --marker snp"):
        loci_reader(text)
    (linked_locus,) = loci_reader(gzip.compress(text.encode()), marker="snp").loci
    assert (format_rows(linked_locus), linked_locus.marker) == (["AC", "GC", "GA", "GT"], "snp")
    assert [locus.name for locus in loci_reader(text, marker="unlinked-snp").loci] == ["c:2", "c:5"]
    filled_locus, invariant_locus = loci_reader(text, absent_sites="invariant").loci
    assert [row[1] + row[4] for row in format_rows(filled_locus)] == format_rows(linked_locus)
    assert filled_locus.unphased.tolist() == [[0, 1], [2, 4]]
    assert [len(set(column)) for column in zip(*format_rows(filled_locus), strict=True)] == [
        1,
        2,
        1,
        1,
        3,
        1,
        1,
        1,
    ]
    assert (invariant_locus.alignment.masks.shape, len(set(format_rows(invariant_locus)))) == ((4, 5), 1)


def test_contiguous_variants_are_not_accepted_as_an_all_sites_file(loci_reader):
    with pytest.raises(InputError, match="variants only"):
        loci_reader(build_vcf(*(f"c {position} A G . . GT 0/0 1/1" for position in range(1, 9))))


def test_absent_sites_copy_the_missing_data_patterns_of_the_records(loci_reader):
    text = build_vcf(
        "c 1 A G . . GT ./. 0/1 ./.", "c 2 A G . . GT 1/1 0/0 .", contigs=(("c", 402),), samples="x y z"
    )
    (locus,) = loci_reader(text, POPULATION_MAP | {"z": "A"}, absent_sites="invariant").loci
    assert locus.alignment.taxa == ("x", "x", "y", "y")
    assert [row.count("N") for row in format_rows(locus)] == [201, 201, 0, 0]
    assert all(90 < format_rows(locus)[2].count(base) < 115 for base in "ACGT")


def test_phase_is_retained_only_in_the_largest_phase_set(loci_reader):
    calls = ["1|0:1 1|0:.", "1|0:2 0|1:.", "0|1:2 1/0:.", "1/0:. 0|0:."]
    records = [f"c {position} A G . . GT:PS {call}" for position, call in enumerate(calls, 1)]
    (locus,) = loci_reader(build_vcf(*records), marker="snp").loci
    assert format_rows(locus) == ["AGAA", "GAGG", "GAAA", "AGGA"]
    assert locus.unphased.tolist() == [[0, 0], [0, 3], [2, 2]]


def test_haploid_and_missing_calls_are_parsed(loci_reader):
    text = build_vcf(
        "c 1 A G . . GT 1 0/1", "c 2 A G . . GT . 0/.", "c 3 A G . . GT 0 1", "c 4 A G,* . . GT 2 1/1"
    )
    assert format_rows(loci_reader(text, marker="snp").loci[0]) == ["GNAN", "ANGG", "GNNG"]
    for options in ({"inheritance": 0.25}, {"ploidy": 1}):
        (locus,) = loci_reader(text, marker="snp", **options).loci
        assert (format_rows(locus), locus.unphased) == (["GNAN", "RNGG"], None)


def test_indels_and_filtered_records_are_excluded_and_split_records_merged(loci_reader):
    text = build_vcf(
        "c 1 AC GT . . GT 0/0 1/1",
        "c 3 A G low . GT 0/0 1/1",
        "c 4 AT A . . GT 0/0 1/1",
        "c 6 C T . . GT 0/1 0/0",
        "c 6 C G . . GT 0/1 0/1",
        "c 7 G GA,T . . GT 1/1 2/2",
    )
    data = loci_reader(text, absent_sites="invariant")
    assert [row[:4] for row in format_rows(data.loci[0])] == ["ACGN", "ACTN", "GTCT", "GTGT"]
    assert data.loci[0].alignment.site_count == 5
    assert sum("are left out: 1." in note for note in data.notes) == 2


def test_gvcf_blocks_expand_to_invariant_sites(loci_reader):
    text = build_vcf("c 1 T <NON_REF> . END=5 GT 0/0 ./.", "c 6 A G,<NON_REF> . . GT 0/0 1/1")
    rows = format_rows(loci_reader(text).loci[0])
    assert (rows[0][0], rows[0][5], "N" in rows[0], rows[2]) == ("T", "A", False, "NNNNNG")


def test_windows_and_bed_regions_define_the_loci(loci_reader, write_input):
    text = build_vcf(
        *(f"c {position} A G . . GT 0/0 1/1" for position in (1, 12, 17, 41)), contigs=(("c", 45),)
    )

    def partition_loci(**options):
        loci = loci_reader(text, absent_sites="invariant", **options).loci
        return [
            (
                locus.name,
                np.flatnonzero(np.not_equal(*locus.alignment.masks[1:3])).tolist(),
                locus.alignment.site_count,
            )
            for locus in loci
        ]

    assert partition_loci(window=15, window_step=20) == [
        ("c:1-15", [0, 11], 15),
        ("c:21-35", [], 15),
        ("c:41-45", [0], 5),
    ]
    assert partition_loci(regions=write_input("track x\nc 11 17 gene\nc\t1\t5\n")) == [
        ("gene", [0, 5], 6),
        ("c:2-5", [], 4),
    ]
    for bed, message in [
        ("c 0 9\nc 8 12\n", "line 2: .* overlaps"),
        ("c 0 9\nchr 0 9\n", "contig 'chr'"),
        ("c 0 50\n", "exceeds the contig length 45"),
    ]:
        with pytest.raises(InputError, match=message):
            partition_loci(regions=write_input(bed))


def test_samples_outside_the_map_are_excluded_with_a_note(loci_reader):
    data = loci_reader(build_vcf("c 1 A G . . GT 0/0 0/1"), {"y": "B"}, marker="snp")
    assert (format_rows(data.loci[0]), data.notes[0][-16:]) == (["A", "G"], "are left out: x.")


RECORD = "c 1 A G . . GT 0/0 0/1"


def test_blank_lines_are_ignored_and_truncation_is_detected(loci_reader):
    text = build_vcf(RECORD, RECORD.replace("c 1", "c 2"))
    assert format_rows(loci_reader(text.replace("\n", "\r\n") + "\r\n", marker="snp").loci[0]) == [
        "AA",
        "AA",
        "AA",
        "GG",
    ]
    for end_offset in range(text.rindex("\nc") + 2, text.rindex("\t")):
        with pytest.raises(InputError, match="cannot be read"):
            loci_reader(text[:end_offset], marker="snp")


@pytest.mark.parametrize(
    ("text", "options", "message"),
    [
        (build_vcf(RECORD, contigs=(("c", 10**9),)), {"absent_sites": "invariant"}, "no recombination"),
        (
            build_vcf(RECORD, RECORD.replace("c 1", "c 900000"), contigs=()),
            {"marker": "snp"},
            "no recombination",
        ),
        (
            build_vcf(RECORD, contigs=(("c", 10**9),)),
            {"absent_sites": "invariant", "window": 10},
            "200,000 loci",
        ),
        (
            build_vcf(RECORD, contigs=(("c", 10**9),)),
            {"absent_sites": "invariant", "window": 10**5},
            "sites of 2 samples",
        ),
        (build_vcf(RECORD, contigs=()), {"absent_sites": "invariant"}, "no length for 'c'"),
        (build_vcf(RECORD, "c 1 C T . . GT 0/1 0/0"), {"marker": "snp"}, "cover c:1 disagree on REF"),
        (build_vcf("c 1 AC GT . . GT 0/0 0/1", "c 2 A T . . GT 0/1 0/0"), {}, "cover c:2 disagree on REF"),
        (build_vcf(RECORD), {"locus_length": 5}, "--locus-length needs --absent-sites invariant"),
        (build_vcf(RECORD), {"window": 5, "window_step": 2}, "counts twice"),
        (build_vcf(RECORD.replace("0/0", "0/0/1")), {}, "c:1 has a polyploid call"),
        (build_vcf(RECORD.replace("0/0", "0/2")), {}, "allele that ALT lacks"),
        (build_vcf(RECORD.replace("0/0", "0/999999999")), {}, "allele that ALT lacks"),
        (build_vcf(RECORD, "c 2 A G . . GT 0/0"), {}, "record after c:1 cannot be read"),
        (build_vcf(RECORD, "c 2 A G . . GT 0/0 a/b"), {}, "record after c:1 cannot be read"),
        (build_vcf(RECORD, "d 2 A G . . GT 0/0 a/b"), {}, "record after c:1 cannot be read"),
        (
            build_vcf(*(f"d{index} 2 A G . . GT 0/0 0" for index in range(1001)), "e 1 A G . . GT 0 a"),
            {},
            "after d1000:2",
        ),
        (build_vcf(RECORD) + build_vcf(RECORD), {}, "occurs after #CHROM"),
        (build_vcf("c 1 A G . . PS:GT 1 1"), {}, "must start with GT"),
        (build_vcf(RECORD.replace("GT", "DP")), {}, "c:1 has no genotypes"),
        (build_vcf(RECORD, "c 2 A G . ."), {}, "record after c:1 cannot be read"),
        (build_vcf(RECORD).replace("\t", " "), {}, "header cannot be read"),
        (build_vcf(RECORD, samples="v w"), {}, "no sample in the population map"),
        (build_vcf("c 1 A G . .").replace("\tFORMAT\tx\ty", ""), {}, "no samples"),
        (build_vcf(), {}, "no site"),
    ],
)
def test_invalid_files_and_options_raise_input_error(loci_reader, text, options, message):
    with pytest.raises(InputError, match=message):
        loci_reader(text, **options)


@pytest.mark.parametrize(
    "options",
    [{}, {"window": 2}, {"window": 2, "window_step": 4}, {"regions": "c 1 3\nc 3 4\nc 6 8\nd 0 1\n"}],
)
@pytest.mark.parametrize("marker", ["snp", None])
@pytest.mark.parametrize("is_binary", [False, True])
def test_the_site_limit_is_exact(write_input, monkeypatch, options, marker, is_binary):
    import cyvcf2

    file = write_input(
        build_vcf(*(f"c {position} A {'G..'[position % 3]} . . GT 0/0 0/0" for position in range(1, 9)))
    )
    if is_binary:
        source = cyvcf2.VCF(str(file))
        file = file.with_name("data.bcf")
        with closing(cyvcf2.Writer(str(file), source, "wb")) as writer:
            for record in source:
                writer.write_record(record)
    if "regions" in options:
        options = options | {"regions": write_input(options["regions"])}
    reader_options = ReaderOptions(marker=marker, absent_sites=None if marker else "missing", **options)
    site_count = sum(
        locus.alignment.site_count for locus in read_loci([file], POPULATION_MAP, reader_options).loci
    )
    monkeypatch.setattr("phydeme.formats.vcf.sites.MAX_SITE_COUNT", site_count)
    read_loci([file], POPULATION_MAP, reader_options)
    monkeypatch.setattr("phydeme.formats.vcf.sites.MAX_SITE_COUNT", site_count - 1)
    with pytest.raises(InputError, match="of the file's sites, which is the limit"):
        read_loci([file], POPULATION_MAP, reader_options)


@pytest.mark.parametrize("block_size", [1, 7, 50])
@pytest.mark.parametrize("suffix", ["", "\n", "\n\n"])
def test_lines_may_span_read_blocks(loci_reader, monkeypatch, block_size, suffix):
    monkeypatch.setattr(
        "phydeme.formats.vcf.records.read_blocks", lambda path, size=block_size: read_blocks(path, size)
    )
    text = build_vcf(RECORD, RECORD.replace("c 1", "d 2"), contigs=()).rstrip() + suffix
    assert [locus.name for locus in loci_reader(text, marker="snp").loci] == ["c", "d"]


@pytest.mark.parametrize("is_declared", [True, False])
@pytest.mark.parametrize("population_map", [POPULATION_MAP, {"y": "B"}])
def test_calls_without_reads_or_with_a_failed_filter_are_missing(loci_reader, is_declared, population_map):
    text = build_vcf(
        "c 1 A G . . GT:DP 1/1:9 0/0:0",
        "c 2 A G . . GT:DP:FT 0/0:9:PASS 0/1:3:LowDP",
        "c 3 A G . . GT:AD 1/1:0,8 0/0:0,0",
        "c 4 A G . . GT:DP:FT 0/0 1/1",
        "c 5 A G . . GT:DP:FT 0/0:10:. 1/1:20:PASS",
    )
    if is_declared:
        fields = ("DP,Number=1,Type=Integer", "AD,Number=R,Type=Integer", "FT,Number=1,Type=String")
        declarations = "".join(f'##FORMAT=<ID={field},Description="">\n' for field in fields)
        text = text.replace("#CHROM", declarations + "#CHROM")
    data = loci_reader(text, population_map, marker="snp")
    assert format_rows(data.loci[0]) == ["GAGAA", "GAGAA", "NNNGG", "NNNGG"][-2 * len(population_map) :]
    assert "Calls without reads, or with a failed FT, are missing: 3." in data.notes


def build_stacks_vcf(contig, record_ids, has_source=False):
    lines = build_vcf(contigs=()).splitlines()
    if has_source:
        lines.insert(1, '##source="Stacks v2.60"')
    for position, record_id in zip((3, 7, 15), record_ids, strict=True):
        lines.append(f"{contig} {position} {record_id} A G . PASS . GT 0/0 1/1".replace(" ", "\t"))
    return "\n".join(lines) + "\n"


@pytest.mark.parametrize(
    "text",
    [
        build_stacks_vcf("un", ["1:3", "1:7", "2:5"]),
        build_stacks_vcf("un", ["1_2", "1_6", "2_4"]),
        build_stacks_vcf("un", ["1", "1", "2"]),
        build_stacks_vcf("chr1", ["1:3:+", "1:7:+", "2:5:-"], has_source=True),
    ],
)
def test_stacks_loci_come_from_the_id_column(loci_reader, text):
    assert [(locus.name, locus.marker, locus.alignment.site_count) for locus in loci_reader(text).loci] == [
        ("CLocus_1", "snp", 2),
        ("CLocus_2", "snp", 1),
    ]
    with pytest.raises(InputError, match="Pass --locus-length"):
        loci_reader(text, absent_sites="invariant")
    loci = loci_reader(text, absent_sites="invariant", locus_length=10).loci
    variable_sites = [np.flatnonzero(np.not_equal(*locus.alignment.masks[1:3])).tolist() for locus in loci]
    assert (variable_sites, [locus.alignment.site_count for locus in loci]) == ([[2, 6], [4]], [10, 10])


def test_ids_of_other_programs_do_not_split_a_contig(loci_reader):
    (locus,) = loci_reader(build_stacks_vcf("chr1", ["1:3", "1:7", "2:5"]), marker="snp").loci
    assert (locus.name, locus.alignment.site_count) == ("chr1", 3)


def test_stacks_haplotypes_retain_their_phase(loci_reader):
    text = build_vcf("4 1 TC AT,TT . snp_columns=4,15 GT 0/1 2/2", contigs=())
    (locus,) = loci_reader(text.replace("#CHROM", '##source="Stacks v2.4"\n#CHROM')).loci
    assert (format_rows(locus), locus.marker, locus.unphased) == (["TC", "AT", "TT", "TT"], "snp", None)


def test_cp1252_records_after_an_ascii_header_are_decoded(loci_reader):
    text = build_vcf(RECORD.replace("c 1", "é 1"), contigs=()).encode("cp1252")
    assert loci_reader(text, marker="snp").loci[0].name == "é"
