"""A `cached_property` that holds no lock.

Python 3.11's has one for all instances of a class. A fork while another thread computes the
property leaves it locked in the child for ever. Later versions have none.
"""

import functools
import sys
from contextlib import nullcontext
from typing import TYPE_CHECKING

__all__ = ["cached_property"]

if TYPE_CHECKING or sys.version_info >= (3, 12):
    from functools import cached_property  # noqa: TID251
else:

    class cached_property(functools.cached_property):  # noqa: N801, TID251
        def __init__(self, compute):
            super().__init__(compute)
            self.lock = nullcontext()
