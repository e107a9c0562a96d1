import pytest

from interp.model.stream import Stream


@pytest.fixture
def runs(monkeypatch):
    """The count of tokens in each run of a model."""
    counts, run = [], Stream.run

    def counting(self, inputs, *others):
        counts.append(next(iter(inputs.values())).shape[1])
        return run(self, inputs, *others)

    monkeypatch.setattr(Stream, "run", counting)
    return counts
