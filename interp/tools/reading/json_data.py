"""Values from JSON, where strings may stand for NaN, complex numbers and integer keys."""

import json
from collections import Counter
from typing import Any

from interp.ir.dtypes import STRING, is_integer
from interp.ir.types import MapType, OptionalType, SequenceType, TensorType, Type
from interp.support.errors import InputError
from interp.tools.reading.numbers import parse_number

_MAX_RANK = 64


def load_json(content: bytes | str) -> Any:
    """Parse JSON. Bytes may be UTF-8, UTF-16 or UTF-32."""
    try:
        return json.loads(content, object_pairs_hook=_without_repeats)
    except json.JSONDecodeError as error:
        raise InputError(f"is not valid JSON: {_explain(error)}") from error
    except UnicodeDecodeError as error:
        raise InputError(f"is not UTF-8 at byte {error.start}: save it as UTF-8") from error
    except (RecursionError, ValueError) as error:
        raise InputError(f"cannot be read as JSON: {error}") from error


def _explain(error: json.JSONDecodeError) -> str:
    before, after = error.doc[: error.pos].rstrip(), error.doc[error.pos :]
    place = f"line {error.lineno}, column {error.colno}"
    if before.endswith(",") and after.startswith(("]", "}")):
        return f"remove the last comma before {place}"
    if after.startswith(("//", "/*", "#")):
        return f"remove the comment at {place}"
    found = repr(after.splitlines()[0][:20]) if after else "the end"
    return f"{error.msg.removesuffix(' at')} at {place}, but found {found}"


def _without_repeats(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    if repeated := [key for key, count in Counter(key for key, _ in pairs).items() if count > 1]:
        raise InputError(f'has the key "{repeated[0]}" twice')
    return dict(pairs)


def from_json(item: Any, type_: Type, depth: int = 0) -> object:
    """Convert the strings in parsed JSON to numbers, wherever `type_` is not text."""
    if isinstance(type_, OptionalType):
        return None if item is None else from_json(item, type_.element)
    if isinstance(type_, SequenceType) and isinstance(item, list):
        return [from_json(each, type_.element) for each in item]
    if isinstance(type_, MapType) and isinstance(item, dict):
        key = TensorType(type_.key, ())
        return {from_json(k, key): from_json(v, type_.element) for k, v in item.items()}
    if not isinstance(type_, TensorType):
        return item
    if isinstance(item, list):
        if depth == _MAX_RANK:
            raise InputError(f"has lists nested more than {_MAX_RANK} deep")
        return [x if type(x) in (int, float) else from_json(x, type_, depth + 1) for x in item]
    if item is None:
        advice = "" if type_.dtype == STRING or is_integer(type_.dtype) else ': write "NaN" for NaN'
        raise InputError(f"holds null where a value belongs{advice}")
    return parse_number(item) if isinstance(item, str) and type_.dtype != STRING else item
