"""Downloads, from a server that each test runs on the loopback address."""

import hashlib
import io
import shutil
import threading
import zipfile
from dataclasses import replace
from http.server import BaseHTTPRequestHandler, HTTPServer
from pathlib import Path

import pytest

from dermcil.datasets.prepare import prepare
from dermcil.datasets.specs import DATASETS, RemoteFile
from layouts import WRITERS

PART_2 = "HAM10000_images_part_2.zip"


class Handler(BaseHTTPRequestHandler):
    def do_GET(self):
        name = self.path[1:]
        self.server.requests.append((name, self.headers["User-Agent"]))
        body = self.server.files.get(name)
        if body is None:
            return self.send_error(404)
        self.send_response(200)
        self.send_header("Content-Length", str(len(body)))
        self.end_headers()
        self.wfile.write(body[: len(body) // 2] if name in self.server.truncated else body)

    def log_message(self, *_):
        pass


@pytest.fixture(autouse=True)
def server(tmp_path, monkeypatch):
    """Serves generated files in place of every official one, under the official names."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    with HTTPServer(("127.0.0.1", 0), Handler) as server:
        server.files, server.truncated, server.requests, server.labels = {}, set(), [], {}
        for kind, official in [item for item in DATASETS.items() if item[1].files]:
            server.labels[kind] = WRITERS[kind](Path(kind), 1)
            remotes = []
            for remote in official.files:
                path = Path(kind, remote.name)
                if path.suffix == ".zip":  # ISIC's archives hold a directory, and HAM10000's do not
                    directory = path.with_suffix("")
                    inside = (kind, directory.name) if kind == "isic2018" else (directory,)
                    shutil.make_archive(str(directory), "zip", *inside)
                body = server.files[remote.name] = path.read_bytes()
                checksum = remote.checksum and f"md5:{hashlib.md5(body).hexdigest()}"
                url = f"http://127.0.0.1:{server.server_port}/{remote.name}"
                remotes.append(RemoteFile(remote.name, url, checksum))
            monkeypatch.setitem(DATASETS, kind, replace(official, files=tuple(remotes)))
        threading.Thread(target=server.serve_forever, args=[0.01]).start()
        yield server
        server.shutdown()


def list_names(directory):
    return sorted(path.name for path in Path(directory).iterdir())


@pytest.mark.parametrize("kind", ["ham", "isic2018"])
def test_a_download_is_ready_to_prepare_and_is_not_repeated(cli, server, kind):
    assert "CC BY-NC 4.0" in cli("fetch", kind)
    table = prepare(kind, Path("data/raw", kind)).table
    assert dict(zip(table["id"], table["label"], strict=True)) == server.labels[kind]
    assert {len(Path(path).parts) for path in table["path"]} == {5}
    cli("fetch", kind)
    assert len(server.requests) == len(DATASETS[kind].files)
    assert all(agent.startswith("dermcil/") for _, agent in server.requests)


@pytest.mark.parametrize("failure", ["connection failed", "checksum", "HTTP 404"])
def test_a_failed_transfer_leaves_only_complete_files_and_the_next_run_resumes(
    cli, server, failure
):
    complete_body = server.files[PART_2]
    server.truncated = {PART_2} if failure == "connection failed" else set()
    server.files[PART_2] = {
        "connection failed": complete_body,
        "checksum": complete_body + b"x",
        "HTTP 404": None,
    }[failure]
    assert failure in cli("fetch", "ham", "-o", "out", code=1)
    assert list_names("out") == ["HAM10000_images_part_1", "HAM10000_metadata.csv"]

    Path(f"out/.{PART_2}.killed.partial").mkdir()
    server.files[PART_2], server.truncated, server.requests = complete_body, set(), []
    cli("fetch", "ham", "-o", "out")
    assert [name for name, _ in server.requests] == [PART_2]
    assert len(list_names("out")) == 3


def test_an_archive_without_a_published_checksum_is_still_checked(cli, server):
    name = "ISIC2018_Task3_Validation_Input.zip"
    server.files[name] = b"<html>Try again later</html>"
    assert "corrupt" in cli("fetch", "isic2018", "-o", "out", code=1)
    assert not [entry for entry in list_names("out") if "Validation_Input" in entry]


def test_an_archive_is_unpacked_inside_its_directory(cli, server, tmp_path):
    buffer = io.BytesIO()
    with zipfile.ZipFile(buffer, "w") as archive:
        archive.writestr("../../stray.txt", "text")
    server.files["ISIC2018_Task3_Validation_Input.zip"] = buffer.getvalue()
    cli("fetch", "isic2018", "-o", "out")
    assert [p.parent.name for p in tmp_path.rglob("stray.txt")] == [
        "ISIC2018_Task3_Validation_Input"
    ]


def test_a_licensed_set_names_its_registration_page_and_directory(cli, server):
    for kind, page in [("d7p", "derm.cs.sfu.ca"), ("dmf", "dermofit"), ("ph2", "fc.up.pt/addi")]:
        printed = cli("fetch", kind, code=1)
        assert page in printed and f"data/raw/{kind}" in printed
    assert not server.requests and not Path("data").exists()
