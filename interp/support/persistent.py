"""Persistent lists, which hold the long sequences of a loop.

An edit gives a new list that shares all but one path of its tree with the old one. So an iteration
pays the logarithm of a sequence's length, and a backward pass can keep every version.
"""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator
from typing import Any, TypeAlias

_WIDTH = 16
"""The most children of a branch."""


class _Tree:
    """A node of a counted B-tree: a leaf with one item, or a branch with children."""

    __slots__ = ("children", "item", "length", "nbytes", "nonzero", "zeros")

    def __init__(self, children: tuple[_Tree, ...] = ()) -> None:
        self.children = children
        self.item: Any = None
        self.length = self.nbytes = self.nonzero = 0  # `nonzero` items are not known to be zeros.
        self.zeros: _Tree | None = None
        """The same tree with zeros for items, once that is made."""
        for child in children:
            self.length += child.length
            self.nbytes += child.nbytes
            self.nonzero += child.nonzero


_Change: TypeAlias = Callable[[_Tree], tuple[_Tree, ...]]
"""An edit: a function from a leaf to the leaves that replace it."""


class PersistentList:
    """An immutable list. Indices count from the start, and must be in range."""

    __slots__ = ("_root",)

    def __init__(self, items: Iterable[Any] | _Tree = ()) -> None:
        self._root = items if isinstance(items, _Tree) else _rooted(tuple(map(_leaf, items)))

    def __len__(self) -> int:
        return self._root.length

    def __iter__(self) -> Iterator[Any]:
        return (leaf.item for leaf in _leaves(self._root))

    def __getitem__(self, index: int) -> Any:
        tree = self._root
        while tree.children:
            place, index = _locate(tree, index)
            tree = tree.children[place]
        return tree.item

    @property
    def total_bytes(self) -> int:
        return self._root.nbytes

    def inserted(self, index: int, item: Any) -> PersistentList:
        if index < len(self):
            return self._edited(index, lambda leaf: (_leaf(item), leaf))
        if not index:
            return PersistentList([item])
        return self._edited(index - 1, lambda leaf: (leaf, _leaf(item)))

    def erased(self, index: int) -> PersistentList:
        return self._edited(index, lambda leaf: ())

    def zeros_like(self, zero: Callable[[Any], Any]) -> PersistentList:
        """Return the list of `zero(item)`. What it shares with other versions is made once."""
        return PersistentList(_zeros(self._root, zero))

    def added(self, other: PersistentList, add: Callable[[Any, Any], Any]) -> PersistentList:
        """Return the sum by item, in time that follows the number of items that are not zeros."""
        sparse, total = sorted((self, other), key=lambda each: each._root.nonzero)
        if sparse._root.nonzero * _WIDTH > len(self):
            return PersistentList(map(add, self, other))
        for index, item in _nonzero_items(sparse._root, 0):
            total = total._replaced(index, add(total[index], item))
        return total

    def _replaced(self, index: int, item: Any) -> PersistentList:
        return self._edited(index, lambda leaf: (_leaf(item),))

    def _edited(self, index: int, change: _Change) -> PersistentList:
        return PersistentList(_rooted(_spliced(self._root, index, change)))


def _leaf(item: Any, *, is_zero: bool = False) -> _Tree:
    leaf = _Tree()
    leaf.item, leaf.length, leaf.nonzero = item, 1, int(not is_zero)
    leaf.nbytes = getattr(item, "nbytes", 0)
    return leaf


def _branches(trees: tuple[_Tree, ...]) -> tuple[_Tree, ...]:
    """Group trees under one branch if they fit, and otherwise under half-full ones."""
    width = _WIDTH if len(trees) <= _WIDTH else _WIDTH // 2 + 1
    return tuple(_Tree(trees[start : start + width]) for start in range(0, len(trees), width))


def _rooted(trees: tuple[_Tree, ...]) -> _Tree:
    while len(trees) > 1:
        trees = _branches(trees)
    return trees[0] if trees else _Tree()


def _locate(branch: _Tree, index: int) -> tuple[int, int]:
    """Return which child holds an item, and the item's index in that child."""
    for place, child in enumerate(branch.children):
        if index < child.length:
            return place, index
        index -= child.length
    raise IndexError(index)


def _spliced(tree: _Tree, index: int, change: _Change) -> tuple[_Tree, ...]:
    """Return the trees that replace `tree` when one of its leaves is changed."""
    if not (children := tree.children):
        return change(tree)
    place, index = _locate(tree, index)
    changed = _spliced(children[place], index, change)
    return _branches(children[:place] + changed + children[place + 1 :])


def _leaves(tree: _Tree) -> Iterator[_Tree]:
    if tree.length and not tree.children:
        yield tree
    for child in tree.children:
        yield from _leaves(child)


def _nonzero_items(tree: _Tree, start: int) -> Iterator[tuple[int, Any]]:
    if tree.nonzero and not tree.children:
        yield start, tree.item
    for child in tree.children:
        if child.nonzero:
            yield from _nonzero_items(child, start)
        start += child.length


def _zeros(tree: _Tree, zero: Callable[[Any], Any]) -> _Tree:
    if not tree.nonzero:
        return tree
    if tree.zeros is None and tree.children:
        tree.zeros = _Tree(tuple(_zeros(child, zero) for child in tree.children))
    elif tree.zeros is None:
        tree.zeros = _leaf(zero(tree.item), is_zero=True)
    return tree.zeros
