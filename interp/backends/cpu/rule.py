"""The CPU's table of rules. The modules in `rules/` fill it."""

from interp.lowering.layout import LAYOUT
from interp.lowering.rules import Rules

RULES = Rules(f"{__package__}.rules", base=LAYOUT)
rule = RULES.rule
