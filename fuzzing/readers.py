"""The reader of each small valid file in `seeds/`. No reader samples or compiles."""

import shutil
from collections.abc import Callable
from dataclasses import fields, is_dataclass
from pathlib import Path
from typing import Any

import numpy as np

import phydeme
from phydeme.config.reader_options import ReaderOptions
from phydeme.config.substitution_model import parse_model
from phydeme.formats.alignments import read_alignment
from phydeme.formats.loci import read_loci
from phydeme.formats.mrbayes.partition_files import read_partitions
from phydeme.formats.mrbayes.samples import read_parameters
from phydeme.formats.nexus.tree_files import read_trees
from phydeme.workflow.analysis_file import read_analysis

SEED_DIRECTORY = Path(__file__).with_name("seeds")
Reader = Callable[[Path], object]


def _create_loci_reader(data_name: str, map_name: str | None = None, **options: str) -> Reader:
    """All file names are resolved in the directory of the reader's `path`."""

    def read_data_file(path: Path) -> object:
        resolved_options: dict[str, Any] = {
            name: path.with_name(value) if name in ("dates", "regions") else value
            for name, value in options.items()
        }
        map_path = path.with_name(map_name) if map_name else None
        return read_loci([path.with_name(data_name)], map_path, ReaderOptions(**resolved_options))

    return read_data_file


def _read_partition_file(path: Path) -> object:
    return read_partitions(path, 16, lambda spec: parse_model(spec, None))


def _read_geofile(path: Path) -> object:
    """A geofile is read through the parmfile that refers to it."""
    return read_analysis(path.with_name("parmfile"), {"seed": 1})


def _check_analysis(path: Path) -> object:
    """Also build the model, so that option values such as priors and models are parsed."""
    return phydeme.check(path)


INFILES = [f"{name}.infile" for name in ("sequences", "mixed", "microsatellites", "allozymes", "hapmap")]
READERS: dict[str, Reader] = {
    **dict.fromkeys(("alignment.fasta", "interleaved.phy", "strict.phy", "matrix.nex"), read_alignment),
    **dict.fromkeys(("trees.nwk", "trees.nex"), read_trees),
    **dict.fromkeys(("partitions.txt", "partitions.nex"), _read_partition_file),
    **{name: _create_loci_reader(name) for name in INFILES},
    "genepop.gen": _create_loci_reader("genepop.gen", repeat_lengths="2,3"),
    "snps.genepop": _create_loci_reader("snps.genepop"),
    **{name: _create_loci_reader(name, "map.csv") for name in ("loci.phy", "stacks.fa")},
    "map.csv": _create_loci_reader("alignment.fasta", "map.csv"),
    "dated_map.csv": _create_loci_reader("alignment.fasta", "dated_map.csv", date_unit="years"),
    "datefile": _create_loci_reader("sequences.infile", dates="datefile"),
    "calls.vcf": _create_loci_reader("calls.vcf", "map.csv"),
    "regions.bed": _create_loci_reader(
        "calls.vcf", "map.csv", regions="regions.bed", absent_sites="invariant"
    ),
    "geofile": _read_geofile,
    "run1.p": read_parameters,
    **dict.fromkeys(("block.nex", "parmfile", "demes.toml", "tree.toml"), _check_analysis),
}


def copy_seeds(directory: Path) -> Path:
    """Copy all seed files into `directory`, since a seed file can refer to others."""
    return shutil.copytree(SEED_DIRECTORY, directory, dirs_exist_ok=True)


def convert_to_comparable(value: Any) -> Any:
    """Convert a reader's result to built-in types that compare by value."""
    if is_dataclass(value):
        return {field.name: convert_to_comparable(getattr(value, field.name)) for field in fields(value)}
    if isinstance(value, dict):
        return {key: convert_to_comparable(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return list(map(convert_to_comparable, value))
    return repr(value.tolist()) if isinstance(value, np.ndarray) else value
