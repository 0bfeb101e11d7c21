"""Round-trip property tests of file formats. Alignments, Newick, maps and infiles are tested separately."""

import unicodedata
from dataclasses import replace

import numpy as np
from hypothesis import given
from hypothesis import strategies as st

from fuzzing.readers import SEED_DIRECTORY, convert_to_comparable
from phydeme.config.coalescent_options import DemesAnalysis
from phydeme.config.options import TreeAnalysis
from phydeme.config.priors import parse_prior
from phydeme.config.reader_options import ReaderOptions
from phydeme.config.substitution_model import parse_model
from phydeme.data.alignment import DataType
from phydeme.formats.alignments import read_alignment
from phydeme.formats.loci import read_loci
from phydeme.formats.migrate.geofile import read_distances
from phydeme.formats.migrate.infile_output import format_dates
from phydeme.formats.mrbayes.partition_files import read_partitions
from phydeme.formats.mrbayes.samples import read_parameters
from phydeme.formats.nexus.newick import quote_name
from phydeme.formats.nexus.site_sets import format_set, parse_set
from phydeme.formats.nexus.tree_files import read_trees
from phydeme.formats.nexus.tree_output import NEXUS_FOOTER, format_nexus_header
from phydeme.formats.vcf.bed import read_bed
from phydeme.workflow.analysis_file import format_analysis, read_analysis, validate_options

identifiers = st.builds("{}_{}".format, st.text("abcdéñZ", min_size=1, max_size=12), st.integers(0, 99))
unicode_names = st.text(st.characters(categories=["L", "N", "P", "S"]) | st.just(" "), min_size=1).map(
    lambda name: unicodedata.normalize("NFC", name)
)
positive_floats = st.floats(1e-9, 1e9)
separators = st.sampled_from([" ", "\t", ",", ";"])


def draw_table(data, elements, row_count, column_count):
    rows = st.lists(elements, min_size=column_count, max_size=column_count)
    return data.draw(st.lists(rows, min_size=row_count, max_size=row_count))


@given(st.data(), st.lists(st.sampled_from(DataType), min_size=1, max_size=8))
def test_mixed_matrices_with_state_sets_round_trip(write_input, data, kinds):
    datatype_names = ("dna", "protein", "standard", "restriction")
    datatypes = ", ".join(f"{datatype_names[kind]}:{site}" for site, kind in enumerate(kinds, 1))
    masks = [[data.draw(st.integers(1, kind.missing_mask)) for kind in kinds] for _ in range(3)]

    def format_state_set(mask, kind):
        return "{" + "".join(symbol for bit, symbol in enumerate(kind.symbols) if mask >> bit & 1) + "}"

    rows = "\n".join(
        f"t{index} {''.join(map(format_state_set, row, kinds))}" for index, row in enumerate(masks)
    )
    text = f"begin data; dimensions ntax=3 nchar={len(kinds)}; format datatype=mixed({datatypes}); "
    assert read_alignment(write_input(f"{text}matrix\n{rows};")).masks.tolist() == masks


@given(st.lists(unicode_names, min_size=3, max_size=6, unique=True), st.randoms(use_true_random=False))
def test_nexus_trees_round_trip(write_input, taxa, rng):
    taxon_numbers = rng.sample(range(1, len(taxa) + 1), len(taxa))
    line = f"tree gen.0 = [&U] ({','.join(f'{number}:{number / 8}' for number in taxon_numbers)});\n"
    (tree,) = read_trees(write_input(format_nexus_header(taxa) + line + NEXUS_FOOTER))
    assert tree.taxa == tuple(taxa)
    assert (8 * tree.lengths[:-1]).tolist() == sorted(taxon_numbers)


