"""Cubes on S3, against servers on loopback."""

import http.server
import os
import signal
import ssl
import subprocess
import threading
import urllib.request

import pytest
import xarray as xr
from helpers import (
    ROOT,
    assert_right,
    background,
    free_port,
    gated,
    is_listening,
    put_on_path,
    wait_for,
)

import lampost
from lampost.cube.s3 import S3Storage

SECRET = "not-a-real-secret-1234"


@pytest.fixture(autouse=True)
def aws(monkeypatch, tmp_path):
    """Leaves no source of credentials but the test's own, and returns a way to set AWS_ variables."""

    def set_variables(**values):
        for name, value in values.items():
            monkeypatch.setenv(f"AWS_{name}", str(value))

    for name in [name for name in os.environ if name.upper().startswith("AWS_")]:
        monkeypatch.delenv(name)
    monkeypatch.setenv("HOME", str(tmp_path))
    monkeypatch.setenv("BOTO_CONFIG", str(tmp_path / "boto"))
    nowhere = f"http://127.0.0.1:{free_port()}"
    set_variables(
        EC2_METADATA_DISABLED="true", METADATA_ENDPOINT=nowhere, EC2_METADATA_SERVICE_ENDPOINT=nowhere
    )
    set_variables(ENDPOINT_URL=nowhere, ALLOW_HTTP="true")
    put_on_path(monkeypatch, tmp_path / "bin")
    (tmp_path / ".aws").mkdir()
    return set_variables


@pytest.fixture
def keys(aws):
    aws(ACCESS_KEY_ID=f"id-{SECRET}", SECRET_ACCESS_KEY=SECRET, REGION="us-east-1")


@pytest.fixture
def bucket(aws, keys):
    port = free_port()
    aws(ENDPOINT_URL=(endpoint := f"http://127.0.0.1:{port}"))
    with background("moto_server", "-H", "127.0.0.1", "-p", port, stdout=subprocess.DEVNULL):
        wait_for(lambda: is_listening(port))
        opener = urllib.request.build_opener(urllib.request.ProxyHandler({}))
        opener.open(urllib.request.Request(f"{endpoint}/cubes", method="PUT")).close()
        yield "s3://cubes"


@pytest.mark.slow
def test_every_command_works_on_s3_through_a_kill(project, bucket, client, cli):
    url, gate = f"{bucket}/my sweeps/toy.zarr", gated(project)
    overrides = [f"store={url}", "grid.a=[1,2,3]"]
    with project.started(*overrides, "cluster.workers=1") as run:
        wait_for(lambda: project.has_calls(5))
        status, _, err = cli("run", project.study, *overrides)
        run.send_signal(signal.SIGKILL)
    assert status == 2 and "another run" in err
    gate.touch()
    resumed = subprocess.run(
        [ROOT / "workflows/s3.sh", url, project.study, "report=true", overrides[1]],
        capture_output=True,
        text=True,
    )
    results = [
        (resumed.returncode, resumed.stdout, resumed.stderr),
        *(cli(name, url) for name in ("status", "query")),
        cli("plan", project.study, *overrides),
    ]
    assert all(status == 0 and SECRET not in out + err for status, out, err in results), results
    assert_right(cube := project.sweep(client, *overrides, "grid.n=[15]"))
    storage = S3Storage(url)
    from zarr.storage import ObjectStore

    xr.testing.assert_equal(xr.open_zarr(ObjectStore(storage._store, read_only=True)).load(), cube)
    written = [storage.get(key) for key, _ in storage.sizes()]
    written += [path.read_bytes() for path in project.folder.rglob("*") if path.is_file()]
    assert list(project.folder.rglob("index.html")) and not any(SECRET.encode() in each for each in written)
    key = next(key for key, _ in storage.sizes("y") if not key.endswith("zarr.json"))
    storage.put(key, b"noise")
    assert key in cli("verify", url, "--cells", 0)[1]
    xr.testing.assert_equal(project.sweep(client, *overrides), cube)
    status, _, err = cli("run", project.study, "store=s3://absent/x.zarr")
    assert status == 2 and "does not exist" in err


