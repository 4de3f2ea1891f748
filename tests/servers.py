"""Real S3, HDFS, SFTP and FTP servers on 127.0.0.1. `.ci/services` installs the first two."""

import getpass
import importlib.util
import os
import shutil
import socket
import subprocess
import sys
import time
from contextlib import ExitStack, contextmanager
from pathlib import Path

import pytest

TOOLS = Path(__file__).parents[1] / ".tools"
HOST = "127.0.0.1"
START_SECONDS = 90


def installed(service):
    if not (TOOLS / service / "installed").exists():
        pytest.skip(f"{service} is not installed; run .ci/services")
    return TOOLS / service


def _free_ports(count):
    with ExitStack() as stack:
        sockets = [stack.enter_context(socket.create_server((HOST, 0))) for _ in range(count)]
        return [listener.getsockname()[1] for listener in sockets]


@contextmanager
def _running(command, log, ready):
    """Run a server until the block ends. It is ready when its log says so."""
    with open(log, "wb") as output:
        server = subprocess.Popen(command, stdout=output, stderr=output, cwd=log.parent)
    try:
        deadline = time.monotonic() + START_SECONDS
        while ready not in log.read_text(errors="replace"):
            if server.poll() is not None or time.monotonic() > deadline:
                pytest.fail(f"the server did not start:\n{log.read_text(errors='replace')[-3000:]}")
            time.sleep(0.05)
        yield
    finally:
        server.kill()
        server.wait()


@contextmanager
def s3(folder):
    """Give the URL of an empty bucket, and the storage options that reach it."""
    weed = installed("s3") / "bin" / "weed"
    s3fs = pytest.importorskip("s3fs")
    parts = ("s3", "master", "volume", "filer")
    names = [f"{part}.port{kind}" for part in parts for kind in ("", ".grpc")]
    ports = dict(zip(names, _free_ports(len(names)), strict=True))
    command = [
        weed,
        "server",
        f"-dir={folder}",
        f"-ip={HOST}",
        f"-ip.bind={HOST}",
        "-master.telemetry=false",
        "-master.peers=none",
        "-master.volumeSizeLimitMB=64",
        "-volume.max=50",
        "-s3",
        "-s3.port.iceberg=0",
        "-s3.localSocket=s3.sock",
        "-filer.localSocket=filer.sock",
        *(f"-{name}={port}" for name, port in ports.items()),
    ]
    options = {"key": "test", "secret": "test", "endpoint_url": f"http://{HOST}:{ports['s3.port']}"}
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("AWS_ACCESS_KEY_ID", "test")
        patch.setenv("AWS_SECRET_ACCESS_KEY", "test")
        patch.setenv("AWS_EC2_METADATA_DISABLED", "true")
        with _running(command, folder / "log", "Start Seaweed S3 API Server"):
            s3fs.S3FileSystem(**options).mkdir("arrays")
            yield "s3://arrays", options
    for part in parts:
        Path(f"/tmp/seaweedfs-{part}-grpc-{ports[f'{part}.port.grpc']}.sock").unlink(
            missing_ok=True
        )


_SFTP_SERVER = """
import asyncio, sys, asyncssh
host, port, root = sys.argv[1:]

class Server(asyncssh.SSHServer):
    def password_auth_supported(self):
        return True

    def validate_password(self, username, password):
        return username == password == "test"

async def serve():
    await asyncssh.listen(
        host,
        int(port),
        server_factory=Server,
        server_host_keys=[asyncssh.generate_private_key("ssh-ed25519")],
        sftp_factory=lambda channel: asyncssh.SFTPServer(channel, chroot=root),
    )
    print("listening", flush=True)
    await asyncio.Event().wait()

asyncio.run(serve())
"""


@contextmanager
def sftp(folder):
    """Give the URL of an empty folder, and its storage options."""
    pytest.importorskip("asyncssh")
    pytest.importorskip("paramiko")
    (port,) = _free_ports(1)
    (folder / "root").mkdir()
    command = [sys.executable, "-c", _SFTP_SERVER, HOST, str(port), folder / "root"]
    with _running(command, folder / "log", "listening"):
        yield f"sftp://test:test@{HOST}:{port}", {"allow_agent": False, "look_for_keys": False}


@contextmanager
def ftp(folder):
    """Give the URL of an empty folder, and its storage options."""
    if not importlib.util.find_spec("pyftpdlib"):
        pytest.skip("FTP needs pyftpdlib")
    (port,) = _free_ports(1)
    (folder / "root").mkdir()
    command = [sys.executable, "-m", "pyftpdlib", "-i", HOST, "-p", str(port), "-w"]
    command += ["-d", folder / "root", "-u", "test", "-P", "test"]
    with _running(command, folder / "log", "starting FTP server"):
        yield f"ftp://test:test@{HOST}:{port}", {}


@contextmanager
def hdfs(folder):
    """Give the URL of an empty file system, and its storage options."""
    pytest.importorskip("hdfs_native")
    with _hadoop(folder) as (port, _):
        yield f"hdfs://{HOST}:{port}", {}


@contextmanager
def webhdfs(folder):
    """Give the URL of an empty HDFS as it is reached over HTTP, and its storage options."""
    pytest.importorskip("requests")
    with _hadoop(folder) as (_, port):
        yield f"webhdfs://{HOST}:{port}", {"user": getpass.getuser()}


@contextmanager
def _hadoop(folder):
    """Run a name node and a data node. Give the name node's own port and its HTTP port."""
    jars = installed("hdfs") / "jars"
    if not shutil.which("java"):
        pytest.skip("HDFS needs Java")
    port, web_port = _free_ports(2)
    addresses = ("datanode.address", "datanode.http.address", "datanode.ipc.address")
    settings = {
        "fs.defaultFS": f"hdfs://{HOST}:{port}",
        "hadoop.tmp.dir": folder / "data",
        "dfs.replication": 1,
        "dfs.namenode.http-address": f"{HOST}:{web_port}",
        "dfs.datanode.hostname": HOST,
        **{f"dfs.{address}": f"{HOST}:0" for address in addresses},
    }
    xml = "".join(
        f"<property><name>{k}</name><value>{v}</value></property>" for k, v in settings.items()
    )
    for name in ("core-site.xml", "hdfs-site.xml"):
        (folder / name).write_text(f"<configuration>{xml}</configuration>")
    (folder / "log4j.properties").write_text(
        "log4j.rootLogger=INFO,out\n"
        "log4j.appender.out=org.apache.log4j.ConsoleAppender\n"
        "log4j.appender.out.layout=org.apache.log4j.SimpleLayout\n"
    )
    for name in ("hdfs", "datanode", "static"):
        (folder / "webapps" / name).mkdir(parents=True)
    java = [
        "java",
        "-Xmx256m",
        "-XX:TieredStopAtLevel=1",
        "-Djava.net.preferIPv4Stack=true",
        f"-Djava.io.tmpdir={folder}",
        "--add-opens=java.base/java.lang=ALL-UNNAMED",
        f"--class-path={folder}{os.pathsep}{jars}/*",
    ]
    name_node = [*java, "org.apache.hadoop.hdfs.server.namenode.NameNode"]
    data_node = [*java, "org.apache.hadoop.hdfs.server.datanode.DataNode"]
    subprocess.run([*name_node, "-format", "-force"], check=True, capture_output=True, cwd=folder)
    with (
        _running(name_node, folder / "name.log", "NameNode RPC up"),
        _running(data_node, folder / "data.log", "sent block report"),
    ):
        yield port, web_port
