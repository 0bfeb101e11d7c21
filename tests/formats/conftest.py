import pytest


@pytest.fixture(scope="session")
def write_input(tmp_path_factory):
    """A function that writes `content` (text or bytes) to `name` in a new directory and returns the path."""

    def write_file(content, name="data"):
        path = tmp_path_factory.mktemp("input") / name
        path.write_bytes(content.encode() if isinstance(content, str) else content)
        return path

    return write_file
