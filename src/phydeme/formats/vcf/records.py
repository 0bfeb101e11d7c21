"""Read the header and records of a VCF or BCF file with cyvcf2.

htslib accepts only strictly formatted text, buffers a line of any length, and is unsafe on a malformed record
of an undeclared contig. So line structure and contig names are checked first, and a file that an editor has
reformatted is passed to htslib as a normalized copy. Only htslib parses the records' fields.
"""

import re
import unicodedata
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, closing, contextmanager, suppress
from itertools import chain
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import numpy as np

from phydeme.errors import InputError
from phydeme.formats.text.decoding import format_excerpt, read_blocks, read_text
from phydeme.formats.text.text_preprocessing import split_cells

MAX_LINE_BYTES = 10**8  # also limits the total size of the header
MAX_HEADER_LINE_COUNT = 2_000_000
UNSPECIFIED_ALLELES = ("<NON_REF>", "<*>", "<X>")
_BCF_MAGIC = b"BCF\x02"
_VCF_SIGNATURE = re.compile(rb'(?:^|[\r\n])\W{0,3}?"?(?:##fileformat|#CHROM[ \t]+POS\s)', re.IGNORECASE)
# htslib takes a sample selection as one comma-separated string, in which ^ and - are operators.
_UNSELECTABLE_SAMPLE = re.compile(r",|^\^|^-$")
_MAX_ADDED_CONTIG_COUNT = 1000


def is_vcf(path: Path) -> bool:
    """Test only the first bytes, because the file may be too large to read as text."""
    prefix = next(read_blocks(path, 1024), b"")
    # Removing zero bytes reduces UTF-16 to ASCII.
    return prefix.startswith(_BCF_MAGIC) or bool(_VCF_SIGNATURE.search(prefix.replace(b"\0", b"")))


@contextmanager
def open_vcf(file: Path) -> Iterator["VcfFile"]:
    with ExitStack() as exit_stack:
        yield VcfFile(file, exit_stack)