class OneObject(http.server.BaseHTTPRequestHandler):
    """Holds one object. It gives the server's `refusal` if there is one, and loses the answer to `lost` writes."""

    def answer(self, status, body=b""):
        self.send_response(status)
        self.send_header("Content-Length", str(len(body)))
        self.send_header("ETag", f'"{self.server.version}"')
        self.send_header("Last-Modified", "Thu, 01 Jan 2026 00:00:00 GMT")
        self.end_headers()
        self.wfile.write(b"" if self.command == "HEAD" else body)

    def do_GET(self):
        self.server.signature = self.headers["Authorization"]
        self.answer(*self.server.refusal or ((200, self.server.data) if self.server.data else (404,)))

    def do_PUT(self):
        data, server = self.rfile.read(int(self.headers["Content-Length"])), self.server
        if server.quote and (self.headers["If-Match"] or '"')[0] != '"':  # as Cloudflare R2 does
            return self.answer(400, b"<Error><Code>InvalidArgument</Code></Error>")
        if self.headers["If-Match"] != (
            f"{server.quote}{server.version}{server.quote}" if server.data else None
        ):
            return self.answer(412)
        server.data, server.version = data, server.version + 1
        self.answer(503 if server.version in server.lost else 200)

    def do_DELETE(self):
        self.rfile.read(int(self.headers["Content-Length"] or 0))
        self.server.data = None
        self.answer(200, b"<DeleteResult><Deleted><Key>x/lock</Key></Deleted></DeleteResult>")

    do_HEAD = do_GET
    do_POST = do_DELETE  # a deletion in bulk

    def log_message(self, *_):
        pass


@pytest.fixture
def server(aws):
    with http.server.HTTPServer(("127.0.0.1", 0), OneObject) as made:
        made.data, made.version, made.refusal, made.lost, made.quote = None, 0, None, (), '"'
        aws(ENDPOINT_URL=f"http://127.0.0.1:{made.server_port}")
        threading.Thread(target=made.serve_forever, args=(0.01,), daemon=True).start()
        yield made
        made.shutdown()


@pytest.mark.parametrize("quote", ['"', ""], ids=["like R2", "like Ceph"])
def test_a_write_replaces_only_the_version_that_it_saw(server, keys, quote):
    server.quote, storage = quote, S3Storage("s3://cubes/x")
    old = storage.swap("key", b"first", None, False)
    for data in (b"second", b"third"):
        storage.put_all([("key", data)], lambda: None)
        for each in (storage, S3Storage("s3://cubes/x")):
            with pytest.raises(FileExistsError):
                each.swap("key", b"stale", old, False)
        assert server.data == data


@pytest.mark.parametrize("quote", ['"', ""])
def test_a_lease_survives_writes_that_landed_and_were_sent_again(server, keys, monkeypatch, quote):
    server.quote = quote
    monkeypatch.setattr("lampost.cube.lease.RENEWAL_SECONDS", 0.01)
    server.lost = (1, 3)  # the first write, and a renewal
    release = S3Storage("s3://cubes/x").lock("lock")
    wait_for(lambda: server.version > 5, seconds=30)
    release()
    assert server.data is None


def test_the_lease_of_a_writer_that_died_elsewhere_runs_out(server, keys, monkeypatch):
    monkeypatch.setattr("lampost.cube.lease.LEASE_SECONDS", 0.3)
    server.data = b"process 1 on another-host\nelsewhere\n0"
    release = S3Storage("s3://cubes/x").lock("lock")
    assert server.data.startswith(b"process %d " % os.getpid())
    release()


@pytest.mark.parametrize(
    ("status", "body", "advice"),
    [
        (301, "<Code>PermanentRedirect</Code>", "another region. Set AWS_REGION"),
        (
            400,
            "<Code>AuthorizationHeaderMalformed</Code><Region>eu-west-2</Region>",
            "AWS_REGION to eu-west-2",
        ),
        (403, "<Code>AccessDenied</Code>", "s3:ListBucket"),
        (403, f"<Code>InvalidAccessKeyId</Code><AWSAccessKeyId>id-{SECRET}</AWSAccessKeyId>", "are wrong"),
        (400, "<Code>ExpiredToken</Code>", "have expired (ExpiredToken)"),
    ],
)
def test_each_cause_of_a_refusal_is_named(server, keys, cli, status, body, advice):
    server.refusal = status, f"<Error>{body}</Error>".encode()
    code, _, err = cli("status", "s3://cubes/x")
    assert code == 1 and advice in err and SECRET not in err


def test_plain_http_is_refused_with_the_way_to_allow_it(server, keys, cli, monkeypatch):
    monkeypatch.delenv("AWS_ALLOW_HTTP")
    status, _, err = cli("status", "s3://cubes/x")
    assert status == 2 and "AWS_ALLOW_HTTP=true" in err, err


