"""Where Paddle's classic rules and its current ones differ. `docs/paddle.md` has the same table."""

from dataclasses import dataclass
from typing import Literal, TypeAlias

from .program import Stored, Version

Choice: TypeAlias = Literal["classic", "current", "auto"]

_FIRST_CURRENT: Version = (2, 5, 0)


@dataclass(frozen=True)
class Rules:
    """The rules for one operation."""

    choice: Choice
    version: Version
    stored: Stored | None
    """The type that the file gives its result."""

    @property
    def scalars_have_an_axis(self) -> bool:
        """Whether a result that has lost all its axes has the shape [1], and not []."""
        return self._classic_answers(
            {(1,): True, (): False}.get(self.stored.dims) if self.stored else None
        )

    def _classic_answers(self, evidence: bool | None = None) -> bool:
        if self.choice != "auto":
            return self.choice == "classic"
        return self.version < _FIRST_CURRENT if evidence is None else evidence
