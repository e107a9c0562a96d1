import pytest

from models.inputs import wines
from tests.models.engines import checked_run

pytestmark = pytest.mark.models


@pytest.mark.parametrize(("rows", "optimize"), [(1, True), (1000, True), (256, False)])
def test_pipeline(rows, optimize):
    labels = checked_run("sklearn-pipeline", wines(rows), optimize)["label"]
    assert len(set(labels)) == min(rows, 3)
