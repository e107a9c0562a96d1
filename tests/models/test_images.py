import pytest

from models.inputs import images
from tests.models.engines import checked_run

pytestmark = pytest.mark.models


@pytest.mark.parametrize(("batch", "optimize"), [(1, True), (3, True), (1, False)])
@pytest.mark.parametrize("name", ["resnet50", pytest.param("vit", marks=pytest.mark.slow)])
def test_image_classifier(name, batch, optimize):
    assert checked_run(name, images(batch), optimize)["logits"].shape == (batch, 1000)
