import gzip

import pytest

from phydeme.errors import InputError
from phydeme.formats.text import decoding
from phydeme.formats.text.decoding import read_text

EXPECTED_TEXT = "s1,Zürich\ns2,4 °C ×\n"


@pytest.mark.parametrize("compress", [bytes, gzip.compress])
@pytest.mark.parametrize("line_end", ["\n", "\r\n", "\r"])
@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "cp1252"])
def test_encodings_and_line_endings_give_the_same_text(write_input, encoding, line_end, compress):
    assert (
        read_text(write_input(compress(EXPECTED_TEXT.replace("\n", line_end).encode(encoding))))
        == EXPECTED_TEXT
    )


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        (b"PK\x03\x04\x00\x00", "not a text file"),
        (gzip.compress(b"ACGT" * 100, mtime=0)[:-12], "corrupt or truncated"),
    ],
)
def test_unreadable_content_is_rejected(write_input, content, cause):
    with pytest.raises(InputError, match=cause):
        read_text(write_input(content))


def test_accents_are_composed(write_input):
    assert read_text(write_input("Zu\u0308rich")) == "Z\u00fcrich"


def test_missing_file_and_directory_are_rejected(tmp_path):
    with pytest.raises(InputError, match="absent: there is no such file"):
        read_text(tmp_path / "absent")
    with pytest.raises(InputError, match="is a directory"):
        read_text(tmp_path)


def test_the_limit_counts_decompressed_bytes(write_input, monkeypatch):
    monkeypatch.setattr(decoding, "MAX_BYTES", 1000)
    assert len(read_text(write_input(gzip.compress(b"A" * 1000, mtime=0)))) == 1000
    with pytest.raises(InputError, match="more than 1,000 bytes"):
        read_text(write_input(gzip.compress(b"A" * 1001, mtime=0)))
