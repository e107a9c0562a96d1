import sys
from itertools import accumulate

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import interp
from interp.support.deadline import RunTimeoutError, watching
from interp.tools.conformance.expected import built_in_failures
from tests.helpers import assert_close, f32, i64, node_model, ort_node, run_node


def text(values):
    return np.array(values, object)


@pytest.mark.parametrize(
    ("a", "b", "expected"),
    [("a", "ß", "aß"), ([["a"], ["b"]], ["", "c"], [["a", "ac"], ["b", "bc"]]), ([], "a", [])],
)
def test_concat_broadcasts(a, b, expected):
    assert_close(run_node("StringConcat", text(a), text(b)), text(expected))


@pytest.mark.parametrize(
    ("x", "attributes", "parts", "counts"),
    [
        (" a\tb ", {}, ["a", "b"], 2),
        ([" a b  c ", ""], {"maxsplit": 1}, [["a", "b  c"], ["", ""]], [2, 0]),
        (["a--b--"], {"delimiter": "--"}, [["a", "b", ""]], [3]),
        (["a,b"], {"delimiter": ",", "maxsplit": 0}, [["a,b"]], [1]),
    ],
)
def test_split(x, attributes, parts, counts):
    results = run_node("StringSplit", text(x), outputs=2, **attributes)
    assert_close(results, [text(parts), i64(counts)])


@pytest.mark.parametrize(
    ("x", "attributes", "expected"),
    [
        (["Straße", "é"], {"case_change_action": "UPPER"}, ["STRAßE", "É"]),
        ([["The", "Cat"]], {"stopwords": ["THE"]}, [["Cat"]]),
        (["The", "the"], {"stopwords": ["the"], "is_case_sensitive": 1}, ["The"]),
        ([["a"]], {"stopwords": ["a"]}, [[""]]),
        ([], {}, [""]),
    ],
)
def test_normalizer(x, attributes, expected):
    assert_close(run_node("StringNormalizer", text(x), **attributes), text(expected))


SAMPLES = text(
    ["", "abc", "ABC", "é", "É", "٣", "12", "a b", "a\n", "a.c", "[", "]", "-", "\v", "&"]
)


@pytest.mark.parametrize(
    "pattern",
    [
        *(r"\w+", r"\W", r"\d+", r"[\D]", r"[^\w\s]", r"\s", r"\S+", r"a\b.*", r"a.*\z", "a.", ""),
        *(
            r"\pL+",
            r"\p{Lu}+",
            r"[\P{L}a]+",
            r"\p{^N}",
            "[[:alpha:]]+",
            "[[:^alpha:]b]",
            "(?i)é|abc",
        ),
        *(r"\Qa.c\E", r"\x{e9}", "[]a]", "[^]]", "[[]", r"[a\-c]", "[&&a]", "(?<x>a)bc", r"\\d|\["),
        *(r"\p{Latin}+", r"\p{Arabic}", "a$\n?", "(?U)a.+", "a(?i)BC", "a{,2}", "(?s)a."),
    ],
)
def test_patterns_mean_what_they_do_in_re2(pattern):
    arguments = "RegexFullMatch", SAMPLES
    assert_close(run_node(*arguments, pattern=pattern), ort_node(*arguments, pattern=pattern))


@pytest.mark.parametrize("pattern", ["(", "[[:nope:]]", r"\x{110000}", r"(a)\1", "a(?=b)"])
def test_a_bad_pattern_is_named(pattern, capfd):
    with pytest.raises(interp.UnsupportedError, match="cannot use the pattern"):
        run_node("RegexFullMatch", SAMPLES, pattern=pattern)
    assert not capfd.readouterr().err


def test_the_missing_extra_is_named(monkeypatch):
    monkeypatch.setitem(sys.modules, "re2", None)
    with pytest.raises(interp.UnsupportedError, match=r"pip install '\.\[regex\]'"):
        run_node("RegexFullMatch", SAMPLES, pattern="never compiled before")
    assert "[regex]" in built_in_failures(optimize=True)["test_regex_full_match*"]


@pytest.mark.parametrize("length", [60, 3_000_000])
def test_a_pattern_never_backtracks(length):
    x = text(["a" * length + "!", "a" * length])
    assert run_node("RegexFullMatch", x, pattern="(a+)+").tolist() == [False, True]


TOKENIZER = "com.microsoft::Tokenizer", {"mark": 0, "pad_value": "#", "mincharnum": 1}


