import pytest

from models.inputs import next_token, prompt
from tests.models.engines import assert_agree, oracle, ours

pytestmark = [pytest.mark.models, pytest.mark.slow]


@pytest.mark.parametrize(
    ("batch", "length", "optimize"), [(1, 16, True), (3, 5, True), (1, 1, True), (2, 4, False)]
)
def test_decoding_with_each_engines_own_cache(batch, length, optimize):
    our_feeds = their_feeds = prompt(batch, length)
    for step in range(6):
        expected = oracle("distilgpt2")(their_feeds)
        actual = ours("distilgpt2", optimize)(our_feeds)
        assert_agree(actual, expected)
        assert actual["present.0.key"].shape[2] == length + step
        our_feeds, their_feeds = next_token(actual), next_token(expected)
