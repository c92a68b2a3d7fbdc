import pytest

# The ways in which editors and other tools save the same text.
DIALECTS = {
    "crlf": lambda text: text.replace("\n", "\r\n"),
    "bom": lambda text: "\ufeff" + text,
    "tabs": lambda text: text.replace(" ", "\t"),
    "spaces": lambda text: " " + text.replace(" ", "   ").replace("\n", " \n "),
    "upper case": str.upper,
    "lower case": str.lower,
    "blank lines": lambda text: "\n" + text.replace("\n", "\n \n\n"),
    "no last newline": str.rstrip,
}


@pytest.fixture(params=DIALECTS)
def dialect(request):
    return DIALECTS[request.param]


@pytest.fixture
def save(tmp_path):
    def write(text, encoding="utf-8"):
        path = tmp_path / "000007.txt"
        path.write_bytes(text.encode(encoding))
        return path

    return write
