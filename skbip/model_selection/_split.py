"""Splitters over the rows of an interaction table."""

from abc import abstractmethod
from collections.abc import Iterator
from datetime import UTC, date, datetime, timedelta
from numbers import Integral, Real
from typing import Any
from zoneinfo import ZoneInfo

import numpy as np
from sklearn.model_selection import BaseCrossValidator

from skbip._runtime import Array, RandomStateLike
from skbip._validation import check_count, check_flag, draw_seed
from skbip.metrics import check_holdout, draw_hidden_entries
from skbip.tables import Table, factorize, parse_duration, read_column, read_times


class _TableSplitter(BaseCrossValidator):
    n_splits: int

    @abstractmethod
    def _iter_masks(self, table: Table) -> Iterator[tuple[Array, Array]]:
        """Yield the masks of the training rows and the test rows of each split."""

    def split(
        self, X: Table, y: Any = None, groups: Any = None
    ) -> Iterator[tuple[Array, Array]]:
        """Split the rows of a table.

        Parameters
        ----------
        X : pandas or Polars DataFrame
            A row for each interaction.
        y, groups : None
            Ignored.

        Yields
        ------
        train, test : ndarray
            The row indices.
        """
        check_count(self.n_splits, "n_splits")
        for masks in self._iter_masks(X):
            train, test = map(np.flatnonzero, masks)
            if not (len(train) and len(test)):
                raise ValueError(
                    f"{self!r} leaves {len(train)} training rows and {len(test)} test "
                    "rows. Use fewer or smaller test sets, or a longer table."
                )
            yield train, test

    def get_n_splits(self, X: Any = None, y: Any = None, groups: Any = None) -> int:
        """Return the number of splits."""
        return self.n_splits


class UserHoldoutSplit(_TableSplitter):
    """Hold out a random part of every user's rows, independently for each split.

    Parameters
    ----------
    user : str
        The column of user ids.
    n_splits : int, default=5
        The number of splits. Their test sets may overlap.
    holdout : float in (0, 1) or int, default=0.2
        The fraction of each user's rows, rounded, or their number. A user with two rows
        or more has at least one on each side, and a single row stays in training.
    random_state : int, RandomState, Generator or None, default=None
        An integer gives the same splits on every call.

    See Also
    --------
    LeaveLastOut, TimeSplit : Split by time instead.

    Examples
    --------
    >>> import pandas as pd
    >>> from skbip.model_selection import UserHoldoutSplit
    >>> table = pd.DataFrame({"user": 5 * ["ann", "bo"]})
    >>> train, test = next(UserHoldoutSplit("user", random_state=0).split(table))
    >>> sorted(table["user"][test])
    ['ann', 'bo']
    """

    def __init__(
        self,
        user: Any,
        *,
        n_splits: int = 5,
        holdout: float = 0.2,
        random_state: RandomStateLike = None,
    ) -> None:
        self.user = user
        self.n_splits = n_splits
        self.holdout = holdout
        self.random_state = random_state

    def _iter_masks(self, table: Table) -> Iterator[tuple[Array, Array]]:
        users = factorize(read_column(table, self.user)).positions
        order, lengths = np.argsort(users, kind="stable"), np.bincount(users)
        rng = np.random.default_rng(draw_seed(self.random_state))
        for _ in range(self.n_splits):
            is_test = np.empty(len(users), dtype=bool)
            is_test[order] = draw_hidden_entries(lengths, self.holdout, draw_seed(rng))
            yield ~is_test, is_test