class VcfFile:
    def __init__(self, file: Path, exit_stack: ExitStack):
        self._file = file
        self._parsed_path = file  # `file`, or a temporary copy
        self._exit_stack = exit_stack
        self._is_binary = next(read_blocks(file, len(_BCF_MAGIC)), b"") == _BCF_MAGIC
        if not self._has_normalized_header():
            self._write_normalized_copy()
        self._reader = self._open_reader()
        try:
            self.samples = [unicodedata.normalize("NFC", name) for name in self._reader.samples]
        except UnicodeDecodeError:
            raise InputError("the samples' names are not UTF-8. Rename them.", file=file) from None

    def get_contig_lengths(self) -> dict[str, int]:
        """Return the length of each contig in the header, or 0 if it is unspecified."""
        contigs = (line.info(extra=True) for line in self._reader.header_iter() if line.type == "CONTIG")
        length_fields = {contig.get("ID"): contig.get(b"length", b"") for contig in contigs}
        return {
            name: int(field[:18]) if field.isdigit() else 0 for name, field in length_fields.items() if name
        }

    def get_header_text(self) -> str:
        return str(self._reader.raw_header)

    def read_records(
        self, sample_indices: Sequence[int], check_record_count: Callable[[int], None]
    ) -> Iterator[Any]:
        """Return the records with the genotypes of the samples at `sample_indices`.

        `check_record_count` receives a text file's cumulative record count, and can raise before parsing.
        """
        if not self._is_binary:
            contigs = self._check_lines(check_record_count)
            if contigs is None:
                self._write_normalized_copy()
                self._reader = self._open_reader()
                contigs = self._check_lines(check_record_count)
            assert contigs is not None
            self._declare_contigs(contigs)
        if len(sample_indices) < len(self.samples):
            raw_names = self._reader.samples
            selected_names = [raw_names[index] for index in sample_indices]
            if invalid_name := next(filter(_UNSELECTABLE_SAMPLE.search, selected_names), None):
                raise InputError(
                    f"the sample {invalid_name!r} cannot be selected, because its name contains a comma, "
                    "starts with ^ or is -. Rename it.",
                    file=self._file,
                )
            self._reader.set_samples(selected_names)
        return self._iterate_valid_records(self._reader)

    def _open_reader(self) -> Any:
        try:
            import cyvcf2
        except ImportError:
            raise InputError(
                "reading VCF needs cyvcf2, which has wheels only for Linux and macOS. Install it with "
                "`pip install cyvcf2`, or on Windows run phydeme under WSL.",
                file=self._file,
            ) from None
        cyvcf2.cyvcf2.set_htslib_log_level(1)  # htslib logs causes that cyvcf2's exceptions omit
        try:
            return self._exit_stack.enter_context(closing(cyvcf2.VCF(str(self._parsed_path.resolve()))))
        except Exception:  # cyvcf2 raises the base class
            raise InputError(
                "the header cannot be read. A VCF file starts with ##fileformat=VCF, in that letter case, "
                "and its #CHROM line names each sample once, with tabs between the columns.",
                file=self._file,
            ) from None

    def _has_normalized_header(self) -> bool:
        if self._is_binary:
            self._check_size_limits(int.from_bytes(next(read_blocks(self._file, 9))[5:], "little"))
            return True
        buffer = bytearray()
        for block in read_blocks(self._file):
            buffer += block
            if not re.match(rb"##fileformat=VCF\S*+\r?\n", buffer):
                return False
            chrom_offset = buffer.find(b"\n#CHROM")
            if chrom_offset >= 0 and (end_offset := buffer.find(b"\n", chrom_offset + 1)) >= 0:
                self._check_size_limits(end_offset, buffer.count(b"\n", 0, end_offset))
                header = bytes(buffer[: end_offset + 1])
                return header.count(b"\n##") + 2 == header.count(b"\n") and _is_normalized(header)
            self._check_size_limits(len(buffer))
        return False

    def _check_size_limits(self, byte_count: int, header_line_count: int = 0) -> None:
        if byte_count > MAX_LINE_BYTES or header_line_count > MAX_HEADER_LINE_COUNT:
            raise InputError(
                f"the header or a line exceeds the limit of {MAX_LINE_BYTES:,} bytes and "
                f"{MAX_HEADER_LINE_COUNT:,} lines. Keep only the contigs and samples that are needed.",
                file=self._file,
            )

    def _write_normalized_copy(self) -> None:
        try:
            text = read_text(self._file)
        except InputError as error:
            error.args = (f"{error} Only a VCF file in UTF-8 and without blank rows may be of any size.",)
            raise
        header_match = re.search(r'^"?(##fileformat|#CHROM[ \t]+POS\s)', text, re.IGNORECASE | re.MULTILINE)
        lines = text[header_match.start() if header_match else 0 :].split("\n")
        self._check_size_limits(max(map(len, lines)), text.count("\n#"))
        self._parsed_path = self._create_temporary_path()
        with self._parsed_path.open("w", encoding="utf-8", newline="\n") as output:
            if lines[0].startswith("#CHROM"):
                output.write("##fileformat=VCFv4.2\n")
            for line in filter(None, map(str.rstrip, lines)):
                has_quoted_field = line[0] == '"' or '\t"' in line
                output.write(("\t".join(split_cells(line, "\t")) if has_quoted_field else line) + "\n")

    def _check_lines(self, check_record_count: Callable[[int], None]) -> list[str] | None:
        """Return the records' contigs, or None if htslib needs a normalized copy of the file."""
        contigs: dict[bytes, None] = {}
        remainder = b""
        is_in_header = True
        record_count = 0
        for block in chain(read_blocks(self._parsed_path), [b""]):
            if not block and remainder:
                block = b"\n"  # the last line lacks its line feed
            text, line_feed, remainder = (remainder + block).rpartition(b"\n")
            self._check_size_limits(len(remainder))
            if line_feed and self._parsed_path == self._file and not _is_normalized(b"\n" + text + line_feed):
                return None
            first_fields = [line.partition(b"\t")[0] for line in text.splitlines() if line]
            if is_in_header:
                is_in_header = b"#CHROM" not in first_fields
                first_fields = [] if is_in_header else first_fields[first_fields.index(b"#CHROM") + 1 :]
            block_contigs = dict.fromkeys(first_fields)
            if comment := next((field for field in block_contigs if field.startswith(b"#")), None):
                raise InputError(
                    f"the header line {format_excerpt(comment.decode(errors='replace'))} occurs after "
                    "#CHROM. Remove it, or concatenate files with `bcftools concat`.",
                    file=self._file,
                )
            contigs |= block_contigs
            record_count += len(first_fields)
            check_record_count(record_count)
        return [contig.decode() for contig in contigs]

    def _declare_contigs(self, contigs: list[str]) -> None:
        """Add undeclared contigs to the header. On those, cyvcf2 accepts a malformed record and crashes."""
        declared_contigs = self.get_contig_lengths()
        lines = [f"##contig=<ID={name}>\n" for name in contigs if name not in declared_contigs]
        if len(lines) <= _MAX_ADDED_CONTIG_COUNT:
            for line in lines:
                with suppress(Exception):  # a name that htslib rejects causes an error at its record
                    self._reader.add_to_header(line)
            return
        # `add_to_header` is linear in the header size, so many lines are written to a copy of the file.
        blocks = read_blocks(self._parsed_path)
        self._parsed_path = self._create_temporary_path()
        first_line, _, remainder = next(blocks).partition(b"\n")
        with self._parsed_path.open("wb") as output:
            output.writelines(chain([first_line, b"\n", "".join(lines).encode(), remainder], blocks))
        self._reader = self._open_reader()

    def _create_temporary_path(self) -> Path:
        return Path(self._exit_stack.enter_context(TemporaryDirectory())) / "copy.vcf"

    def _iterate_valid_records(self, reader: Any) -> Iterator[Any]:
        previous_record = None
        while True:
            try:
                record = next(reader, None)
                # htslib accepts a truncated line, and cyvcf2 then crashes on access to its alleles.
                is_valid = record is None or (
                    record.FORMAT and record.CHROM and record.POS > 0 and record.REF
                )
            except Exception:  # cyvcf2 raises the base class
                is_valid = False
            if not is_valid:
                location = (
                    f"{previous_record.CHROM}:{previous_record.POS}" if previous_record else "the header"
                )
                raise InputError(
                    f"the record after {location} cannot be read. It needs a contig, a position from 1, "
                    "seven more columns and one for each sample, with tabs between them.",
                    file=self._file,
                )
            if record is None:
                return
            previous_record = record
            yield record


def _is_normalized(lines: bytes) -> bool:
    """Whether `lines` is UTF-8 with no zero byte, CR without LF, empty line or trailing whitespace."""
    byte_values = np.frombuffer(lines, np.uint8)
    last_byte_offsets = np.flatnonzero(byte_values[1:] == ord("\n"))
    has_carriage_return = byte_values[last_byte_offsets] == ord("\r")
    if b"\0" in lines or (b"\r" in lines and lines.count(b"\r") > has_carriage_return.sum()):
        return False
    try:
        lines.decode()
    except UnicodeDecodeError:
        return False
    last_byte_offsets[has_carriage_return] -= 1
    return bool((byte_values[last_byte_offsets] > ord(" ")).all())