def test_a_profile_gives_the_keys_the_region_and_the_server(server, aws, tmp_path, monkeypatch):
    (tmp_path / ".aws/credentials").write_text(
        f"[lab]\naws_access_key_id=LAB\naws_secret_access_key={SECRET}"
    )
    config = f"[profile lab]\nregion=eu-north-1\nendpoint_url={os.environ['AWS_ENDPOINT_URL']}"
    (tmp_path / ".aws/config").write_text(config)
    aws(PROFILE="lab")
    assert S3Storage("s3://cubes/x").get("key") is None
    assert "Credential=LAB/" in server.signature and "/eu-north-1/" in server.signature
    endpoint = os.environ["AWS_ENDPOINT_URL"]
    monkeypatch.delenv("AWS_ENDPOINT_URL")
    aws(REGION="eu-west-2")
    config = S3Storage("s3://cubes/x")._store.config  # sends nothing
    assert (config["endpoint"], config["region"]) == (endpoint, "eu-west-2")


@pytest.mark.parametrize(
    ("config", "variables", "port"),
    [
        ("services=lab\n[services lab]\ns3=\n  endpoint_url=http://127.0.0.1:1", {}, 1),
        ("endpoint_url=http://127.0.0.1:1", {"ENDPOINT_URL_STS": "http://127.0.0.1:2"}, 1),
        ("endpoint_url=http://127.0.0.1:1", {"ENDPOINT_URL": "http://127.0.0.1:2"}, 2),
        ("", {"ENDPOINT_URL": "http://127.0.0.1:2", "ENDPOINT_URL_S3": "http://127.0.0.1:3"}, 3),
    ],
)
def test_the_server_is_the_one_that_boto3_would_use(
    aws, keys, tmp_path, monkeypatch, config, variables, port
):
    monkeypatch.delenv("AWS_ENDPOINT_URL")
    (tmp_path / ".aws/config").write_text(f"[default]\n{config}")
    aws(**variables)
    found = S3Storage("s3://cubes/x")._store.config  # sends nothing
    endpoints = {value for key, value in found.items() if key in ("endpoint", "endpoint_url_s3")}
    assert endpoints == {f"http://127.0.0.1:{port}"}


def test_a_private_authority_is_trusted_through_the_ca_bundle(server, aws, keys, tmp_path):
    for name in ("other", "ours"):
        request = (
            f"req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -subj /CN={name} -out {name}.pem"
        )
        extensions = "-addext subjectAltName=IP:127.0.0.1 -addext basicConstraints=CA:FALSE"
        subprocess.run(f"openssl {request} -keyout key {extensions}".split(), cwd=tmp_path, check=True)
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    context.load_cert_chain(tmp_path / "ours.pem", tmp_path / "key")
    accept = server.get_request
    server.get_request = lambda: (context.wrap_socket(accept()[0], server_side=True), ("127.0.0.1", 0))
    aws(ENDPOINT_URL=f"https://127.0.0.1:{server.server_port}", CA_BUNDLE=tmp_path / "bundle")
    with pytest.raises(lampost.InputError, match=r"bundle.*AWS_CA_BUNDLE"):
        S3Storage("s3://cubes/x").get("key")
    (tmp_path / "bundle").write_text("".join((tmp_path / f"{n}.pem").read_text() for n in ("other", "ours")))
    server.data = b"private"
    assert S3Storage("s3://cubes/x").get("key") == b"private"


@pytest.mark.slow
def test_runs_are_imported_and_merged_on_s3(bucket, tmp_path):
    for width in (1, 2):
        (tmp_path / "runs.csv").write_text(f"width,step,loss\n{width},0,{width}.5\n{width},1,{width}.25\n")
        lampost.import_runs(tmp_path / "runs.csv", store=f"{bucket}/{width}.zarr", axes=["width", "step"])
    merged = lampost.merge_cubes([f"{bucket}/1.zarr", f"{bucket}/2.zarr"], store=f"{bucket}/all.zarr")
    assert merged.loss.transpose("width", "step").values.tolist() == [[1.5, 1.25], [2.5, 2.25]]


@pytest.mark.parametrize(
    ("profile", "message"),
    [(None, "no AWS credentials"), ("absent", "(absent) could not be found"), ("sso", "SSO Token")],
)
def test_missing_credentials_are_named(aws, tmp_path, cli, profile, message):
    lines = ["[profile sso]", "sso_start_url=http://127.0.0.1", "sso_region=eu-west-2", "sso_account_id=1"]
    (tmp_path / ".aws/config").write_text("\n".join([*lines, "sso_role_name=reader"]))
    if profile:
        aws(PROFILE=profile)
    status, _, err = cli("status", "s3://cubes/x")
    assert status == 2 and message in err and "aws sso login" in err


def test_credentials_in_a_url_are_refused_and_not_echoed(project, cli):
    status, _, err = cli("run", project.write().study, f"store=s3://key:{SECRET}@cubes/x")
    assert status == 2 and SECRET not in err
