"""Downloading the data sets whose licence allows it."""

import logging
import shutil
import zipfile
import zlib
from importlib.metadata import version
from pathlib import Path
from tempfile import TemporaryDirectory

import pooch
import requests

from dermcil.core.errors import UserError, validate_choice, wrap_errors
from dermcil.core.progress import ProgressCallback, report_progress, track_progress, use_progress
from dermcil.datasets.specs import DATASETS, RAW_DIRECTORY, RemoteFile, get_download_hint

logger = logging.getLogger(__name__)


def fetch(
    name: str, output: str | Path | None = None, *, progress: ProgressCallback | None = None
) -> Path:
    """Download and unpack the files of a data set that `output` does not have yet.

    Args:
        name: Key of `DATASETS`.
        output: Destination directory. Default: data/raw/NAME.
        progress: Receives the counts of downloaded bytes and unpacked files.

    Returns:
        The destination directory.

    Raises:
        UserError: If the data set is restricted, or a transfer or a checksum fails.
    """
    validate_choice("data set", name, DATASETS)
    spec, directory = DATASETS[name], Path(output or RAW_DIRECTORY / name)
    if not spec.files:
        raise UserError(f"dermcil cannot download {name}. {get_download_hint(name, directory)}")
    logger.info(spec.terms)
    directory.mkdir(parents=True, exist_ok=True)
    pooch.get_logger().setLevel(logging.WARNING)
    for remote in spec.files:
        target = directory / remote.name.removesuffix(".zip")
        if target.is_file() or (target.is_dir() and any(target.iterdir())):
            logger.info("%s already exists.", target)
            continue
        note = "" if remote.checksum else " (no published checksum; the ZIP's CRCs are checked)"
        logger.info("Fetching %s%s", remote.name, note)
        # Hidden, so that no reader lists it; next to the target, so that the move is one rename.
        prefix = f".{remote.name}."
        for stale_directory in directory.glob(f"{prefix}*.partial"):
            shutil.rmtree(stale_directory, ignore_errors=True)
        with (
            TemporaryDirectory(".partial", prefix, directory) as temporary_directory,
            use_progress(progress),
        ):
            file = _download_file(remote, Path(temporary_directory))
            (_extract_archive(file) if file.suffix == ".zip" else file).replace(target)
    return directory


def _stream_url(url: str, path: str, _pooch: object) -> None:
    """Download `url` to `path` as a pooch downloader, and report the bytes received."""
    headers = {"User-Agent": f"dermcil/{version('dermcil')}"}
    response = requests.get(url, headers=headers, stream=True, timeout=60)
    with response, Path(path).open("wb") as file:
        response.raise_for_status()
        for chunk in response.iter_content(1 << 18):
            file.write(chunk)
            if size := int(response.headers.get("Content-Length", 0)):
                report_progress("downloading", response.raw.tell(), size)


def _download_file(remote: RemoteFile, temporary_directory: Path) -> Path:
    try:
        pooch.retrieve(
            remote.url, remote.checksum, remote.name, temporary_directory, downloader=_stream_url
        )
        return temporary_directory / remote.name
    except requests.RequestException as error:
        response = error.response
        reason = "connection failed" if response is None else f"HTTP {response.status_code}"
        raise UserError(
            f"Could not download {remote.url} ({reason}). Run the command again to resume, "
            f"or download the file yourself and unpack it in {temporary_directory.parent}."
        ) from error
    except ValueError as error:
        raise UserError(
            f"{remote.name} does not match its published checksum, and was discarded. "
            f"Run the command again; if it recurs, the file at {remote.url} has changed."
        ) from error


def _extract_archive(path: Path) -> Path:
    """Return the extracted directory. `zipfile` checks each CRC and writes nothing outside it."""
    directory = path.with_suffix("")
    directory.mkdir()
    message = f"{path.name} is corrupt and was discarded. Run fetch again."
    with (
        wrap_errors(message, zipfile.BadZipFile, zlib.error, EOFError),
        zipfile.ZipFile(path) as archive,
    ):
        for member in track_progress(archive.infolist(), "unpacking"):
            archive.extract(member, directory)
    inner = directory / directory.name  # some archives wrap their files in a directory of that name
    return inner if list(directory.iterdir()) == [inner] else directory
