"""`Decoder`: from tokens to the logits of the next one."""

from collections.abc import Callable, Sequence
from itertools import pairwise

import numpy as np

from interp.ir.dtypes import Array
from interp.model.interface import ValueInfo
from interp.model.model import Model
from interp.model.stream import Stream
from interp.tools.generation.signature import Signature

_CHUNK = 512
"""The most tokens of a prompt in one run. More are hardly faster, and take more memory."""
_STEP_COST = 8
"""About how many tokens of a prompt take as long as one token that runs alone."""
_LEAST_CAPACITY = 1024


class Decoder:
    """A model with one KV cache, and the tokens that are in it. It serves one caller at a time."""

    def __init__(self, model: Model, signature: Signature) -> None:
        self._signature, self._logits = signature, signature.logits.name
        self._outputs = (self._logits,)
        shape = signature.logits.shape
        has_positions = shape is None or len(shape) == 3
        self._stream = Stream(
            model, signature.state, last={self._logits: 1} if has_positions else {}
        )
        self._ids = signature.inputs["input_ids"]
        self._is_merged = "use_cache_branch" in signature.inputs
        self._tokens: list[int] = []
        self._is_intact = True
        """False from the start of a change to its end, so one that was interrupted is noticed."""
        self._first_state = signature.empty_state
        """What the next run must be given, if it is the stream's first."""
        self._prompt: tuple[int, Array | None] = 0, None
        """The length of the last prompt, and the logits after it."""
        self._capacity = 0
        self._fillers: list[tuple[str, Callable[[int, int], Array]]] = []

    def start(self, prompt: Sequence[int]) -> Array:
        """Return the logits after `prompt`, running only the part that the cache lacks."""
        if (logits := self._again(prompt)) is None:
            self._prompt = 0, None
            self._prompt = len(prompt), (logits := self._run_prompt(prompt)).copy()
        return logits

    def _again(self, prompt: Sequence[int]) -> Array | None:
        """Return the last prompt's logits if this is the same, so that it rounds as it did."""
        (length, logits), tokens = self._prompt, self._tokens
        if logits is None or not self._is_intact or tokens[:length] != list(prompt):
            return None
        if len(tokens) > length and self._signature.state:
            if self._stream.length != len(tokens):
                return None
            self._is_intact = False
            self._stream.truncate(length)
        del tokens[length:]
        self._is_intact = True
        return logits.copy()

    def _run_prompt(self, prompt: Sequence[int]) -> Array:
        kept = self._rewind(prompt)
        if not self._signature.state or (self._is_merged and not kept):
            return self._advance(prompt)
        # The branch of a merged model that reads the cache may lack the causal mask.
        size = 1 if self._is_merged or self._signature.takes_one_token else _CHUNK
        first = max(kept + size, self._last_threshold(len(prompt)) + 1)
        for start, end in pairwise([kept, *range(first, len(prompt), size), len(prompt)]):
            logits = self._advance(prompt[start:end])
        return logits

    def append(self, token: int) -> Array:
        """Return the logits after one more token."""
        if len(self._tokens) in self._signature.thresholds:
            return self.start([*self._tokens, token])
        return self._advance((token,))

    def _last_threshold(self, length: int) -> int:
        return max((each for each in self._signature.thresholds if each < length), default=0)

    def _advance(self, tokens: Sequence[int]) -> Array:
        """Append tokens, and return the logits after them as a vector of float32."""
        self._is_intact = False
        start = len(self._tokens)
        self._tokens += tokens
        if not self._signature.state:
            start, tokens = 0, self._tokens
        if (end := len(self._tokens)) > self._capacity:
            self._grow(end)
        inputs = {self._ids.name: np.array([tokens], self._ids.dtype)}
        for name, fill in self._fillers:
            inputs[name] = fill(start, end)
        if state := self._first_state:
            inputs |= {info.name: np.zeros(shape, info.dtype) for info, shape in state.items()}
            self._first_state = {}
        logits = self._stream.run(inputs, self._outputs)[self._logits]
        self._is_intact = True
        return logits.astype(np.float32, copy=False).ravel()

    def _rewind(self, prompt: Sequence[int]) -> int:
        """Drop the tokens that `prompt` does not start with, and return how many are left."""
        was_intact, self._is_intact = self._is_intact, False
        kept = _common_prefix(self._tokens, prompt[:-1]) if self._signature.state else 0
        if self._is_merged and (len(prompt) - kept) * _STEP_COST > len(prompt):
            kept = 0
        if self._last_threshold(len(prompt)) != self._last_threshold(len(self._tokens)):
            kept = 0
        # A cache that drops its oldest tokens is shorter than they are, and cannot be cut back.
        if was_intact and self._stream.length == len(self._tokens):
            self._stream.truncate(kept)  # Even to 0, since a reset would give up the memory.
        elif not was_intact or kept < len(self._tokens):
            self._stream.reset()
            kept, self._first_state = 0, self._signature.empty_state
        del self._tokens[kept:]
        return kept

    def _grow(self, length: int) -> None:
        capacity = max(2 * length, _LEAST_CAPACITY)
        self._fillers = [
            (info.name, _filler(role, info, capacity))
            for role, info in self._signature.inputs.items()
            if role != "input_ids"
        ]
        self._capacity = capacity


def _filler(role: str, info: ValueInfo, capacity: int) -> Callable[[int, int], Array]:
    """Return a function that gives an input for the tokens from `start` to `end`, as a view."""
    if role == "attention_mask":
        ones = np.ones((1, capacity), info.dtype)
        return lambda start, end: ones[:, :end]
    if role in ("position_ids", "cache_position"):
        # Multimodal rotary embeddings take several rows of positions, which agree for text.
        usual = (1, 1) if role == "position_ids" else (1,)
        rows = [dim if isinstance(dim, int) else 1 for dim in (info.shape or usual)[:-1]]
        positions = np.tile(np.arange(capacity, dtype=info.dtype), (*rows, 1))
        return lambda start, end: positions[..., start:end]
    zero, one = (np.full((1,) * len(info.shape or ()), n, info.dtype) for n in (0, 1))
    if role == "use_cache_branch":
        return lambda start, end: one if start else zero
    return lambda start, end: one  # How many positions' logits to keep.


def _common_prefix(first: Sequence[int], second: Sequence[int]) -> int:
    differing = (n for n, (a, b) in enumerate(zip(first, second, strict=False)) if a != b)
    return next(differing, min(len(first), len(second)))
