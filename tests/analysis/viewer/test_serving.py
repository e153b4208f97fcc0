"""Who can reach the viewer: on loopback, with its token, and through a notebook."""

import os
import re
import signal
import socket
import subprocess
import sys
import urllib.error
import urllib.request
from urllib.parse import urlsplit

import nbformat
import psutil
import pytest
from helpers import LAMPOST, background, free_port, is_listening, wait_for

import lampost
from lampost_analysis import explore
from lampost_analysis.viewer import routes

pytestmark = pytest.mark.slow


def test_the_command_serves_on_loopback_alone_and_names_a_busy_port(project):
    with background(
        *LAMPOST, "view", project.store, "--no-browser", "--port", 0, stderr=subprocess.PIPE
    ) as process:
        url = process.stdout.readline().strip()
        port = urlsplit(url).port
        assert f"ssh -N -L {port}:127.0.0.1:{port} " in process.stderr.readline()
        listening = [
            each.laddr for each in psutil.Process(process.pid).net_connections() if each.status == "LISTEN"
        ]
        assert listening == [("127.0.0.1", port)]
        direct = urllib.request.build_opener(urllib.request.ProxyHandler({}))
        export = url.replace("?", "slice.csv?")
        assert b"status_exact" in direct.open(export).read()
        with pytest.raises(urllib.error.HTTPError, match="Error 400"):
            direct.open(f"{export}&y=z")
        process.send_signal(signal.SIGINT)
        assert process.wait(60) == 130 and "Traceback" not in process.stderr.read()
    with socket.create_server(("127.0.0.1", 0)) as busy, pytest.raises(lampost.InputError, match="in use"):
        explore(project.store, port=busy.getsockname()[1])
    with pytest.raises(lampost.InputError, match="no cube at"):
        explore(project.folder / "nothing.zarr")


def status_for_nobody(url, *options):
    """What the server answers to another account."""
    words = ["curl", "-q", "-s", "--noproxy", "*", "--max-time", "3", "-o", os.devnull, "-w", "%{http_code}"]
    return subprocess.run(
        [*words, *options, url], user="nobody", cwd="/", capture_output=True, text=True
    ).stdout


@pytest.mark.skipif(os.geteuid() != 0, reason="only root can run a child as another account")
def test_another_account_gets_nothing_without_the_token(viewer):
    root, _, token = viewer.url.partition("?")
    page = urllib.request.build_opener(urllib.request.ProxyHandler({})).open(viewer.url).read().decode()
    session = re.search(r'"token":"([^"]+)"', page)[1]
    headers = ["Connection: Upgrade", "Upgrade: websocket", "Sec-WebSocket-Version: 13"]
    headers += [f"Sec-WebSocket-Key: {'a' * 22}==", f"Sec-WebSocket-Protocol: bokeh, {session}"]
    upgrade = [word for header in headers for word in ("-H", header)]
    for path, options, granted in (
        ("", [], "200"),
        ("slice.csv", [], "200"),
        ("figure.pdf", [], "200"),
        ("ws", upgrade, "101"),
    ):
        for query in ("", "token=", f"{token}0"):
            assert status_for_nobody(f"{root}{path}?{query}", *options) == "403", path
        patience = ["--max-time", "60"] * (path != "ws")
        assert status_for_nobody(f"{root}{path}?{token}", *options, *patience) == granted, path
    assert {status_for_nobody(root + path) for path in ("autoload.js", "metadata")} == {"403"}


def test_a_saved_notebook_holds_no_lasting_token(viewer, monkeypatch):
    saved = repr(viewer) + viewer._repr_html_()
    assert viewer.url.partition("=")[2] not in saved
    direct, ticket = (
        urllib.request.build_opener(urllib.request.ProxyHandler({})),
        re.search('src="(.*?)"', saved)[1],
    )
    monkeypatch.setattr(routes, "_USED_TICKET_SECONDS", 0)
    assert direct.open(ticket).url == viewer.url
    with pytest.raises(urllib.error.HTTPError, match="Error 403"):
        direct.open(ticket)


def test_a_real_notebook_shows_the_viewer_through_jupyters_proxy(browser, project, tmp_path):
    """The server has a base address, as under JupyterHub."""
    cell = nbformat.v4.new_code_cell(
        f"import lampost_analysis\nlampost_analysis.explore({str(project.store)!r}, port=0)"
    )
    kernel = {"kernelspec": {"name": "python3", "display_name": "Python"}}
    nbformat.write(nbformat.v4.new_notebook(cells=[cell], metadata=kernel), tmp_path / "look.ipynb")
    port, token = free_port(), os.urandom(16).hex()
    options = [
        f"--port={port}",
        "--ip=127.0.0.1",
        "--no-browser",
        "--allow-root",
        f"--notebook-dir={tmp_path}",
    ]
    options += [
        "--ServerApp.base_url=/user/ada/",
        f"--IdentityProvider.token={token}",
    ]
    options += ["--ServerApp.port_retries=0", "--LabApp.news_url=", "--LabApp.extension_manager=readonly"]
    homes = {f"JUPYTER_{kind}_DIR": str(tmp_path / kind) for kind in ("CONFIG", "DATA", "RUNTIME")}
    with (
        background(sys.executable, "-m", "notebook", *options, env=os.environ | homes),
        browser.new_context() as context,
    ):
        wait_for(lambda: is_listening(port), 120)
        page = context.new_page()
        page.set_default_timeout(120_000)
        page.goto(f"http://127.0.0.1:{port}/user/ada/notebooks/look.ipynb?token={token}")

        def has_run():  # until the kernel is connected, the keys do nothing
            page.locator(".jp-Cell .cm-content").first.press("Control+Enter")
            page.wait_for_timeout(1500)
            return page.locator(".jp-InputPrompt").first.inner_text().strip("[ ]:")

        wait_for(has_run)
        frame = page.frame_locator("iframe[src^='/user/ada/proxy/']")
        frame.get_by_role("button", name="Heat map").click()
        frame.locator(".key .tile").first.wait_for()
        with page.expect_download() as download:
            frame.get_by_role("button", name="CSV").click()
        assert b"status_exact" in download.value.path().read_bytes()
