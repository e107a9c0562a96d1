import pytest

import interp
from tests.helpers import parse_model


@pytest.fixture
def read(tmp_path):
    """Return a function that reads a file with some content as the input `x` of some type."""

    def read(type_, name, content, **options):
        path = tmp_path / name
        path.write_bytes(content.encode() if isinstance(content, str) else content)
        model = interp.load(parse_model(f"g ({type_} x) => ({type_} y) {{ y = Identity(x) }}"))
        return interp.read_inputs(model, path, **options)["x"]

    return read
