import pytest

from benchmarks import migrate, mrbayes
from benchmarks.runs import BenchmarkError


def test_mrbayes_splits_are_named_by_the_side_without_the_first_taxon(tmp_path):
    translation = "       1 Eel,\n       2 Dog,\n       3 Cat,\n       4 Bat,\n       5 Ant;\n"
    (tmp_path / "out.run1.t").write_text(
        f"#NEXUS\nbegin trees;\n   translate\n{translation}   tree gen.0 = (1,2);\n"
    )
    (tmp_path / "out.parts").write_text("[ID: 7]\nID\tPartition\n1\t.****\n6\t.**..\n7\t***..\n")
    (tmp_path / "out.tstat").write_text(
        "[ID: 7]\nID\t#obs\tProbability(=s)\tStddev(s)\n6\t\t300\t7.5e-01\t0.1\n7\t\t1\t2.5e-03\t0.0\n"
    )
    assert mrbayes.read_splits(tmp_path / "out") == {"Cat,Dog": 0.75, "Ant,Bat": 0.0025}


def test_mrbayes_log_evidence_is_parsed_for_each_run():
    progress_line = "   1 -7000.10 -7001.20\n"
    table = "  Run   Marginal likelihood (ln)\n  ---\n    1     -7268.50   \n    2     -7193.07   \n  ---\n"
    log_text = f"{progress_line}{table}  Mean:   -7193.76\n{progress_line}"
    assert mrbayes.parse_log_evidence(log_text) == [-7268.5, -7193.07]
    with pytest.raises(BenchmarkError, match="0 stepping-stone estimates"):
        mrbayes.parse_log_evidence(progress_line)


def test_migrate_draws_are_grouped_by_locus(tmp_path):
    path = tmp_path / "allfile"
    path.write_text(
        "# comment\nSteps\tLocus\tlnPost\tTheta_1\tM_2_1\tmL_harmonic\n"
        "50\t1\t5\t0.01\t100\t-9\t-8\n100\t1\t6\t0.02\t200\t-9\t-8\n50\t2\t7\t0.03\t300\t-9\t-8\n"
    )
    actual = [{name: list(draws) for name, draws in locus.items()} for locus in migrate.read_allfile(path)]
    assert actual == [{"Theta_1": [0.01, 0.02], "M_2_1": [100, 200]}, {"Theta_1": [0.03], "M_2_1": [300]}]


def test_microsatellite_infile_is_truncated_to_its_first_loci():
    infile_text = "m 1 2 . title\n2 A\nA1        14.15 11.19\nA2        12.13 19.17\n"
    assert migrate.truncate_loci(infile_text, 1) == "1 1 .\n2 A\nA1         14.15\nA2         12.13\n"


def test_sequence_infile_is_truncated_to_its_first_loci():
    infile_text = "2 2 title\n2 3\n2 1 far north\na AA\nb AC\na GGG\n1 2 south\nc AT\nc GGT\nd GGA\n"
    assert migrate.count_loci(infile_text) == 2
    assert migrate.truncate_loci(infile_text, 1) == "2 1\n2\n2 far north\na AA\nb AC\n1 south\nc AT\n"