class LeaveLastOut(_TableSplitter):
    """Hold out every user's latest rows, and train on that user's earlier ones.

    Other users' later rows stay in training; `TimeSplit` trains only on the past.

    Parameters
    ----------
    user, time : str
        The columns of user ids and of times.
    n_last : int, default=1
        The rows held out for each user. A user's first row is never held out.
    n_splits : int, default=1
        Each earlier split steps `n_last` rows further back, and drops the later rows.
    keep_ties : bool, default=False
        Count a user's rows of equal time as one, so that a last basket is held out
        whole. Otherwise they keep the table's order.

    See Also
    --------
    TimeSplit : One cutoff time for all users.

    Examples
    --------
    >>> import pandas as pd
    >>> from skbip.model_selection import LeaveLastOut
    >>> table = pd.DataFrame({"user": [1, 1, 1, 2], "day": [9, 3, 5, 7]})
    >>> next(LeaveLastOut("user", "day").split(table))
    (array([1, 2, 3]), array([0]))
    """

    keep_ties = False  # the value for older pickles, which lack it

    def __init__(
        self,
        user: Any,
        time: Any,
        *,
        n_last: int = 1,
        n_splits: int = 1,
        keep_ties: bool = False,
    ) -> None:
        self.user = user
        self.time = time
        self.keep_ties = keep_ties
        self.n_last = n_last
        self.n_splits = n_splits

    def _iter_masks(self, table: Table) -> Iterator[tuple[Array, Array]]:
        check_count(self.n_last, "n_last")
        users = factorize(read_column(table, self.user)).positions
        check_flag(self.keep_ties, "keep_ties")
        times = read_times(table, self.time)
        # An event is one row, or with keep_ties all of a user's rows of equal time.
        order, starts_event = np.lexsort((times, users)), np.ones(len(users), bool)
        if self.keep_ties:
            starts_event[1:] = (np.diff(users[order]) != 0) | (
                times[order[1:]] != times[order[:-1]]
            )
        lengths = np.bincount(users[order[starts_event]])
        n_later = np.empty(len(users), dtype=np.int64)
        n_later[order] = lengths.cumsum()[users[order]] - starts_event.cumsum()
        is_first = n_later == lengths[users] - 1
        steps_back = np.where(is_first, self.n_splits, n_later // self.n_last)
        for step in reversed(range(self.n_splits)):
            yield steps_back > step, steps_back == step


class TimeSplit(_TableSplitter):
    """Train on everything before a cutoff time, and test on what follows.

    Parameters
    ----------
    time : str
        The column of times. Rows of equal time are never separated: at a cutoff they
        all go to the later side.
    n_splits : int, default=1
        The number of consecutive test windows. Each trains on all earlier rows.
    test_size : float in (0, 1), int, str or timedelta, default=None
        The size of a window: a fraction of the rows, a number of rows or, for dates, a
        duration such as ``"7D"``. By default a fifth of the rows, or 1 / (n_splits + 1)
        if that is less. With `cutoff`, the default divides the later rows equally.
    cutoff : date, datetime, ISO 8601 str or number, default=None
        The time at which the first window starts. Without a time zone, it is read in
        that of the column. By default, the last window ends with the latest row.

    See Also
    --------
    LeaveLastOut : The latest rows of each user.

    Examples
    --------
    >>> import pandas as pd
    >>> from skbip.model_selection import TimeSplit
    >>> table = pd.DataFrame({"day": pd.date_range("2025-03-01", periods=5)})
    >>> list(TimeSplit("day", test_size="2D").split(table))
    [(array([0, 1, 2]), array([3, 4]))]
    >>> cv = TimeSplit("day", n_splits=2, test_size=1, cutoff="2025-03-02")
    >>> list(cv.split(table))
    [(array([0]), array([1])), (array([0, 1]), array([2]))]
    """

    cutoff = None  # the value for older pickles, which lack it

    def __init__(
        self, time: Any, *, n_splits: int = 1, test_size: Any = None, cutoff: Any = None
    ) -> None:
        self.time = time
        self.n_splits = n_splits
        self.test_size = test_size
        self.cutoff = cutoff

    def _iter_masks(self, table: Table) -> Iterator[tuple[Array, Array]]:
        times = read_times(table, self.time)
        cutoff = None if self.cutoff is None else self._read_cutoff(table, times)
        is_duration = isinstance(self.test_size, str | timedelta | np.timedelta64)
        assign = self._assign_by_duration if is_duration else self._assign_by_count
        windows = assign(times, cutoff) if len(times) else np.zeros(0, int)
        for window in range(self.n_splits):
            yield windows < window, windows == window

    def _assign_by_duration(self, times: Array, cutoff: Any) -> Array:
        """Return each row's window, which is negative before the first."""
        if times.dtype.kind not in "mM":
            raise ValueError(
                f"test_size={self.test_size!r} is a duration, but column {self.time!r} "
                "holds no dates. Convert the column, or pass a number as cutoff."
            )
        duration = _read_duration(self.test_size, "test_size")
        if duration <= np.timedelta64(0, "us"):
            raise ValueError(f"test_size must be positive; got {self.test_size!r}.")
        if cutoff is None:
            return self.n_splits - 1 - (times.max() - times) // duration
        return (times - cutoff) // duration

    def _assign_by_count(self, times: Array, cutoff: Any) -> Array:
        """Return each row's window, which is negative before the first."""
        n_rows, size = len(times), self.test_size
        n_earlier = 0 if cutoff is None else np.count_nonzero(times < cutoff)
        if size is not None:
            check_holdout(size, "test_size")
            size = size if isinstance(size, Integral) else max(1, size * n_rows)
        elif cutoff is None:
            size = max(1, min(0.2, 1 / (self.n_splits + 1)) * n_rows)
        else:
            size = (n_rows - n_earlier) / self.n_splits
        offsets = np.rint(size * np.arange(self.n_splits + 1.0)).astype(np.int64)
        starts = n_rows - offsets[::-1] if cutoff is None else n_earlier + offsets
        bounds = np.sort(times)[starts[starts < n_rows].clip(0)]
        return np.searchsorted(bounds, times, side="right") - 1

    def _read_cutoff(self, table: Table, times: Array) -> Any:
        """Return `cutoff` in the form of `times`, in which zoned times are UTC."""
        cutoff: Any = self.cutoff
        error = f"cutoff={cutoff!r} cannot be compared with column {self.time!r}"
        if times.dtype.kind == "m":
            return _read_duration(cutoff, "cutoff")
        if times.dtype.kind != "M":
            if not isinstance(cutoff, Real) or isinstance(cutoff, bool):
                raise ValueError(f"{error}, which holds no dates. Pass a number.")
            return cutoff
        if isinstance(cutoff, np.datetime64):
            cutoff = cutoff.astype("M8[us]").item()
        try:
            text = cutoff.isoformat() if isinstance(cutoff, date) else cutoff
            cutoff = datetime.fromisoformat(text)
        except TypeError, ValueError:
            raise ValueError(
                f'{error}, which holds dates. Pass a date, such as "2025-03-01".'
            ) from None
        zone = getattr(read_column(table, self.time).dtype, "time_zone", None)
        if zone is None and cutoff.tzinfo is not None:
            raise ValueError(f"{error}, which has no time zone. Remove the cutoff's.")
        if zone is not None:
            cutoff = cutoff.replace(tzinfo=cutoff.tzinfo or _parse_time_zone(zone))
            cutoff = cutoff.astimezone(UTC).replace(tzinfo=None)
        return np.datetime64(cutoff)


def _read_duration(value: Any, name: str) -> np.timedelta64:
    return np.timedelta64(round(parse_duration(value, name) * 1e6), "us")


def _parse_time_zone(name: str) -> Any:
    """Return the tzinfo for an IANA name, or for a fixed offset such as "UTC+02:00"."""
    offset = name.removeprefix("UTC")
    if offset.startswith(("+", "-")):
        return datetime.strptime(offset, "%z").tzinfo
    return ZoneInfo(name)
