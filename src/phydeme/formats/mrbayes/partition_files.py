"""Partition files: NEXUS `sets` blocks, IQ-TREE's with a model for each set, and RAxML's lines."""

import re
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, field
from itertools import pairwise
from pathlib import Path, PureWindowsPath

from phydeme.config.options import AUTO, Partition
from phydeme.errors import InputError, locate_errors
from phydeme.formats.mrbayes.model_spellings import is_model_syntax, translate_model
from phydeme.formats.nexus.blocks import Command, is_nexus, parse_blocks, parse_options, select_commands
from phydeme.formats.nexus.mrbayes_keywords import SETTING_COMMANDS
from phydeme.formats.nexus.site_sets import Indices, format_set, normalize_identifier, parse_set
from phydeme.formats.nexus.tokens import expand_abbreviation, unquote
from phydeme.formats.text.decoding import FilePath, format_excerpt, list_content_lines, read_text
from phydeme.formats.text.text_preprocessing import strip_title

ModelValidator = Callable[[str], object]  # raises InputError for an invalid model
_DATA_TYPES = ("DNA", "AA", "PROT", "PROTEIN", "BIN", "MULTI", "MORPH", "AUTO")  # these imply no model
_RAXML_ROW = re.compile(r"((?:[^,{}=]|\{[^{}]*\})++),([^=]++)=(.*)")
_ROW_START = re.compile(r".*=")
_MALFORMED_ROW = re.compile(r".*\d\s*+-\s*+[\d.]")
_BRACED_GROUP = re.compile(r"\{[^{}]*+\}")
# IQ-TREE's charset is `[alignment file:] [data type,] sites`.
_CHARSET_TYPE = re.compile(r"\s*+([A-Za-z]\w*+)\s*+,")
_UNSUPPORTED_TYPE = re.compile(r"(?:CODON|NT2AA)\d*", re.IGNORECASE)
_PARTITION_RATE = re.compile(r"\{\s*+[\d.][\d.eE+-]*+\s*+\}\s*+\Z")


@dataclass
class PartitionFile:
    partitions: list[Partition]
    notes: list[str] = field(default_factory=list)


def _parse_model_label(label: str, validate_model: ModelValidator) -> str:
    """Return `label` in phydeme's model syntax. RAxML writes +F as the suffix F, and +FO as the suffix X."""
    model = translate_model(label)
    if model.upper() in (*_DATA_TYPES, "DNAF", "DNAX"):
        return AUTO
    with suppress(InputError):
        validate_model(model[:-1])
        if model[-1] in "FfXx" and model[:-1].isalnum():
            return model[:-1] + ("+F" if model[-1] in "Ff" else "+FO")
    validate_model(model)
    return model


def _parse_raxml_partitions(
    text: str, file: FilePath, site_count: int, validate_model: ModelValidator
) -> list[Partition]:
    partitions = []
    for line_number, line in list_content_lines(strip_title(text, _ROW_START, _MALFORMED_ROW)):
        with locate_errors(file, line_number):
            if row := line.strip().rstrip(",;\t "):  # spreadsheets pad rows with separators
                if not (match := _RAXML_ROW.fullmatch(row)):
                    raise InputError(
                        f"cannot read {format_excerpt(line)}. Write lines like 'DNA, gene1 = 1-500'."
                    )
                members = format_set(parse_set(match[3], site_count, {}))
                model = _parse_model_label(match[1], validate_model)
                partitions.append(Partition(match[2].strip(), members, model))
    return partitions


def _split_subsets(body: str) -> list[tuple[str, str]]:
    """Split `label: members, label: members` into pairs. Members and braces may also contain commas."""
    masked_body = _BRACED_GROUP.sub(lambda match: "_" * len(match[0]), body)
    colon_offsets = [match.start() for match in re.finditer(":", masked_body)]
    comma_offsets = [masked_body.rfind(",", start, end) for start, end in pairwise(colon_offsets)]
    if not colon_offsets or -1 in comma_offsets:
        raise InputError(f"cannot read {format_excerpt(body)}. Write subsets like 'HKY:gene1, GTR:gene2'.")
    spans = zip([-1, *comma_offsets], colon_offsets, [*comma_offsets, len(body)], strict=True)
    return [
        (body[start + 1 : colon_offset], body[colon_offset + 1 : end]) for start, colon_offset, end in spans
    ]


def _is_model(label: str, validate_model: ModelValidator) -> bool:
    try:
        _parse_model_label(label, validate_model)
    except InputError:
        return is_model_syntax(label)
    return True


