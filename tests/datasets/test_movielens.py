import hashlib
import threading
from http.server import BaseHTTPRequestHandler, HTTPServer
from io import BytesIO
from types import SimpleNamespace
from zipfile import ZIP_DEFLATED, ZipFile

import pytest

from benchmarks import data
from skbip.datasets import _movielens, fetch_movielens


def format_flags(*indices):
    return "|".join(str(int(index in indices)) for index in range(19))


# Three invented films, of which the last has no rating, in the format of each release.
FILES = {
    "100k": {
        "README": b"terms",
        "u.item": (
            f"3|Café, Le: II (1990)|date||url|{format_flags(5, 8)}\n"
            f"7|Plain (1991)|date||url|{format_flags(8)}\n"
            f"9|Unrated (1992)|date||url|{format_flags(0)}\n"
        ).encode("latin-1"),
        "u.data": b"2\t7\t4\t900000001\n1\t3\t5\t900000002\n",
    },
    "1m": {
        "README": b"terms",
        "movies.dat": (
            "3::Café, Le: II (1990)::Comedy|Drama\n7::Plain (1991)::Drama\n"
            "9::Unrated (1992)::War\n"
        ).encode("latin-1"),
        "ratings.dat": b"2::7::4::900000001\n1::3::5::900000002\n",
    },
    "latest-small": {
        "README.txt": b"terms",
        "movies.csv": (
            'movieId,title,genres\r\n3,"Café, Le: II (1990)",Comedy|Drama\r\n'
            "7,Plain (1991),Drama\r\n9,Unrated (1992),(no genres listed)\r\n"
        ).encode(),
        "ratings.csv": b"userId,movieId,rating,timestamp\r\n"
        b"2,7,4.0,900000001\r\n1,3,5.0,900000002\r\n",
    },
}


def make_archive(version):
    buffer = BytesIO()
    with ZipFile(buffer, "w", ZIP_DEFLATED) as zipped:
        for name, contents in FILES[version].items():
            zipped.writestr(f"ml-{version}/{name}", contents)
    return buffer.getvalue()


@pytest.fixture
def mirror(tmp_path):
    """A loopback server that sends the `replies` (status, length, body) in order."""
    state = SimpleNamespace(replies=[], paths=[])

    class Handler(BaseHTTPRequestHandler):
        def do_GET(self):
            state.paths.append(self.path)
            status, length, body = state.replies.pop(0)
            self.send_response(status)
            if length is not None:
                self.send_header("Content-Length", length)
            self.end_headers()
            self.wfile.write(body)

        def log_message(self, *args):
            pass

    with (
        HTTPServer(("127.0.0.1", 0), Handler) as server,
        pytest.MonkeyPatch.context() as patch,
    ):
        patch.setenv("no_proxy", "127.0.0.1")
        thread = threading.Thread(target=server.serve_forever, args=[0.01])
        thread.start()
        url = f"http://127.0.0.1:{server.server_port}"
        state.options = {"base_url": url, "data_home": tmp_path, "delay": 0}
        yield state
        server.shutdown()
        thread.join()


@pytest.mark.parametrize("version", FILES)
def test_fetch_movielens_downloads_once_and_parses(
    version, mirror, monkeypatch, tmp_path
):
    body, release = make_archive(version), _movielens._RELEASES[version]
    md5 = release.md5 and hashlib.md5(body).hexdigest()
    monkeypatch.setitem(_movielens._RELEASES, version, release._replace(md5=md5))
    mirror.replies = [(200, len(body), body)]
    for _ in range(2):
        films = fetch_movielens(version, **mirror.options)
        assert films.data.toarray().tolist() == [[5, 0], [0, 4]]
        assert (films.rows.tolist(), films.columns.tolist()) == ([1, 2], [3, 7])
        assert films.titles.tolist() == ["Café, Le: II (1990)", "Plain (1991)"]
        assert films.genre_names.tolist() == ["Comedy", "Drama"]
        assert films.genres.tolist() == [[True, True], [False, True]]
        assert films.table["timestamp"].tolist() == [900000001, 900000002]
    assert mirror.paths == [f"/ml-{version}.zip"]
    assert {p.name for p in (tmp_path / f"ml-{version}").iterdir()} == set(
        FILES[version]
    )


BODY = make_archive("latest-small")
# The first member's data follows its name. 0xFF is an invalid deflate block type.
DATA_OFFSET = BODY.index(b"README.txt") + len("README.txt")
METHOD_OFFSET = BODY.index(b"PK\x01\x02") + 10


def corrupt_byte(offset):
    return BODY[:offset] + b"\xff" + BODY[offset + 1 :]


TRANSIENT_FAILURES = {
    "truncated": (200, len(BODY), BODY[:200]),
    "truncated without a length": (200, None, BODY[:200]),
    "unavailable": (503, 0, b""),
    "rate limit": (429, 0, b""),
    "corrupt deflate stream": (200, None, corrupt_byte(DATA_OFFSET)),
    "corrupt compression method": (200, None, corrupt_byte(METHOD_OFFSET)),
    "another archive": (200, None, make_archive("1m")),
}


@pytest.mark.parametrize("reply", TRANSIENT_FAILURES.values(), ids=TRANSIENT_FAILURES)
def test_fetch_movielens_transient_failure_is_retried(reply, mirror, tmp_path):
    mirror.replies = [reply, reply, (200, len(BODY), BODY)]
    with pytest.raises(OSError, match="Could not download"):
        fetch_movielens("latest-small", n_retries=0, **mirror.options)
    assert not list(tmp_path.iterdir())
    assert fetch_movielens("latest-small", **mirror.options).data.nnz == 2


@pytest.mark.parametrize("status", [403, 404, 410])
def test_fetch_movielens_client_error_sends_one_request(status, mirror):
    mirror.replies = [(status, 4, b"nope")] * 4
    with pytest.raises(OSError, match=f"{status}.*base_url") as raised:
        fetch_movielens("latest-small", **mirror.options)
    assert len(mirror.paths) == 1
    assert raised.value.__cause__.fp.closed


def test_fetch_movielens_wrong_checksum_raises(mirror, tmp_path):
    mirror.replies = [(200, None, make_archive("100k"))]
    with pytest.raises(OSError, match="not the published"):
        fetch_movielens("100k", n_retries=0, **mirror.options)
    assert not list(tmp_path.iterdir())


def test_fetch_movielens_default_directory_comes_from_environment(
    monkeypatch, tmp_path
):
    monkeypatch.setenv("SKBIP_DATA", str(tmp_path))
    with pytest.raises(FileNotFoundError, match="download_if_missing"):
        fetch_movielens("1m", download_if_missing=False)
    ZipFile(BytesIO(make_archive("1m"))).extractall(tmp_path)
    assert fetch_movielens("1m", download_if_missing=False).data.nnz == 2


@pytest.mark.parametrize(
    ("version", "shape", "n_ratings"),
    [("100k", (943, 1682), 100_000), ("1m", (6040, 3706), 1_000_209)],
)
def test_fetch_movielens_real_data_has_published_size(version, shape, n_ratings):
    films = data.load_movielens(version)
    assert (films.data.shape, films.data.nnz) == (shape, n_ratings)
    assert films.titles[0] == "Toy Story (1995)"
    assert set(films.genre_names[films.genres[0]]) == {
        "Animation",
        "Children's",
        "Comedy",
    }
