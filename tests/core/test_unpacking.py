import bz2
import gzip
import io
import lzma
import tarfile
import zipfile
from pathlib import Path

import pyarrow as pa
import pytest

from tests.exchange.making import Story
from truetune.core.errors import DataError
from truetune.io.tables import Spelling, peek, read_numbers, read_table
from truetune.venues.exchange.reading.reader import holds_streams, read_streams

TABLE = b"\xef\xbb\xbfDay,Odds\r\n2024-01-02,1.5\r\n2024-01-03,2.25\r\n"


def zipped(*contents, name="inner"):
    with zipfile.ZipFile(buffer := io.BytesIO(), "w") as archive:
        archive.writestr("__MACOSX/._inner", b"\x00")
        for number, content in enumerate(contents):
            archive.writestr(f"{number}/{name}", content)
    return buffer.getvalue()


def tarred(content):
    with tarfile.open(fileobj=(buffer := io.BytesIO()), mode="w:gz") as archive:
        member = tarfile.TarInfo("inner")
        member.size = len(content)
        archive.addfile(member, io.BytesIO(content))
    return buffer.getvalue()


PACKINGS = {
    "GZ": gzip.compress,
    "bz2": bz2.compress,
    "xz": lzma.compress,
    "zst": lambda content: pa.compress(content, "zstd", asbytes=True),
    "zip": zipped,
    "twice.zip": lambda content: zipped(gzip.compress(content), name="inner.gz"),
    "tar.gz": tarred,
}


@pytest.mark.parametrize("ending", PACKINGS)
def test_tables_and_streams_take_the_same_packings(ending):
    table, stream = Path(f"table.csv.{ending}"), Path(f"stream.{ending}")
    story = Story().at(1, atb=[[2.0, 5.0]])
    table.write_bytes(PACKINGS[ending](TABLE))
    stream.write_bytes(PACKINGS[ending](story.text.encode()))

    read = read_table(table, Spelling())
    assert read_numbers(read, read.column("Odds")).tolist() == [1.5, 2.25]
    assert peek(table) >= {"day", "odds"}
    assert holds_streams(stream) and not holds_streams(table)
    (packed,), (plain,) = (read_streams(each).markets for each in (stream, story.write("plain")))
    assert packed.listing == plain.listing

    table.write_bytes(table.read_bytes()[:40])
    with pytest.raises(DataError, match="cannot be read"):
        read_table(table, Spelling())


def test_an_archive_of_several_tables_is_refused():
    Path("both.zip").write_bytes(zipped(TABLE, TABLE))
    with pytest.raises(DataError, match="more than one file; unpack it"):
        read_table(Path("both.zip"), Spelling())
