"""The Southern Women table of Davis, Gardner and Gardner (1941)."""

import numpy as np
import scipy.sparse as sp
from sklearn.utils import Bunch

_N_EVENTS = 14
_EVENTS_ATTENDED = {
    "Evelyn Jefferson": (1, 2, 3, 4, 5, 6, 8, 9),
    "Laura Mandeville": (1, 2, 3, 5, 6, 7, 8),
    "Theresa Anderson": (2, 3, 4, 5, 6, 7, 8, 9),
    "Brenda Rogers": (1, 3, 4, 5, 6, 7, 8),
    "Charlotte McDowd": (3, 4, 5, 7),
    "Frances Anderson": (3, 5, 6, 8),
    "Eleanor Nye": (5, 6, 7, 8),
    "Pearl Oglethorpe": (6, 8, 9),
    "Ruth DeSand": (5, 7, 8, 9),
    "Verne Sanderson": (7, 8, 9, 12),
    "Myra Liddel": (8, 9, 10, 12),
    "Katherina Rogers": (8, 9, 10, 12, 13, 14),
    "Sylvia Avondale": (7, 8, 9, 10, 12, 13, 14),
    "Nora Fayette": (6, 7, 9, 10, 11, 12, 13, 14),
    "Helen Lloyd": (7, 8, 10, 11, 12),
    "Dorothy Murchison": (8, 9),
    "Olivia Carleton": (9, 11),
    "Flora Price": (9, 11),
}


def load_southern_women() -> Bunch:
    """Load which of 18 women attended which of 14 social events.

    The table was published in A. Davis, B. B. Gardner and M. R. Gardner, *Deep
    South* (1941). This is the transcription in NetworkX.

    Returns
    -------
    Bunch
        `data` is the (18, 14) sparse 0/1 matrix, `rows` names the women and
        `columns` the events.

    See Also
    --------
    make_bipartite : Generated data of any size.
    fetch_movielens : Real film ratings.

    Examples
    --------
    >>> from skbip.datasets import load_southern_women
    >>> women = load_southern_women()
    >>> women.data.shape, women.data.nnz, women.rows[0]
    ((18, 14), 89, 'Evelyn Jefferson')
    """
    events = np.arange(1, _N_EVENTS + 1)
    attendance = [np.isin(events, attended) for attended in _EVENTS_ATTENDED.values()]
    return Bunch(
        data=sp.csr_array(np.array(attendance, dtype=np.float64)),
        rows=np.array(list(_EVENTS_ATTENDED), dtype=object),
        columns=np.array([f"E{event}" for event in events], dtype=object),
    )