@given(st.data(), st.lists(identifiers, min_size=1, max_size=4, unique_by=str.casefold), st.booleans())
def test_partition_files_round_trip(write_input, data, names, is_nexus):
    models = st.sampled_from(["JC", "HKY{2.5}+G4", "GTR+F{.1,.2,.3,.4}+I", "LG+G4"])
    expected = [
        (name, sorted(data.draw(st.sets(st.integers(0, 49), min_size=1))), data.draw(models))
        for name in names
    ]
    site_sets = [(name, format_set(np.array(sites)), model) for name, sites, model in expected]
    if is_nexus:
        charsets = "".join(f"charset {quote_name(name)} = {sites};\n" for name, sites, _ in site_sets)
        charpartition = ", ".join(f"{model}:{name}" for name, _, model in site_sets)
        text = f"begin sets;\n{charsets}charpartition p = {charpartition};\nend;"
    else:
        text = "".join(f"{model}, {name} = {sites.replace(' ', ', ')}\n" for name, sites, model in site_sets)
    partitions = read_partitions(write_input(text), 50, lambda spec: parse_model(spec, None)).partitions
    actual = [
        (partition.name, parse_set(partition.sites, 50, {}).tolist(), partition.model)
        for partition in partitions
    ]
    assert actual == expected


@given(st.lists(st.integers(0, 2), min_size=16, max_size=16), st.sets(st.integers(0, 15)), positive_floats)
def test_mrbayes_blocks_round_trip(write_input, partition_indices, excluded_sites, shape):
    site_sets = [
        np.flatnonzero(np.equal(partition_indices, index)) for index in dict.fromkeys(partition_indices)
    ]
    text = (
        "begin data; dimensions ntax=3 nchar=16; matrix\n"
        + "".join(f"{name} {'ACGT' * 4}\n" for name in "abc")
        + f"; end; begin mrbayes; partition p = {len(site_sets)}: {', '.join(map(format_set, site_sets))};"
        + f"set partition=p; exclude {format_set(np.array(sorted(excluded_sites), int))}; lset rates=gamma;"
        + f"prset shapepr=fixed({shape!r}); end;"
    )
    analysis = read_analysis(write_input(text), {})
    actual = [parse_set(partition.sites, 16, {}).tolist() for partition in analysis.partitions]
    assert actual == [sites.tolist() for sites in site_sets]
    assert set(parse_set(analysis.exclude, 16, {}).tolist()) == excluded_sites
    assert parse_model(analysis.partitions[0].model).alpha == float(f"{shape:.12g}")


@given(
    st.data(),
    st.lists(identifiers, min_size=1, max_size=4, unique=True),
    st.sampled_from([2, 3]),
    st.booleans(),
)
def test_genepop_files_round_trip(write_input, data, locus_names, digit_count, has_names_on_one_line):
    # Nonzero sizes exclude the missing-data codes, and their range is below the outlier threshold.
    sizes = st.just(0) | st.integers(1, 98).map(lambda size: size + {2: 0, 3: 850}[digit_count])
    alleles = np.array(draw_table(data, sizes, 4, 2 * len(locus_names))).reshape(4, -1, 2)
    rows = [
        f"s{index} , "
        + " ".join(f"{first:0{digit_count}}{second:0{digit_count}}" for first, second in genotypes)
        for index, genotypes in enumerate(alleles)
    ]
    name_separator = ", " if has_names_on_one_line else "\n"
    lines = ["Title", name_separator.join(locus_names), "Pop A", *rows[:3], "pop B", rows[3]]
    actual = read_loci([write_input("\n".join(lines))], None, ReaderOptions(repeat_lengths=1))
    assert (actual.populations, [locus.name for locus in actual.loci]) == (("A", "B"), locus_names)
    for locus, locus_alleles in zip(actual.loci, alleles.swapaxes(0, 1), strict=True):
        assert locus.alignment.values.tolist() == locus_alleles[locus_alleles > 0].tolist()
        assert locus.populations.tolist() == (np.nonzero(locus_alleles)[0] == 3).tolist()