class _NexusReader:
    """Collects the charsets and the partitioning schemes of a NEXUS file, command by command."""

    def __init__(self, site_count: int, validate_model: ModelValidator, alignment_path: FilePath | None):
        self.site_count = site_count
        self.validate_model = validate_model
        self.alignment_path = alignment_path
        self.charsets: dict[str, Indices] = {}
        self.charset_partitions: dict[str, Partition] = {}
        # By command name: each scheme's name, line number and content.
        self.schemes: dict[str, list[tuple[str, int, PartitionFile]]] = {"charpartition": [], "partition": []}
        self.starred_names: set[str] = set()
        self.active_name = ""  # from `set partition`

    def read_command(self, command: Command) -> None:
        header, _, body = command.text.partition("=")
        name = unquote(header.strip("* \t\r\n"))
        if command.name == "charset":
            self.charsets[normalize_identifier(name)] = sites = self.parse_charset(body)
            self.charset_partitions[normalize_identifier(name)] = Partition(name, format_set(sites))
        elif command.name in self.schemes:
            parse_scheme = (
                self.parse_charpartition if command.name == "charpartition" else self.parse_partition
            )
            self.schemes[command.name].append(
                (normalize_identifier(name), command.line_number, parse_scheme(body))
            )
            if "*" in header:
                self.starred_names.add(normalize_identifier(name))
        elif command.name == "set":
            for key, value in parse_options(command):
                if expand_abbreviation(key, ("partition", "precision")) == "partition":
                    self.active_name = normalize_identifier(value)

    def parse_charset(self, body: str) -> Indices:
        file_name, _, body = body.rpartition(":")
        file_name = PureWindowsPath(unquote(file_name.strip())).name  # accepts both path separators
        if file_name and file_name != Path(self.alignment_path or "").name:
            raise InputError(
                f"the sites of this charset are in another alignment, {format_excerpt(file_name)}. "
                "Concatenate the alignments, and specify the sites in the concatenation without a file name."
            )
        if (match := _CHARSET_TYPE.match(body)) and normalize_identifier(match[1]) not in self.charsets:
            if _UNSUPPORTED_TYPE.fullmatch(match[1]):
                raise InputError(
                    f"the data type {match[1]} requires codon data or their translation, which phydeme does "
                    "not support. Write DNA for a nucleotide model."
                )
            if match[1].upper() in _DATA_TYPES:
                body = body[match.end() :]
        return parse_set("1-." if body.strip() == "*" else body, self.site_count, self.charsets)

    def create_partition(self, name: str, members: str, model: str = AUTO) -> Partition:
        return Partition(name, format_set(parse_set(members, self.site_count, self.charsets)), model)

    def parse_partition(self, body: str) -> PartitionFile:
        """Parse MrBayes' `count: members, members`."""
        subset_texts = [" ".join(text.split()) for text in body.partition(":")[2].split(",")]
        return PartitionFile([self.create_partition(text[:40], text) for text in subset_texts])

    def parse_charpartition(self, body: str) -> PartitionFile:
        """The labels are models in IQ-TREE's files and names in other programs'; a file never mixes them."""
        subsets = [(unquote(label.strip()), members) for label, members in _split_subsets(body)]
        has_models = any(
            normalize_identifier(label) not in self.charsets and _is_model(label, self.validate_model)
            for label, _ in subsets
        )
        scheme = PartitionFile([])
        for label, members in subsets:
            if _PARTITION_RATE.search(members):
                scheme.notes = [
                    "The partition rates in braces are IQ-TREE's initial values, and are not used: "
                    "the rate multipliers are estimated."
                ]
            members = _PARTITION_RATE.sub("", members).strip()
            if has_models:
                model = _parse_model_label(label, self.validate_model)
                scheme.partitions.append(self.create_partition(members[:40], members, model))
            else:
                scheme.partitions.append(self.create_partition(label, members))
        return scheme


def _parse_nexus_partitions(
    text: str,
    file: FilePath,
    site_count: int,
    validate_model: ModelValidator,
    alignment_path: FilePath | None,
) -> PartitionFile:
    reader = _NexusReader(site_count, validate_model, alignment_path)
    is_alignment_file = alignment_path is not None and Path(file).resolve() == Path(alignment_path).resolve()
    for command in select_commands(parse_blocks(text, file), "sets", "assumptions", "mrbayes"):
        with locate_errors(file, command.line_number):
            if command.name in SETTING_COMMANDS and command.name != "execute" and not is_alignment_file:
                raise InputError(
                    f"'{command.name}' changes the data or the model, and --partitions reads only the "
                    "partitions. Remove it, or start the block with 'execute ALIGNMENT;' and run this file."
                )
            reader.read_command(command)
    schemes = reader.schemes["charpartition"] or reader.schemes["partition"]
    selected_names = reader.starred_names or {reader.active_name}
    schemes = [scheme for scheme in schemes if scheme[0] in selected_names] or schemes
    if len(schemes) > 1:
        raise InputError(
            "this is a second charpartition or partition. Keep one, or mark it with '*'.",
            file=file,
            line=schemes[1][1],
        )
    return schemes[0][2] if schemes else PartitionFile(list(reader.charset_partitions.values()))


def read_partitions(
    path: FilePath, site_count: int, validate_model: ModelValidator, alignment_path: FilePath | None = None
) -> PartitionFile:
    text = read_text(path)
    if is_nexus(text):
        content = _parse_nexus_partitions(text, path, site_count, validate_model, alignment_path)
    else:
        content = PartitionFile(_parse_raxml_partitions(text, path, site_count, validate_model))
    if not content.partitions:
        raise InputError(
            "the file defines no partition. Add charsets, or lines like 'DNA, gene1 = 1-500'.", file=path
        )
    return content
