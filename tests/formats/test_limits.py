"""Oversized and malicious files, read by `phydeme check` in a process that has 4 GiB of address space."""

import gzip
import multiprocessing
import sys
from concurrent.futures import ProcessPoolExecutor
from importlib.util import find_spec

import pytest

import phydeme
from fuzzing.readers import SEED_DIRECTORY, copy_seeds
from phydeme.errors import InputError

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="other systems do not enforce RLIMIT_AS")
requires_cyvcf2 = pytest.mark.skipif(not find_spec("cyvcf2"), reason="cyvcf2 is not installed")
BILLION, MILLION = "1000000000", 10**6
TIMEOUT_SECONDS = 30  # each case takes at most a few seconds
VCF_TEXT = (SEED_DIRECTORY / "calls.vcf").read_text("utf-8")
VCF_HEADER = VCF_TEXT.partition("\nchr1\t1")[0].replace(",length=8", "") + "\n"


@pytest.fixture(scope="module")
def input_checker():
    """A function that calls `phydeme.check` in a subprocess with memory and CPU limits."""
    import resource

    memory_limit = (resource.RLIMIT_AS, (4 * 2**30,) * 2)
    with ProcessPoolExecutor(
        1, multiprocessing.get_context("spawn"), resource.setrlimit, memory_limit
    ) as pool:
        # Without a CPU limit, an infinite loop would block the pool's shutdown.
        pool.submit(resource.setrlimit, resource.RLIMIT_CPU, (10 * TIMEOUT_SECONDS,) * 2)
        yield lambda path, **options: pool.submit(phydeme.check, path, **options).result(TIMEOUT_SECONDS)


@pytest.fixture
def input_directory(tmp_path):
    yield copy_seeds(tmp_path)
    for path in tmp_path.iterdir():  # pytest would retain these large files
        path.unlink()


@pytest.mark.parametrize(
    "template",
    [
        ">a\n{0}\n>b\n{0}\n>c\n{0}\n",
        "3 6000000\na {0}\nb {0}\nc {0}\n",
        "#NEXUS\nbegin data; dimensions ntax=3 nchar=6000000; matrix\na {0}\nb {0}\nc {0};\nend;\n",
        "2 1\n6000000\n2 North\na         {0}\nb         {0}\n1 South\nc         {0}\n",
    ],
    ids=["FASTA", "PHYLIP", "NEXUS", "infile"],
)
def test_a_row_of_six_million_sites_is_read(input_checker, input_directory, template):
    (input_directory / "long").write_text(template.format("ACGT" * 1_500_000))
    assert "6,000,000 sites" in input_checker(input_directory / "long")


def write_modified_seed(directory, file_name, old_text, new_text):
    """Replace the first `old_text` in a seed file, and return the path of the input that reads it."""
    text = (SEED_DIRECTORY / file_name).read_text("utf-8")
    assert old_text in text
    (directory / file_name).write_text(text.replace(old_text, new_text, 1), "utf-8")
    return directory / ("tree.toml" if file_name == "partitions.txt" else file_name)


@pytest.mark.parametrize(
    ("file_name", "old_text", "template", "expected_message"),
    [
        ("matrix.nex", "ntax=4", "ntax={}", "line"),
        ("matrix.nex", "nchar=12", "nchar={}", "line 7: .* declares 1000000000"),
        ("strict.phy", "4 16", "{} 16", "line 1: the header declares 1000000000 taxa"),
        ("strict.phy", "4 16", "4 {}", "line 2: .* declares 1000000000"),
        ("sequences.infile", "2 2 two", "{} 2 two", "line 1: .* populations"),
        ("sequences.infile", "2 2 two", "2 {} two", "line 2: line 1 declares 1000000000 loci"),
        ("sequences.infile", "12 4", "{} 4", "line 4: .* declares 1000000000"),
        ("sequences.infile", "2 2 Côte", "{} 2 Côte", "line [36]: .*Côte Nord"),
        ("mixed.infile", "[2](s4)", "[{}](s4)", "line 2: .*limit"),
        ("mixed.infile", "[2](s4)", "[2](s{})", "line 6"),
        ("microsatellites.infile", "2 2 .", "2 {} .", "line 1: .*limit"),
        ("microsatellites.infile", "2 Côte", "{} Côte", "line 3: .* declares 1000000000 rows"),
        ("hapmap.infile", "3 C 1 4", "999999999 C 1 {}", "line 3: .*limit"),
        ("parmfile", "PARAM:2:{0 0.01}", "PARAM:{}", "epoch"),
        ("parmfile", "YES:3", "YES:{}", "runs"),
    ],
)
def test_a_count_of_a_billion_is_rejected(
    input_checker, input_directory, file_name, old_text, template, expected_message
):
    path = write_modified_seed(input_directory, file_name, old_text, template.format(BILLION))
    with pytest.raises(InputError, match=expected_message):
        input_checker(path)


