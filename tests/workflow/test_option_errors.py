"""Errors name the flag on the command line, the keyword in Python, and the key and line in a TOML file."""

import pytest

import phydeme
from phydeme.cli import execute_command
from phydeme.config.option_errors import OptionSources, translate_error
from phydeme.errors import InputError

INFILE = "2 1\n4\n2 A\na1        ACGT\na2        ACGA\n2 B\nb1        ACTT\nb2        ACTT\n"
FASTA = ">a\nACGT\n>b\nACGA\n>c\nACTT\n>d\nAGTT\n"
INPUTS = {"tree": ("alignment", "data.fasta"), "demes": ("data", "data.infile")}
INVALID_OPTIONS = [
    ("demes", "theta_prior", "nonsense(1)"),
    ("demes", "migration_prior", "exponential(10)"),
    ("demes", "prior", "theta[A]=uniform(2,1)"),
    ("demes", "model", "HKY+Q"),
    ("demes", "migration", "symetrics"),
    ("demes", "generation_time", 5),
    ("demes", "burn_in", 0.95),
    ("tree", "model", "NONSENSE"),
    ("tree", "branch_prior", "exponential(10)"),
    ("tree", "outgroup", "absent"),
    ("tree", "topology", "absent.nwk"),
    ("tree", "max_time", "soon"),
    ("tree", "temperatures", "2,1"),
]


@pytest.fixture(autouse=True)
def input_files(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "data.infile").write_text(INFILE)
    (tmp_path / "data.fasta").write_text(FASTA)


def write_analysis(directory, command, *lines):
    """Write a.toml, in which `lines` start at line 3."""
    key, file = INPUTS[command]
    (directory / "a.toml").write_text("\n".join([f'analysis = "{command}"', f'{key} = "{file}"', *lines]))


def get_command_error(capsys, *arguments):
    assert execute_command(list(map(str, arguments))) == 2
    return capsys.readouterr().err.removeprefix("phydeme: ")


def get_python_error(function, *args, **kwargs):
    with pytest.raises(InputError) as raised:
        function(*args, **kwargs)
    return str(raised.value)


@pytest.mark.parametrize(("command", "name", "value"), INVALID_OPTIONS)
def test_each_interface_names_an_invalid_option(tmp_path, capsys, command, name, value):
    flag, file = "--" + name.replace("_", "-"), INPUTS[command][1]
    assert flag in get_command_error(capsys, command, file, flag, value)

    message = get_python_error(getattr(phydeme, command), file, **{name: value})
    assert f"`{name}" in message and "--" not in message

    write_analysis(tmp_path, command, "# a comment", f"{name} = {value!r}")
    for message in (get_command_error(capsys, "run", "a.toml"), get_python_error(phydeme.check, "a.toml")):
        assert message.startswith("a.toml, line 4: ")
        assert f"`{name}" in message and "--" not in message


def test_overridden_key_is_named_as_the_argument(tmp_path, capsys):
    write_analysis(tmp_path, "tree", "ess = 100")
    assert get_command_error(capsys, "run", "a.toml", "--ess", 1).startswith("--ess: ")
    assert get_python_error(phydeme.run, "a.toml", ess=1).startswith("`ess`: ")


def test_each_invalid_key_has_its_line(tmp_path, capsys):
    write_analysis(tmp_path, "tree", "Burn-In = 2", "modle = 'JC'")
    message = get_command_error(capsys, "run", "a.toml")
    assert message.startswith("a.toml, line 3: `burn_in`: ")
    assert "`modle` (line 4): there is no such option; did you mean `model`?" in message


def test_invalid_value_in_a_table_has_its_line(tmp_path, capsys):
    write_analysis(tmp_path, "tree", "[[partitions]]", "name = 'p'", "sites = '1-4'", "model = 'NONSENSE'")
    assert get_command_error(capsys, "run", "a.toml").startswith("a.toml, line 6: `partitions`: ")


def test_resume_names_the_key_in_the_result_directory(tmp_path, capsys):
    (tmp_path / "data.npz").touch()
    write_analysis(tmp_path, "tree", "runs = 0")
    (tmp_path / "a.toml").rename("analysis.toml")
    message = get_command_error(capsys, "resume", tmp_path)
    assert message.startswith(f"{tmp_path / 'analysis.toml'}, line 3: `runs`: ")


@pytest.mark.parametrize(
    ("message", "expected"),
    [
        ("Pass --marker snp or --ploidy 2.", "Pass `marker='snp'` or `ploidy=2`."),
        ("Use --migration-prior-on 4Nm, or --force.", "Use `migration_prior_on='4Nm'`, or `force=True`."),
        ("MrBayes' files need --out, as Stacks' do.", "MrBayes' files need `out`, as Stacks' do."),
        ("no taxon 'it's --seed'. Use --delete.", "no taxon 'it's --seed'. Use `delete`."),
        ("Run `phydeme resume --ess 9` or Stacks' --fasta-samples on a/--out.", None),
    ],
)
def test_only_unquoted_option_names_are_translated(message, expected):
    error = translate_error(InputError(message, file="x --out y", line=2), OptionSources())
    assert str(error) == f"x --out y, line 2: {expected or message}"
