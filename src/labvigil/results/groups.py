"""Index arithmetic for arrays whose rows come in consecutive groups."""

import numpy as np
from scipy import sparse

_FEW = 5000  # numbers, for which a sparse matrix takes longer to build than they do to add


def starts_of(sizes: np.ndarray) -> np.ndarray:
    """Where each group starts, and where the last one ends."""
    return np.concatenate([[0], np.cumsum(sizes)]).astype(np.int64)


def members(starts: np.ndarray, chosen: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The rows of the chosen groups, and for each row its group's place among the chosen.

    >>> members(np.array([0, 2, 5]), np.array([1, 0]))
    (array([2, 3, 4, 0, 1]), array([0, 0, 0, 1, 1]))
    """
    sizes = starts[chosen + 1] - starts[chosen]
    place = np.repeat(np.arange(len(chosen)), sizes)
    return np.arange(len(place)) + (starts[chosen] - starts_of(sizes)[:-1])[place], place


def changes(*keys: np.ndarray) -> np.ndarray:
    """True at each row that opens a group."""
    opens = np.zeros(len(keys[0]), bool)
    opens[:1] = True
    for key in keys:
        opens[1:] |= key[1:] != key[:-1]
    return opens


def opener(opens: np.ndarray) -> np.ndarray:
    """For each row, the row that opens its group."""
    return np.maximum.accumulate(np.where(opens, np.arange(len(opens)), 0))


def sum_by(group: np.ndarray, rows: np.ndarray, count: int) -> np.ndarray:
    """The sum of the rows in each of `count` groups, which need not be consecutive."""
    if rows.ndim == 1:
        return np.bincount(group, rows, count).astype(np.result_type(rows, np.float32))
    if rows.size <= _FEW:
        width = rows.shape[1]
        cells = (group[:, None] * width + np.arange(width)).ravel()
        return np.bincount(cells, rows.ravel(), count * width).astype(rows.dtype).reshape(count, width)
    ones = np.ones(len(group), rows.dtype)
    return sparse.csc_array((ones, group, np.arange(len(group) + 1)), shape=(count, len(group))) @ rows


def log_sum(logs: np.ndarray) -> np.ndarray:
    """Along the last axis, which stays. SciPy's logsumexp is many times slower on a few numbers."""
    most = np.fmax(logs.max(-1, keepdims=True), np.finfo(logs.dtype).min)
    with np.errstate(divide="ignore"):
        return most + np.log(np.exp(logs - most).sum(-1, keepdims=True))