@pytest.mark.parametrize(
    ("file_name", "anchor_text", "bracket"),
    [
        ("trees.nwk", "nord_2", "("),
        ("trees.nwk", "nord_2", "["),
        ("trees.nex", "3:0.3", "("),
        ("matrix.nex", "nested", "["),
        ("matrix.nex", "AG}", "{"),
        ("matrix.nex", "dna:", "("),
        ("block.nex", "wag", "("),
        ("block.nex", "1,2", "("),
        ("parmfile", "*c", "{"),
        ("parmfile", "1 4}", "{"),
        ("parmfile", "0 0.01}", "{"),
        ("mixed.infile", "cytb", "("),
        ("mixed.infile", "2](s4)", "["),
        ("partitions.txt", "2.5", "{"),
        ("demes.toml", "0.002", "["),
        ("demes.toml", "3\nploidy", "{a="),
        ("demes.toml", "seed", "a."),
        ("demes.toml", "shape", "("),
        ("demes.toml", "Sud->Côte Nord]", "["),
        ("demes.toml", "Sud->", "{"),
        ("demes.toml", "2.5", "{"),
        ("demes.toml", "G4", "+"),
        ("tree.toml", "rate=", "("),
        ("tree.toml", "'Zoé 1',nord", "("),
    ],
)
def test_a_million_open_brackets_are_rejected(
    input_checker, input_directory, file_name, anchor_text, bracket
):
    path = write_modified_seed(input_directory, file_name, anchor_text, bracket * MILLION + anchor_text)
    with pytest.raises(InputError) as exception_info:
        input_checker(path)
    assert len(str(exception_info.value)) < 2000


@pytest.mark.parametrize(
    ("prefix", "repeated_text"),
    [
        (">a\n", "A"),
        ("2 1\n4\n", "\n"),
        pytest.param("##fileformat=VCFv4.2\n", "##a=b\n", marks=requires_cyvcf2),
        pytest.param(VCF_HEADER, "A", marks=requires_cyvcf2),
        pytest.param(VCF_HEADER, "\n", marks=requires_cyvcf2),
        pytest.param(VCF_HEADER, "chr1\t1\t.\tA\t.\t.\t.\t.\tGT\t0\t0\t0\n", marks=requires_cyvcf2),
    ],
    ids=["row", "blank lines", "VCF header", "VCF row", "VCF blank lines", "VCF records"],
)
def test_a_gzip_bomb_is_rejected(input_checker, input_directory, prefix, repeated_text):
    """The decompressed size is slightly below the file size limit."""
    member = gzip.compress((repeated_text * (10**7 // len(repeated_text))).encode())
    (input_directory / "bomb.gz").write_bytes(gzip.compress(prefix.encode()) + member * 90)
    with pytest.raises(InputError, match=r"bomb\.gz.*limit"):
        input_checker(input_directory / "bomb.gz", populations=input_directory / "map.csv", marker="snp")


@requires_cyvcf2
@pytest.mark.parametrize("options", [{}, {"window": 1000}])
def test_a_vcf_over_the_site_limit_is_rejected(input_checker, input_directory, options):
    records = "".join(f"@\t{position}\t.\tA\t.\t.\t.\t.\tGT\t0\t0\t0\n" for position in range(1, 10**5 + 1))
    with (input_directory / "large.vcf").open("w", encoding="utf-8") as file:
        file.writelines([VCF_HEADER, *(records.replace("@", f"c{index}") for index in range(52))])
    with pytest.raises(InputError, match="more than 5,000,000 of the file's sites"):
        input_checker(input_directory / "large.vcf", populations=input_directory / "map.csv", **options)
