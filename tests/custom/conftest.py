import pytest

from interp.ops import registry


@pytest.fixture(autouse=True)
def _own_operators(monkeypatch):
    """What a test defines is gone after it."""
    monkeypatch.setattr(registry, "_custom", {})


@pytest.fixture(params=[True, False], ids=["planned", "plain"])
def optimize(request):
    return request.param
