"""The MovieLens ratings of GroupLens Research."""

import csv
import os
from collections.abc import Callable
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import scipy.sparse as sp
from sklearn.utils import Bunch

from skbip._kernels import downcast_indices
from skbip._runtime import Array
from skbip._validation import check_count, check_option, check_real
from skbip.datasets._download import download_files

#: The title and the genres of each film id.
type Films = dict[int, tuple[str, list[str]]]

# MovieLens 100K flags these in order, after a flag for "unknown".
_GENRES_100K = (
    "Action|Adventure|Animation|Children's|Comedy|Crime|Documentary|Drama|Fantasy|"
    "Film-Noir|Horror|Musical|Mystery|Romance|Sci-Fi|Thriller|War|Western"
)


def _read_films_100k(path: Path) -> Films:
    names = np.array(_GENRES_100K.split("|"))
    with path.open(encoding="latin-1") as lines:
        records = [line.rstrip("\n").split("|") for line in lines]
    return {int(r[0]): (r[1], names[np.array(r[6:]) == "1"].tolist()) for r in records}


def _read_films_1m(path: Path) -> Films:
    with path.open(encoding="latin-1") as lines:
        records = [line.rstrip("\n").split("::") for line in lines]
    return {int(film): (title, genres.split("|")) for film, title, genres in records}


def _read_films_csv(path: Path) -> Films:
    with path.open(encoding="utf-8", newline="") as lines:
        _, *records = csv.reader(lines)
    return {
        int(film): (title, [] if genres == "(no genres listed)" else genres.split("|"))
        for film, title, genres in records
    }


class _Release(NamedTuple):
    #: The README, the films and the ratings.
    file_names: tuple[str, str, str]
    read_films: Callable[[Path], Films]
    #: As GroupLens publishes it. None for "latest-small", whose archive may change.
    md5: str | None


_MD5_100K = "0e33842e24a9c977be4e0107933c0723"
_MD5_1M = "c4d9eecfca2ab87c1945afe126590906"
_RELEASES = {
    "100k": _Release(("README", "u.item", "u.data"), _read_films_100k, _MD5_100K),
    "1m": _Release(("README", "movies.dat", "ratings.dat"), _read_films_1m, _MD5_1M),
    "latest-small": _Release(
        ("README.txt", "movies.csv", "ratings.csv"), _read_films_csv, None
    ),
}
_RATINGS_FORMATS: dict[str, dict[str, Any]] = {
    "u.data": {"delimiter": "\t"},
    "ratings.dat": {"delimiter": ":", "usecols": (0, 2, 4, 6)},
    "ratings.csv": {"delimiter": ",", "skiprows": 1},
}


def fetch_movielens(
    version: str = "100k",
    *,
    data_home: str | os.PathLike[str] | None = None,
    download_if_missing: bool = True,
    base_url: str = "https://files.grouplens.org/datasets/movielens",
    n_retries: int = 3,
    delay: float = 1.0,
) -> Bunch:
    """Load MovieLens film ratings, downloading them the first time.

    The data is by GroupLens Research (Harper and Konstan, 2015). Its terms, in the
    README stored beside it, ask for credit and limit redistribution and commercial use.

    Parameters
    ----------
    version : {"100k", "1m", "latest-small"}, default="100k"
        The release.
    data_home : path, default=None
        The cache directory: by default the environment variable `SKBIP_DATA`, or else
        `~/skbip_data`. An unpacked copy in its subdirectory `ml-<version>` is used as
        it is, and may hold its ratings as `ratings.csv`.
    download_if_missing : bool, default=True
        If False, raise `FileNotFoundError` when there is no copy.
    base_url : str, default=the GroupLens server
        Where `ml-<version>.zip` is served. The checksum applies to a mirror too.
    n_retries : int, default=3
        The number of retries of a failed download, before an `OSError`. A permanent
        HTTP error, such as 404, is not retried.
    delay : float, default=1.0
        Seconds between attempts.

    Returns
    -------
    Bunch
        `data` is the sparse users x films matrix of ratings, and `rows` and `columns`
        hold the MovieLens ids, ascending. Films without a rating are left out.
        `titles` and the boolean matrix `genres` have one row for each film, and
        `genre_names` names the columns of `genres`. `table` is a dict of the arrays
        "user", "item", "rating" and, if the copy has it, "timestamp", ready for
        `pandas.DataFrame` or `polars.DataFrame`.

    See Also
    --------
    make_bipartite : Generated data, which needs no download.

    Examples
    --------
    >>> from skbip.datasets import fetch_movielens
    >>> films = fetch_movielens("100k")  # doctest: +SKIP
    >>> films.data.shape, films.titles[0]  # doctest: +SKIP
    ((943, 1682), 'Toy Story (1995)')
    """
    check_option(version, "version", _RELEASES)
    check_count(n_retries, "n_retries", 0)
    check_real(delay, "delay", 0)
    release = _RELEASES[version]
    home = data_home or os.environ.get("SKBIP_DATA") or "~/skbip_data"
    directory = Path(home).expanduser() / f"ml-{version}"
    _, films_path, ratings_path = (directory / name for name in release.file_names)
    if not ratings_path.exists() and (directory / "ratings.csv").exists():
        ratings_path = directory / "ratings.csv"
    if not (films_path.exists() and ratings_path.exists()):
        if not download_if_missing:
            raise FileNotFoundError(
                f"{directory} does not hold {films_path.name} and "
                f"{ratings_path.name}. Unpack {directory.name}.zip there, or pass "
                "download_if_missing=True."
            )
        url = f"{base_url.rstrip('/')}/{directory.name}.zip"
        download_files(
            url, release.md5, directory, release.file_names, n_retries, delay
        )
    return _build_dataset(_read_ratings(ratings_path), release.read_films(films_path))


def _read_ratings(path: Path) -> dict[str, Array]:
    fields = np.loadtxt(path, ndmin=2, unpack=True, **_RATINGS_FORMATS[path.name])
    names = "user", "item", "rating", "timestamp"
    return {
        name: values.astype(np.float64 if name == "rating" else np.int64)
        for name, values in zip(names, fields, strict=False)
    }


def _build_dataset(table: dict[str, Array], films: Films) -> Bunch:
    users, rows = np.unique(table["user"], return_inverse=True)
    items, columns = np.unique(table["item"], return_inverse=True)
    titles, genres = zip(*(films[item] for item in items.tolist()), strict=True)
    genre_names = sorted(set().union(*genres))
    return Bunch(
        data=downcast_indices(sp.csr_array((table["rating"], (rows, columns)))),
        rows=users,
        columns=items,
        titles=np.array(titles, dtype=object),
        genres=np.array([[name in row for name in genre_names] for row in genres]),
        genre_names=np.array(genre_names, dtype=object),
        table=table,
    )
