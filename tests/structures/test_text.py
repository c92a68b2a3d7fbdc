import pytest

from dw2d3d.errors import UserError
from dw2d3d.structures.text import read_split


def test_dialects_read_alike(save, dialect):
    assert read_split(save(dialect("000002\n000001\n"))) == ["000002", "000001"]


@pytest.mark.parametrize(
    ("text", "encoding", "message"),
    [
        ("\n\n", "utf-8", " lists no frames"),
        ("a\n\nb\na\n", "utf-8", ", line 4: a is already on line 1"),
        ("a\nb 1\n", "utf-8", ", line 2: expected one frame name, found 'b 1'"),
        ("images/a\n", "utf-8", ", line 1: expected one frame name, found 'images/a'"),
        ("a\r\nb\r\ncafé\r\n", "latin-1", ", line 3: not UTF-8 text"),
        ("a\n", "utf-16", ", line 1: not UTF-8 text"),
    ],
)
def test_errors_name_file_line_and_cause(save, text, encoding, message):
    path = save(text, encoding)
    with pytest.raises(UserError) as error:
        read_split(path)
    assert str(error.value) == f"{path}{message}"
