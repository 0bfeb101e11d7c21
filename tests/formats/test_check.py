"""`phydeme check` with the reader options."""

from importlib.util import find_spec

import pytest

import phydeme
from fuzzing.readers import SEED_DIRECTORY
from phydeme.cli import execute_command
from phydeme.errors import InputError

requires_cyvcf2 = pytest.mark.skipif(not find_spec("cyvcf2"), reason="cyvcf2 is not installed")


@pytest.mark.parametrize(
    ("arguments", "expected"),
    [
        ("alignment.fasta --populations map.csv", "Côte Nord: 2 sequences"),
        ("alignment.fasta --populations map.csv --ploidy 2", "phase is sampled: 1"),
        ("alignment.fasta strict.phy --populations map.csv --subset 1", "2 loci of 16 sites"),
        ("alignment.fasta --populations dated_map.csv --date-unit years", "Ages of the samples: 0 to 28.59"),
        ("sequences.infile --dates datefile", "Ages of the samples: 0 to 300"),
        ("sequences.infile --marker unlinked-snp", "SNPs: 16 loci"),
        ("genepop.gen --repeat-lengths 2,3", "repeats of 2 and 3 bases"),
        ("demes.toml --subset 1", "keeps at most 1 individuals"),
        ("block.nex", "GTR+I+G4"),
        pytest.param(
            "calls.vcf --populations map.csv --regions regions.bed --absent-sites invariant",
            "2 loci of 2 to 3 sites",
            marks=requires_cyvcf2,
        ),
        pytest.param(
            "calls.vcf --populations map.csv --marker snp --window 2 --window-step 4",
            "SNPs: 2 loci of 1 sites",
            marks=requires_cyvcf2,
        ),
    ],
)
def test_data_are_described_as_demes_reads_them(monkeypatch, capsys, arguments, expected):
    monkeypatch.chdir(SEED_DIRECTORY)
    assert execute_command(["check", *arguments.split()]) == 0
    assert expected in capsys.readouterr().out


def test_invalid_reader_options_are_rejected():
    with pytest.raises(InputError, match="`ploidy`: input should be greater"):
        phydeme.check(SEED_DIRECTORY / "sequences.infile", ploidy=0)
    with pytest.raises(InputError, match="`window` is for VCF files"):
        phydeme.check(SEED_DIRECTORY / "sequences.infile", window=100)
    with pytest.raises(TypeError, match="ess"):
        phydeme.check(SEED_DIRECTORY / "sequences.infile", ess=100)


def test_an_analysis_file_is_detected_by_its_content(write_input):
    text = f"analysis = 'demes'\ndata = '{SEED_DIRECTORY / 'sequences.infile'}'\n"
    assert "theta[Sud]" in phydeme.check(write_input(text, "analysis.toml.txt"))


def test_cyclic_execute_commands_are_rejected(tmp_path):
    for name, next_name in (("a.nex", "b.nex"), ("b.nex", "./c.nex"), ("c.nex", "A.NEX")):
        (tmp_path / name).write_text(f"#NEXUS\nbegin mrbayes;\nexecute {next_name};\nend;\n")
    with pytest.raises(InputError, match=r"(?i)c\.nex, line 3: a\.nex executes itself"):
        phydeme.check(tmp_path / "a.nex")


def test_exponentially_many_execute_commands_are_rejected(tmp_path):
    for index in range(40):
        command = f"execute {index + 1}.nex;" * 2 if index < 39 else ""
        (tmp_path / f"{index}.nex").write_text(f"#NEXUS\nbegin mrbayes;\n{command}\nend;\n")
    with pytest.raises(InputError, match="more than 100 files"):
        phydeme.check(tmp_path / "0.nex")