@given(st.data(), st.integers(1, 4))
def test_hapmap_counts_round_trip(write_input, data, snp_count):
    counts_by_population = [draw_table(data, st.integers(1, 5), snp_count, 2) for _ in range(2)]
    lines = [f"h 2 {snp_count}"]
    for name, counts in zip("AB", counts_by_population, strict=True):
        lines.append(f"10 {name}")
        for index, (c_count, t_count) in enumerate(counts):
            lines.append(f"rs{index} C {c_count} T {t_count} {c_count + t_count}")
    loci = read_loci([write_input("\n".join(lines))], None).loci
    for population_index, expected in enumerate(counts_by_population):
        masks_by_locus = [locus.alignment.masks[locus.populations == population_index] for locus in loci]
        assert [[(masks == 2).sum(), (masks == 8).sum()] for masks in masks_by_locus] == expected


@given(st.lists(st.floats(0, 1e9), min_size=4, max_size=4))
def test_date_files_round_trip(write_input, ages):
    ages = np.array(ages) - min(ages)  # a date file counts from the youngest sample
    data = read_loci([SEED_DIRECTORY / "sequences.infile"], None)
    expected = replace(data, loci=tuple(replace(locus, ages=np.array(ages)) for locus in data.loci))
    actual = read_loci(
        [SEED_DIRECTORY / "sequences.infile"], None, ReaderOptions(dates=write_input(format_dates(expected)))
    )
    assert convert_to_comparable(actual) == convert_to_comparable(expected)


@given(st.data(), st.lists(identifiers, min_size=2, max_size=5), separators)
def test_geofiles_round_trip(write_input, data, names, separator):
    distances = np.array(draw_table(data, positive_floats, len(names), len(names)))
    np.fill_diagonal(distances, 0)
    rows = [
        separator.join([name, *map(repr, row)]) for name, row in zip(names, distances.tolist(), strict=True)
    ]
    assert (read_distances(write_input("\n".join([str(len(names)), *rows])), len(names)) == distances).all()


@given(
    st.lists(
        st.tuples(identifiers, st.integers(0, 10**10), st.integers(1, 10**4), identifiers),
        min_size=1,
        unique_by=lambda row: row[0],
    ),
    separators,
)
def test_bed_files_round_trip(write_input, rows, separator):
    regions = [(contig, start, start + length, name) for contig, start, length, name in rows]
    assert read_bed(write_input("\n".join(separator.join(map(str, region)) for region in regions))) == regions


@given(st.data(), st.lists(identifiers, min_size=1, max_size=4, unique=True), st.integers(1, 5))
def test_parameter_files_round_trip(write_input, data, names, row_count):
    values = draw_table(data, st.floats(-1e300, 1e300), row_count, 1 + len(names))
    lines = ["[ID: 1]", "\t".join(["Gen", *names]), *("\t".join(map(repr, row)) for row in values)]
    columns = read_parameters(write_input("\n".join(lines) + "\n"))
    assert (list(columns), np.column_stack(list(columns.values())).tolist()) == (["Gen", *names], values)


@given(
    st.sampled_from(["gamma(shape={!r},scale={!r})", "lognormal(median={!r},sigma={!r})"]),
    positive_floats,
    positive_floats,
)
def test_priors_round_trip(template, first_value, second_value):
    prior = parse_prior(str(parse_prior(template.format(first_value, second_value))))
    assert (prior.first_parameter, prior.second_parameter) == (
        float(f"{first_value:.12g}"),
        float(f"{second_value:.12g}"),
    )


@given(
    st.lists(unicode_names, min_size=1, max_size=3),
    st.lists(positive_floats, min_size=1),
    st.integers(0, 2**63 - 1),
)
def test_analysis_files_round_trip(write_input, names, numbers, seed):
    for analysis_class, options in (
        (
            TreeAnalysis,
            {"alignment": SEED_DIRECTORY / "alignment.fasta", "delete": names, "temperatures": numbers},
        ),
        (DemesAnalysis, {"data": SEED_DIRECTORY / "sequences.infile", "notes": names, "epochs": numbers}),
    ):
        analysis = validate_options(analysis_class, options | {"seed": seed})
        text = format_analysis(analysis)
        actual = read_analysis(write_input(text, "analysis.toml"), {})
        assert (format_analysis(actual), actual.seed) == (text, seed)
        assert all(list(getattr(actual, name)) == options[name] for name in list(options)[1:])
