"""Every reader, on the variants of its input that editors, spreadsheets and users produce."""

import gzip
import re
import unicodedata
from importlib.util import find_spec

import pytest

import phydeme
from fuzzing.readers import INFILES, READERS, SEED_DIRECTORY, convert_to_comparable, copy_seeds
from phydeme.errors import InputError
from phydeme.formats.text.text_preprocessing import preprocess_text

USER_NAMES = re.compile(
    r"(Zoé|Côte Nord|Sud|nord_2|sud_\d|gène|third|rest|chr1|cytb|Locus é|T2|LnL|TL|\bM\[|bases|amino|south"
    r"|\w+\.(?:infile|fasta|csv|txt|nex)|(?<=:)(?:date|geo)file)"
)
TABULAR_FILES = [
    *INFILES,
    "strict.phy",
    "genepop.gen",
    "datefile",
    "geofile",
    "regions.bed",
    "map.csv",
    "dated_map.csv",
]


def create_case_converter(convert_case):
    """Return a function that applies `convert_case` to all text except user-defined names."""
    return lambda text: "".join(
        part if index % 2 else convert_case(part) for index, part in enumerate(USER_NAMES.split(text))
    )


def create_spreadsheet_converter(separator):
    """Return a function that inserts an empty row and pads all rows to the same column count."""

    def convert_text(text):
        rows = [
            re.findall(r"^[^,]+ ,|Zoé 1|Côte Nord|Locus é|gène \d|\(.*\)|[^\s,]+", line)
            for line in text.splitlines()
        ]
        rows.insert(1, [])
        quoted_rows = [[f'"{cell}"' if "," in cell else cell for cell in row] for row in rows]
        column_count = 1 + max(map(len, rows))
        return "".join(separator.join(row + [""] * (column_count - len(row))) + "\r\n" for row in quoted_rows)

    return convert_text


VARIANTS = {
    "Windows line ends": lambda text: text.replace("\n", "\r\n"),
    "old Mac line ends": lambda text: text.replace("\n", "\r"),
    "no last line end": str.rstrip,
    "byte order mark": lambda text: text.encode("utf-8-sig"),
    "UTF-16": lambda text: text.replace("\n", "\r\n").encode("utf-16"),
    "UTF-16, big-endian": lambda text: f"\ufeff{text}".encode("utf-16-be"),
    "Windows-1252": lambda text: text.encode("cp1252"),
    "decomposed accents": lambda text: unicodedata.normalize("NFD", text),
    "gzip": lambda text: gzip.compress(text.encode()),
    "upper case": create_case_converter(str.upper),
    "lower case": create_case_converter(str.lower),
    "blank rows": lambda text: "\n" + text.replace("\n", "\n\n"),
    "trailing whitespace": lambda text: text.replace("\n", " \t\n") + "  \n",
    "title": lambda text: "Samples of 2019, first try\n\n" + text,
    "comment": lambda text: "# Samples of 2019\n" + text,
    "commas": create_spreadsheet_converter(","),
    "semicolons": create_spreadsheet_converter(";"),
    "tabs": create_spreadsheet_converter("\t"),
}
# Where a format's rules forbid a variant, or leave it ambiguous, the message must name the cause.
EXPECTED_ERRORS = {
    ("calls.vcf", "upper case"): "the header cannot be read.* letter case",
    ("calls.vcf", "lower case"): "the header cannot be read.* letter case",
    ("demes.toml", "title"): "line 1: this is not valid TOML",
    ("tree.toml", "title"): "line 1: this is not valid TOML",
    ("genepop.gen", "title"): "below its one line of title",
    ("run1.p", "title"): "header starts with Gen",
    ("run1.p", "comment"): "header starts with Gen",
}
CASES = [
    (name, variant)
    for name in READERS
    for variant in VARIANTS
    if name in TABULAR_FILES or variant not in ("commas", "semicolons", "tabs")
    if find_spec("cyvcf2") or name not in ("calls.vcf", "regions.bed")
]


@pytest.fixture
def seed_directory(tmp_path):
    return copy_seeds(tmp_path / "Mes données (2)")


