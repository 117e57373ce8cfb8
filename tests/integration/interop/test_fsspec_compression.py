"""A compressed file from `fsspec.open` is stored by its own `close`, and by nothing else."""

import bz2
import gc
import gzip
import io
import lzma
import zipfile

import fsspec
import pytest

UNPACK = {
    "gzip": gzip.decompress,
    "bz2": bz2.decompress,
    "xz": lzma.decompress,
    "zip": lambda data: zipfile.ZipFile(io.BytesIO(data)).read("file"),
}


@pytest.fixture
def opened(minio, box, name):
    with minio.blocking_client("alice") as client:
        yield lambda mode, codec="gzip": fsspec.open(f"sts://{name}/k", mode, compression=codec, client=client)


@pytest.mark.parametrize("codec", UNPACK)
@pytest.mark.parametrize(("mode", "data"), [("wb", b"hello"), ("wt", "hello"), ("xb", b"hello")])
def test_close_stores(opened, box, codec, mode, data):
    file = opened(mode, codec).open()
    file.write(data)
    file.close()
    assert UNPACK[codec](box.read("k")) == b"hello"


def test_with_stores(opened, box):
    with opened("wt") as file:
        file.write("hello")
    assert gzip.decompress(box.read("k")) == b"hello"


@pytest.mark.parametrize(("mode", "data"), [("wb", b"half"), ("wt", "half")])
def test_an_error_stores_nothing(opened, box, mode, data):
    with pytest.raises(ZeroDivisionError), opened(mode) as file:
        file.write(data)
        raise ZeroDivisionError
    assert box.keys() == []


@pytest.mark.parametrize(("mode", "data"), [("wb", b"half"), ("wt", "half")])
def test_a_dropped_file_warns_and_stores_nothing(opened, box, mode, data):
    with pytest.warns(RuntimeWarning, match="without being closed"):
        opened(mode).open().write(data)
        gc.collect()
    assert box.keys() == []


def test_other_file_systems_keep_their_compressor(opened, tmp_path):
    opened("wb").open().close()
    with fsspec.open(tmp_path / "k.bz2", "wb", compression="infer") as file:
        assert isinstance(file, bz2.BZ2File)
