"""A classifier's top classes, with their labels."""

import codecs
import os
from collections.abc import Mapping, Sequence
from numbers import Integral
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from interp.ir.dtypes import FLOAT64, Array, is_float
from interp.ir.types import Data, type_of
from interp.model.lod import without_lod
from interp.support.errors import InputError
from interp.support.numbered import fold_rows
from interp.tools.reading.json_data import load_json


class RankedClass(NamedTuple):
    index: int  # type: ignore[assignment]
    label: str | None
    score: float
    probability: float | None
    """The softmax of the scores if they are logits, which means floats outside [0, 1]."""


def top_classes(
    scores: Data, count: int = 5, labels: Sequence[str] | str | os.PathLike[str] | None = None
) -> list[list[RankedClass]]:
    """Return the best classes of each row of an output. `labels` are a list, or a file of them."""
    if not (isinstance(count, Integral) and count > 0):
        raise InputError(f"count must be 1 or more, but is {count!r}")
    if (table := _rows(scores)) is None:
        raise InputError(
            f"scores have two or more classes on their last axis, but are {type_of(scores)}"
        )
    rows, keys = table
    if isinstance(labels, str | os.PathLike):
        labels = read_labels(Path(labels).expanduser())
    if labels is not None and len(labels) != rows.shape[1]:
        raise InputError(f"there are {len(labels):,} labels for {rows.shape[1]:,} classes")
    probabilities = np.broadcast_to(np.array(None), rows.shape)
    if rows.dtype.kind == "f" and ((rows < 0) | (rows > 1)).any():
        with np.errstate(all="ignore"):
            powers = np.exp(rows - rows.max(axis=1, keepdims=True))
            probabilities = powers / powers.sum(axis=1, keepdims=True)
    best = np.argsort(-rows.astype(FLOAT64), axis=1, kind="stable")[:, :count].tolist()
    names = keys if labels is None else labels

    def ranked(row: int, index: int) -> RankedClass:
        label = None if names is None else str(names[index])
        return RankedClass(index, label, rows.item(row, index), probabilities.item(row, index))

    return [[ranked(row, index) for index in indices] for row, indices in enumerate(best)]


def top_of_outputs(
    results: Mapping[str, Data], count: int, labels: Sequence[str] | None
) -> dict[str, list[list[RankedClass]]]:
    """Return the top classes of each output that holds scores, one for each label."""
    widths = {name: table[0].shape[1] for name, x in results.items() if (table := _rows(x))}
    if not widths:
        types = fold_rows((name, str(type_of(without_lod(x)))) for name, x in results.items())
        found = ", ".join(f'"{name}" is {type_}' for name, type_ in types)
        raise InputError(f"no output holds the scores of two or more classes: {found}")
    chosen = [name for name, width in widths.items() if labels is None or width == len(labels)]
    if labels is not None and not chosen:
        found = ", ".join(f'"{name}" has {n:,} classes' for name, n in fold_rows(widths.items()))
        is_near = {len(labels) - 1, len(labels) + 1}.intersection(widths.values())
        hint = ". One of the two may start with a background class" if is_near else ""
        raise InputError(f"there are {len(labels):,} labels, but {found}{hint}")
    return {name: top_classes(results[name], count, labels) for name in chosen}


def _rows(scores: Data) -> tuple[Array, list[Any] | None] | None:
    """Return rows of float or quantised scores, and the classes' keys if they come as maps."""
    scores, keys = without_lod(scores), None
    if isinstance(scores, list) and scores and all(isinstance(row, dict) for row in scores):
        keys = list(scores[0])
        scores = np.array([[row.get(key, np.nan) for key in keys] for row in scores])
    if not isinstance(scores, np.ndarray):
        return None
    while scores.ndim > 2 and scores.shape[-1] == 1:  # A global pool leaves [n, classes, 1, 1].
        scores = scores[..., 0]
    is_byte = scores.dtype in (np.int8, np.uint8)
    if not (scores.ndim and scores.shape[-1] > 1 and (is_byte or is_float(scores.dtype))):
        return None
    return (scores if is_byte else scores.astype(FLOAT64)).reshape(-1, scores.shape[-1]), keys


def read_labels(path: Path) -> list[str]:
    """Read one label a line, or JSON: a list, an object by index, or one that has `id2label`."""
    try:
        content, is_json = path.read_bytes(), path.suffix.lower() == ".json"
        if not (labels := _from_json(load_json(content)) if is_json else _lines(content)):
            raise InputError("holds no labels")
    except OSError as error:
        raise InputError(f"{path}: cannot be read: {error.strerror}") from error
    except InputError as error:
        raise InputError(f"{path}: {error}") from error
    return labels


def _lines(content: bytes) -> list[str]:
    is_utf16 = content.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE))
    try:
        text = content.decode("utf-16" if is_utf16 else "utf-8-sig")
    except UnicodeDecodeError as error:
        raise InputError(f"is not UTF-8 at byte {error.start}: save it as UTF-8") from error
    # A label may be a space, or a character that `splitlines` would take for a line break.
    text = text.replace("\r\n", "\n") if "\n" in text else text.replace("\r", "\n")
    lines = text.rstrip("\n").split("\n")
    return [line.rstrip(" \t") or line for line in lines] if any(lines) else []


def _from_json(document: Any) -> list[str]:
    if isinstance(document, dict):
        document = document.get("id2label", document)
    if isinstance(document, dict) and document.keys() == set(map(str, range(len(document)))):
        document = [document[str(index)] for index in range(len(document))]
    if not isinstance(document, list):
        raise InputError('must hold a list of labels, or an object with the keys "0", "1", ...')
    if None in document:
        raise InputError(f"holds null for the label of class {document.index(None)}")
    # ImageNet's index gives each class as its synset and its name.
    return [str(item[-1] if isinstance(item, list) and item else item) for item in document]