@pytest.mark.parametrize(("name", "variant"), CASES)
def test_a_file_variant_gives_the_same_result(seed_directory, name, variant):
    expected = convert_to_comparable(READERS[name](seed_directory / name))
    content = VARIANTS[variant]((SEED_DIRECTORY / name).read_text("utf-8"))
    (seed_directory / name).write_bytes(content.encode() if isinstance(content, str) else content)
    if cause := EXPECTED_ERRORS.get((name, variant)):
        with pytest.raises(InputError, match=cause):
            READERS[name](seed_directory / name)
    elif variant.endswith("case"):  # models and headings are echoed in their original letter case
        assert (
            str(convert_to_comparable(READERS[name](seed_directory / name))).lower() == str(expected).lower()
        )
    else:
        assert convert_to_comparable(READERS[name](seed_directory / name)) == expected


@pytest.mark.parametrize("normalization", ["NFC", "NFD"])
@pytest.mark.parametrize("path_template", ["Été 2019/l'île {}", "Été 2019\\l'île {}", "été 2019/L'ÎLE {}"])
@pytest.mark.parametrize(
    ("name", "referenced_name", "quote"),
    [
        ("block.nex", "matrix.nex", ""),
        ("block.nex", "matrix.nex", '"'),
        ("parmfile", "sequences.infile", ""),
        ("parmfile", "sequences.infile", '"'),
        ("parmfile", "datefile", ""),
        ("parmfile", "geofile", ""),
        ("demes.toml", "alignment.fasta", ""),
        ("demes.toml", "map.csv", ""),
        ("tree.toml", "partitions.txt", ""),
    ],
)
def test_referenced_paths_are_resolved(
    seed_directory, name, referenced_name, quote, path_template, normalization
):
    """macOS stores file names in NFD, and paths are case-insensitive on macOS and Windows."""
    expected = phydeme.check(seed_directory / name)
    moved_path = seed_directory / unicodedata.normalize(normalization, f"Été 2019/l'île {referenced_name}")
    moved_path.parent.mkdir()
    (seed_directory / referenced_name).rename(moved_path)
    path = quote + path_template.format(referenced_name) + quote
    path = path.replace("\\", "\\\\") if name.endswith(".toml") else path
    text = (SEED_DIRECTORY / name).read_text("utf-8")
    (seed_directory / name).write_text(
        re.sub(rf"\b{referenced_name}(?![=\w])", lambda _: path, text), "utf-8"
    )
    assert phydeme.check(seed_directory / name) == expected


@pytest.mark.parametrize(
    ("name", "replacement", "cause"),
    [
        ("alignment.fasta", (">Zoé 1", "Zoé 1"), "line 1: 'Zoé 1' does not start"),
        ("alignment.fasta", (">Zoé 1\nACGTACGTTA\n", ""), "line 1: 'CCGR-A' does not start"),
        ("trees.nwk", ("(('Zoé 1':0.1,nord_2:2e-2)", "nord_2:2e-2)"), "line 1"),
        ("partitions.txt", ("1 = ", "1 "), "line 1: cannot read"),
        ("regions.bed", ("\t0\t3", "\t0.5\t3.5"), "line 1: expected a contig"),
        ("geofile", ("2.5", "2,5"), "line 2: expected a name and distances"),
        ("parmfile", ("menu=NO", "use-M NO"), "line 1: use-m has no value"),
        ("microsatellites.infile", ("     102.106 156.150", "\t102.11\t156.15"), "dropped its last zeros"),
        ("map.csv", ("sud_1", "SUD 1"), "'SUD 1' is spelled 'sud_1' in the data"),
        ("demes.toml", ('"map.csv"', '"C:\\Users\\map.csv"'), "line 3: .*single quotes"),
        ("demes.toml", ('"map.csv"', "“map.csv”"), "line 3: .*straight quotes"),
        ("demes.toml", ("seed = 3", "seed = 3\nSeed = 4"), "seed is defined twice"),
    ],
)
def test_a_malformed_row_is_not_parsed_as_a_title_or_another_name(seed_directory, name, replacement, cause):
    (seed_directory / name).write_text(
        (SEED_DIRECTORY / name).read_text("utf-8").replace(*replacement), "utf-8"
    )
    with pytest.raises(InputError, match=cause):
        READERS[name](seed_directory / name)


def test_a_species_name_may_be_the_title():
    assert preprocess_text("F. oxysporum\n>a\nACGT\n") == "\n>a\nACGT\n"
