"""Opening compressed files and archives, for tables and streams alike."""

import bz2
import gzip
import io
import lzma
import os
import tarfile
import zipfile
import zlib
from collections.abc import Callable, Iterator
from pathlib import Path, PurePath
from typing import IO, Any

import pyarrow as pa

THREADS = min(os.cpu_count() or 1, 8)  # files that are read at once
UNREADABLE = (OSError, EOFError, zlib.error, lzma.LZMAError, tarfile.TarError, zipfile.BadZipFile)
_DECOMPRESSORS: dict[str, Callable[[IO[bytes]], Any]] = {
    ".gz": gzip.open,
    ".bz2": bz2.open,
    ".xz": lzma.open,
    ".zst": lambda file: io.BufferedReader(pa.CompressedInputStream(file, "zstd")),
}
PACKINGS = (*_DECOMPRESSORS, ".zip")
TARS = (".tar", ".tgz")


def members(path: Path) -> Iterator[tuple[str, IO[bytes]]]:
    """Each file of an archive with its name, or else the file itself with "". Each may still be compressed."""
    if any(ending.lower() in TARS for ending in path.suffixes[-2:]):
        with tarfile.open(path) as archive:
            for member in archive:
                if member.isfile():
                    yield member.name, archive.extractfile(member) or io.BytesIO()
            archive.fileobj.seek(archive.offset)
            if archive.fileobj.read(tarfile.BLOCKSIZE) != bytes(tarfile.BLOCKSIZE):  # tarfile just stops
                raise EOFError("the archive is cut off or corrupt")
    elif path.suffix.lower() == ".zip":
        with zipfile.ZipFile(path) as folder:
            for name in folder.namelist():
                if not name.endswith("/") and not name.startswith("__MACOSX"):
                    yield name, folder.open(name)
    else:
        with path.open("rb") as file:
            yield "", file


def decompressed(name: str, stream: IO[bytes]) -> IO[bytes]:
    decompress = _DECOMPRESSORS.get(PurePath(name).suffix.lower())
    return decompress(stream) if decompress else stream
