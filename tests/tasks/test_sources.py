"""Downloads, against a server on this machine."""

import functools
import hashlib
import http.server
import threading
from pathlib import Path

import pytest
from diffopt.tasks.sources import Source, cache_folder, fetch

CHECKSUM = f"md5:{hashlib.md5(b'content').hexdigest()}"


@pytest.fixture
def site(tmp_path, monkeypatch):
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    (tmp_path / "served.bin").write_bytes(b"content")
    handler = functools.partial(http.server.SimpleHTTPRequestHandler, directory=tmp_path)
    with http.server.HTTPServer(("127.0.0.1", 0), handler) as server:
        threading.Thread(target=server.serve_forever, args=(0.01,)).start()
        yield f"http://127.0.0.1:{server.server_port}"
        server.shutdown()


def test_a_download_is_cached_and_the_data_folder_comes_first(site, monkeypatch):
    source = Source("set/file.bin", f"{site}/served.bin", CHECKSUM)
    assert fetch(source).read_bytes() == b"content"
    Path("served.bin").unlink()
    assert fetch(source) == cache_folder() / "set/file.bin"
    Path("mine/set").mkdir(parents=True)
    Path("mine/set/file.bin.gz").touch()
    monkeypatch.setenv("DIFFOPT_DATA", "mine")
    assert fetch(source) == Path("mine/set/file.bin.gz")


def test_a_wrong_checksum_leaves_nothing(site):
    with pytest.raises(ValueError, match="wrong checksum"):
        fetch(Source("file.bin", f"{site}/served.bin", "md5:" + "0" * 32))
    assert not list(cache_folder().iterdir())


def test_a_failed_download_says_which_file_to_put_where(site):
    with pytest.raises(FileNotFoundError, match=r"put it at .*set/file\.bin"):
        fetch(Source("set/file.bin", f"{site}/gone.bin", CHECKSUM))
