import doctest
import functools
import re
import shlex
from pathlib import Path

import pytest

import phydeme
from docs.make_reference import REFERENCE_PATH, format_reference
from phydeme.cli import build_app, execute_command

ROOT = Path(__file__).parent.parent
PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]
SAMPLING_COMMANDS = ("tree", "demes", "run", "resume")


def read_code_blocks(page, language):
    return re.findall(rf"^```{language}\n(.*?)^```", page.read_text(), re.MULTILINE | re.DOTALL)


def read_commands(page):
    lines = "".join(read_code_blocks(page, "sh")).replace("\\\n", " ").splitlines()
    return [shlex.split(line, comments=True)[1:] for line in lines if re.match(r"phydeme [a-z]", line)]


@pytest.mark.parametrize("page", [page for page in PAGES if read_commands(page)], ids=lambda page: page.name)
def test_documented_commands_run(page, tmp_path, monkeypatch):
    """Sampling has a short timeout. A command that needs external files or a cluster is only parsed."""
    monkeypatch.chdir(tmp_path)
    is_self_contained = ["examples"] in read_commands(page)
    if not is_self_contained:
        phydeme.examples()
    for arguments in read_commands(page):
        _, bound_arguments, _ = build_app(arguments).parse_args(arguments, exit_on_error=False)
        input_paths = []
        for value in bound_arguments.args:
            input_paths += value if isinstance(value, list) else [value]
        is_runnable = all(Path(path).exists() for path in input_paths) and "--cluster" not in arguments
        if not is_self_contained and not is_runnable:
            continue
        if arguments[0] in SAMPLING_COMMANDS:
            arguments += ["--no-report", "--workers", "1"]
            if "--max-time" not in arguments:
                arguments += ["--max-time", "0.2s"]
        assert execute_command(arguments) in (0, 3), arguments


def test_documented_python_code_runs(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for name in ("tree", "demes"):
        run_short_analysis = functools.partial(
            getattr(phydeme, name), steps=3000, ess=10, workers=1, report=False
        )
        monkeypatch.setattr(phydeme, name, run_short_analysis)
    exec("\n".join(read_code_blocks(ROOT / "docs/python.md", "python")), {})
    assert Path("joint.pdf").exists()


def test_reference_page_matches_generated_text():
    assert REFERENCE_PATH.read_text() == format_reference(), "run `python docs/make_reference.py`"


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_link_targets_exist(page):
    for file, anchor in re.findall(r"\]\((?!http)([\w./-]+\.\w+)?(?:#([\w-]+))?\)", page.read_text()):
        target = page.parent / file if file else page
        assert target.exists()
        if anchor:
            headings = re.findall(r"^#+ (.*)", target.read_text(), re.MULTILINE)
            assert anchor in [
                re.sub(r"[^\w -]", "", heading).lower().replace(" ", "-") for heading in headings
            ]


def test_comparison_page_doctests_pass():
    doctest_result = doctest.testfile(str(ROOT / "docs/comparison.md"), module_relative=False)
    assert doctest_result.attempted > 0
    assert doctest_result.failed == 0


def test_example_files_are_readable():
    assert "10 taxa, 600 sites" in phydeme.check(ROOT / "examples/alignment.fasta")
    assert "10 loci" in phydeme.check(ROOT / "examples/two_populations.infile")


def test_demes_commands_run_with_default_options(tmp_path):
    infile = str(ROOT / "examples/two_populations.infile")
    assert execute_command(["simulate", "demes", "--out", str(tmp_path / "data")]) == 0
    assert (
        execute_command(
            ["demes", infile, "--max-time", "0s", "--no-report", "--out", str(tmp_path / "result")]
        )
        == 3
    )
