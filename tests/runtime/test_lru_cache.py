"""The bounded cache."""

import pytest

from interp.support.cache import LruCache


def test_the_item_used_longest_ago_goes_first():
    cache = LruCache(2)
    for key in "abac":
        cache.get(key, key.upper)
    assert [cache.find(key) for key in "abc"] == ["A", None, "C"]


def test_of_two_that_miss_together_the_first_to_finish_is_kept():
    cache = LruCache(2)
    assert cache.get("key", lambda: cache.get("key", lambda: "first") and "second") == "first"


def test_a_failure_is_not_kept():
    cache = LruCache(2)
    with pytest.raises(ZeroDivisionError):
        cache.get("key", lambda: 1 / 0)
    assert cache.get("key", lambda: 1) == 1
