"""Frozen records whose classes are quick to define."""

from dataclasses import MISSING, FrozenInstanceError, dataclass, field, fields
from typing import Any, ClassVar, dataclass_transform


@dataclass_transform(frozen_default=True, field_specifiers=(field,))
class Record:
    """A base class whose subclasses are frozen dataclasses, which compare by their fields.

    They share the methods below. `@dataclass` compiles six for each class, which for the dozens
    that a stored program names takes a tenth of a warm start. Its instances are quicker to make.
    """

    _defaults: ClassVar[dict[str, Any]] = {}
    _positional: ClassVar[list[str]] = []
    _values: ClassVar[tuple[Any, ...]]  # Each instance has its own, which is not a field.

    def __init_subclass__(cls) -> None:
        cls.__doc__ = cls.__doc__ or cls.__name__  # Or it would be made from a signature.
        declared = fields(dataclass(init=False, repr=False, eq=False)(cls))  # type: ignore[arg-type]
        assert all(x.default_factory is MISSING and x.repr and x.compare for x in declared), cls
        cls._defaults = {each.name: each.default for each in declared}
        cls._positional = [each.name for each in declared if not each.kw_only]

    def __init__(self, *values: Any, **named: Any) -> None:
        own = vars(self)
        own.update(self._defaults)
        own.update(zip(self._positional, values), **named)  # noqa: B905
        is_too_many = len(values) > len(self._positional) or len(own) > len(self._defaults)
        if is_too_many or any(value is MISSING for value in own.values()):
            raise TypeError(f"{type(self).__name__} takes {', '.join(self._defaults)}")
        self.__post_init__()
        own["_values"] = tuple(own.values())

    def __post_init__(self) -> None:
        """Put the fields in their canonical form, through `vars(self)`."""

    def __setattr__(self, name: str, value: object) -> None:
        raise FrozenInstanceError(f"cannot assign to {name}")

    def __eq__(self, other: object) -> bool:
        return type(other) is type(self) and self._values == other._values

    def __hash__(self) -> int:
        return hash(self._values)

    def __repr__(self) -> str:
        shown = ", ".join(map("{}={!r}".format, self._defaults, self._values))
        return f"{type(self).__qualname__}({shown})"
