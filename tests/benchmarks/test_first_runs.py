from benchmarks import commands
from benchmarks.comparisons import CaseContext, ProgramRuns
from benchmarks.runs import RunCache


def test_second_marker_row_measures_only_the_run_after_the_sequence_run(tmp_path, monkeypatch):
    calls = []

    def simulate_infile(out, **_):
        out.mkdir()
        (out / "infile").touch()

    def record_command(command, directory, _expected_statuses):
        infile = command[command.index("demes") + 1]
        calls.append((directory, command[1], (directory / infile).is_file()))
        return {"cpu": {"sequences.infile": 60, "data/infile": 7}[infile]}

    monkeypatch.setattr(commands, "simulate_demes", simulate_infile)
    monkeypatch.setattr(commands, "measure_command", record_command)
    runs = ProgramRuns(RunCache(tmp_path), None)
    context = CaseContext(tmp_path, runs, runs, runs.cache, 0, 0)

    (row,) = commands.FirstRunBenchmark({}, "sequences.infile", {}).compute_rows(context)

    assert row.phydeme.value == 7
    job_directory = tmp_path / "second-marker"
    assert calls == [
        (job_directory, "PHYDEME_CACHE=cache", False),
        (job_directory, "PHYDEME_CACHE=cache", True),
    ]
