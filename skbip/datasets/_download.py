"""Download of zip archives, with retries and atomic writes."""

import hashlib
import time
from collections.abc import Sequence
from http import HTTPStatus
from http.client import HTTPException
from io import BytesIO
from pathlib import Path
from tempfile import TemporaryDirectory
from urllib.error import HTTPError
from urllib.request import urlopen
from zipfile import ZipFile

_TIMEOUT_SECONDS = 30
_TRANSIENT_CLIENT_ERRORS = HTTPStatus.REQUEST_TIMEOUT, HTTPStatus.TOO_MANY_REQUESTS


def download_files(
    url: str,
    md5: str | None,
    directory: Path,
    names: Sequence[str],
    n_retries: int,
    delay: float,
) -> None:
    """Extract `<directory.name>/<name>` of the archive at `url` for each of `names`.

    A failure is retried `n_retries` times, `delay` seconds apart, unless its HTTP
    status is a permanent client error such as 404.
    """
    for retries_left in range(n_retries, -1, -1):
        try:
            members = [f"{directory.name}/{name}" for name in names]
            contents = _extract_members(_fetch_archive(url, md5), members)
            break
        except (OSError, HTTPException) as error:
            is_permanent = False
            if isinstance(error, HTTPError):
                error.close()  # it holds the open response
                is_permanent = (
                    error.code < HTTPStatus.INTERNAL_SERVER_ERROR
                    and error.code not in _TRANSIENT_CLIENT_ERRORS
                )
            if is_permanent or not retries_left:
                hint = "Check base_url" if is_permanent else "Try again later"
                raise OSError(
                    f"Could not download {url}: {error}. {hint}, or unpack the archive "
                    f"yourself so that its files are in {directory}."
                ) from error
            time.sleep(delay)
    directory.mkdir(parents=True, exist_ok=True)
    with TemporaryDirectory(dir=directory) as staging_directory:
        for name, content in zip(names, contents, strict=True):
            staged_path = Path(staging_directory, name)
            staged_path.write_bytes(content)
            staged_path.replace(directory / name)


def _fetch_archive(url: str, expected_md5: str | None) -> bytes:
    with urlopen(url, timeout=_TIMEOUT_SECONDS) as response:
        archive = response.read()
    md5 = hashlib.md5(archive, usedforsecurity=False).hexdigest()
    if expected_md5 not in (None, md5):
        raise OSError(f"its MD5 checksum is {md5}, not the published {expected_md5}")
    return archive


def _extract_members(archive: bytes, members: Sequence[str]) -> list[bytes]:
    try:
        with ZipFile(BytesIO(archive)) as zip_file:
            return [zip_file.read(member) for member in members]
    except Exception as error:
        # Depending on the corrupt byte, zipfile raises BadZipFile, KeyError, EOFError,
        # ValueError, RuntimeError, or the error class of a decompressor.
        raise OSError(f"the archive is corrupt or incomplete ({error!r})") from error
