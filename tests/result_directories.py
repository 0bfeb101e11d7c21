"""Small analyses, and operations on their result directories."""

import os

import phydeme
from phydeme.mcmc.checkpoints.file_format import read_checkpoint, write_checkpoint

SEQUENCES = {
    "a": "ACGTACGTAAGT",
    "b": "ACGTACGTACGT",
    "c": "ACTTACGAACGT",
    "d": "GCTTACGAACGA",
    "e": "GCTTACGAATGA",
}
OTHER_SEQUENCES = SEQUENCES | {"a": "TTGTACGTAAGT"}
POPULATIONS = {"a": "North", "b": "North", "c": "South", "d": "South", "e": "South"}
CALL_OPTIONS = {"quiet": True, "report": False, "workers": 1}
OPTIONS = {"model": "JC", "seed": 1, "ess": 10, "steps": 3000, "chains": 1, **CALL_OPTIONS}


def run_tree(output_directory, sequences=SEQUENCES, **options):
    return phydeme.tree(sequences, out=output_directory, **OPTIONS | options)


def run_demes(output_directory, **options):
    return phydeme.demes(
        {"locus": SEQUENCES},
        populations=POPULATIONS,
        out=output_directory,
        **OPTIONS | {"steps": 500} | options,
    )


def start_comparison(output_directory, **options):
    """Run a comparison with `max_time` 0, so that only the first candidate writes a checkpoint."""
    return run_tree(output_directory, **{"model": ["JC", "K80"], "max_time": 0} | options)


def take_snapshot(directory):
    """Map each path in `directory` to its content, its link target or, for a directory, None."""
    snapshot = {}
    for path in directory.rglob("*"):
        if path.is_symlink():
            snapshot[path] = os.fspath(path.readlink())
        else:
            snapshot[path] = path.read_bytes() if path.is_file() else None
    return snapshot


def edit_checkpoint(directory, mutate_checkpoint):
    checkpoint = read_checkpoint(directory / "checkpoint.npz")
    mutate_checkpoint(checkpoint)
    with (directory / "checkpoint.npz").open("wb") as file:
        write_checkpoint(file, checkpoint)


def convert_to_legacy(directory):
    """Convert `directory` to the layout of 0.1: a lock file, and no manifest, identity or checksum."""

    def remove_new_keys(checkpoint):
        del checkpoint["identity"], checkpoint["sha256"]

    for manifest_path in list(directory.rglob(".phydeme-manifest.json")):
        manifest_path.unlink()
        (manifest_path.parent / ".lock").touch()
        if (manifest_path.parent / "checkpoint.npz").exists():
            edit_checkpoint(manifest_path.parent, remove_new_keys)
