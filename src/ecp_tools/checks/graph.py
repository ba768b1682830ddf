"""Follows links from child to parent, for records and summaries alike."""

from array import array
from collections.abc import Sequence

_UNSEEN = -1
_ON_PATH = -2


def find_roots(parents: Sequence[int]) -> tuple["array[int]", list[int]]:
    """Return each node's root, and each cycle's lowest node, which stands in for a root.

    A negative parent means none. The time is linear, whatever the order of the nodes.
    """
    roots = array("i", [_UNSEEN]) * len(parents)
    cycles: list[int] = []
    for node, parent in enumerate(parents):
        if parent < 0:
            roots[node] = node
        elif (root := roots[parent]) >= 0:
            roots[node] = root
        else:
            _climb(node, parents, roots, cycles)
    return roots, cycles


def _climb(node: int, parents: Sequence[int], roots: "array[int]", cycles: list[int]) -> None:
    path = array("i")
    while roots[node] == _UNSEEN and parents[node] >= 0:
        roots[node] = _ON_PATH
        path.append(node)
        node = parents[node]
    if roots[node] == _ON_PATH:
        cycles.append(root := min(path[path.index(node) :]))
    else:
        root = node if roots[node] == _UNSEEN else roots[node]
    for step in path:
        roots[step] = root