@pytest.mark.parametrize(("count", "length"), [(1, 100_000), (1000, 1000)])
@pytest.mark.parametrize("attribute", ["pattern", "tokenexp", "separators"])
def test_a_search_stops_at_the_timeout(attribute, count, length):
    hard = "[ab]*a[ab]{500}c"  # It has too many states for RE2's quick automaton.
    op, options = ("RegexFullMatch", {}) if attribute == "pattern" else TOKENIZER
    options = options | {attribute: [hard] if attribute == "separators" else hard}
    letters = np.random.default_rng(0).integers(97, 99, (count, length), np.uint8)
    proto, feeds = node_model(op, [text([row.tobytes().decode() for row in letters])], **options)
    looks = iter(range(20))

    def watch():  # The executor alone looks at the clock once or twice.
        if next(looks, None) is None:
            raise RunTimeoutError
        return 0.001

    with pytest.raises(RunTimeoutError), watching(watch):
        interp.load(proto).run(feeds)


@pytest.mark.parametrize("mark", [0, 1])
@pytest.mark.parametrize(
    "attributes",
    [
        {"tokenexp": "[a-z]+", "mincharnum": 2},
        {"separators": [" ", "(,)"], "mincharnum": 1},
        {"separators": [""], "mincharnum": 1},
        {"tokenexp": ".", "mincharnum": 1},
        {"tokenexp": "x|xy|é?", "mincharnum": 1},
        {"tokenexp": "ab|b c", "mincharnum": 3},
        {"tokenexp": r"\b\w\w+\b", "mincharnum": 1},
        {"separators": [",|,,d", "^x"], "mincharnum": 1},
    ],
)
def test_tokenizer(attributes, mark):
    arguments = "com.microsoft::Tokenizer", text([["ab c,,dé"], [""], ["xyz\n"]])
    options = {"mark": mark, "pad_value": "#", **attributes}
    assert_close(run_node(*arguments, **options), ort_node(*arguments, **options))


@given(st.data(), st.sampled_from(["TF", "IDF", "TFIDF"]), st.integers(0, 3), st.booleans())
def test_ngrams_against_onnx_runtime(data, mode, skips, as_text):
    token = st.integers(0, 2)
    pools = [
        data.draw(st.lists(st.tuples(*[token] * n), min_size=1, max_size=4, unique=True))
        for n in (1, 2, 3)
    ]
    pool, count = [t for grams in pools for gram in grams for t in gram], sum(map(len, pools))
    shortest, longest = sorted(data.draw(st.tuples(st.integers(1, 3), st.integers(1, 3))))
    shape = data.draw(st.sampled_from([(1,), (9,), (3, 7)]))
    x = np.random.default_rng(count).integers(0, 4, shape)
    options = {
        "mode": mode,
        "min_gram_length": shortest,
        "max_gram_length": longest,
        "max_skip_count": skips,
        "ngram_counts": [0, *accumulate([len(pools[0]), 2 * len(pools[1])])],
        "ngram_indexes": data.draw(st.permutations(range(count))),
        "weights": [0.5 + i for i in range(count)],
        **({"pool_strings": list(map(str, pool))} if as_text else {"pool_int64s": pool}),
    }
    x = x.astype(str).astype(object) if as_text else x
    assert_close(
        run_node("TfIdfVectorizer", x, **options), ort_node("TfIdfVectorizer", x, **options)
    )


BIGRAMS = {"mode": "TF", "min_gram_length": 2, "max_gram_length": 2, "max_skip_count": 0} | {
    "ngram_counts": [0, 0],
    "ngram_indexes": [1],
    "pool_int64s": [5, 6],
}


@pytest.mark.parametrize("shape", [(0,), (0, 3), (2, 0)])
def test_no_tokens_have_no_ngrams(shape):
    y = run_node("TfIdfVectorizer", np.zeros(shape, np.int32), **BIGRAMS)
    assert_close(y, f32(np.zeros((*shape[:-1], 2))))


@pytest.mark.parametrize(
    "damage",
    [
        {"ngram_counts": [0, 1]},
        {"ngram_indexes": [-1]},
        {"weights": [1.0, 2.0]},
        {"min_gram_length": 3},
    ],
)
def test_damaged_pools(damage):
    with pytest.raises(interp.ModelError):
        run_node("TfIdfVectorizer", i64([5, 6]), **BIGRAMS | damage)
