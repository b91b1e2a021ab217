"""PostgreSQL, PgBouncer, NATS and Redis, each private to the test process that starts it."""

import json
import shutil
import signal
import subprocess
import urllib.request
import uuid
from contextlib import suppress

import psycopg

from tests.support import programs
from tests.support.ports import free_port
from tests.support.processes import Process

PASSWORD = "correct-horse-battery"  # distinctive, so that tests can search logs for it


class Postgres(Process):
    """Without `durable`, commits survive a killed server but not a power cut, and are faster."""

    stop_signal = signal.SIGINT  # SIGTERM would wait for every client to leave

    def __init__(self, *, durable=False, **settings):
        postgres, initdb = programs.find("postgres"), programs.postgres_tool("initdb")
        super().__init__(port=free_port(), unprivileged=True)
        (self.folder / "password").write_text(PASSWORD)
        (self.folder / "password").chmod(0o644)
        self.run_beside(
            *(initdb, "--pgdata=data", "--username=pinfold", "--pwfile=password"),
            *("--auth=password", "--encoding=UTF8", "--no-locale", "--no-sync"),
        )
        settings = {
            "port": self.port,
            "listen_addresses": "127.0.0.1",
            "unix_socket_directories": "",
            "dynamic_shared_memory_type": "mmap",  # a killed server leaves nothing in /dev/shm
            "fsync": "on" if durable else "off",
            **settings,
        }
        self.command = [postgres, "-D", "data", *(f"--{k}={v}" for k, v in settings.items())]

    def url(self, database="postgres"):
        return _postgres_url(self.port, database)

    def is_ready(self):
        try:
            return self.execute("SELECT 1")
        except psycopg.OperationalError:
            return False

    def execute(self, statement, database="postgres"):
        with psycopg.connect(self.url(database), autocommit=True, connect_timeout=5) as connection:
            cursor = connection.execute(statement)
            return cursor.fetchall() if cursor.description else None

    def create_database(self):
        """The name of a new, empty database."""
        name = f"test_{uuid.uuid4().hex}"
        self.execute(f"CREATE DATABASE {name}")
        return name

    def drop_database(self, name):
        self.execute(f"DROP DATABASE {name} WITH (FORCE)")

    def close(self):
        if self.running:
            with suppress(subprocess.TimeoutExpired):
                self.stop(timeout=10)  # which frees its System V memory
        super().close()


class PgBouncer(Process):
    """In transaction mode, in front of every database of `postgres`."""

    def __init__(self, postgres):
        command = [programs.find("pgbouncer"), "pgbouncer.ini"]
        super().__init__(command, port=free_port(), unprivileged=True)
        files = {
            "users": f'"pinfold" "{PASSWORD}"\n',
            "pgbouncer.ini": (
                f"[databases]\n* = host=127.0.0.1 port={postgres.port}\n"
                f"[pgbouncer]\nlisten_addr = 127.0.0.1\nlisten_port = {self.port}\n"
                "unix_socket_dir =\nauth_type = plain\nauth_file = users\n"
                "pool_mode = transaction\nserver_round_robin = 1\nserver_login_retry = 1\n"
            ),
        }
        for name, text in files.items():
            (self.folder / name).write_text(text)
            (self.folder / name).chmod(0o644)

    def url(self, database):
        return _postgres_url(self.port, database)


class Nats(Process):
    """One JetStream server. `config` holds further settings of its configuration file."""

    def __init__(self, **config):
        super().__init__([programs.find("nats-server"), "-c", "nats.conf"], port=free_port())
        self._monitor = f"127.0.0.1:{free_port()}"
        self.url = f"nats://127.0.0.1:{self.port}"
        config = {
            "server_name": f"nats-{self.port}",
            "listen": f"127.0.0.1:{self.port}",
            "http": self._monitor,
            "jetstream": {"store_dir": "store"},
            **config,
        }
        (self.folder / "nats.conf").write_text(json.dumps(config, indent=1))

    def monitor(self, path):
        """A page of the server's monitoring API, such as `connz` or `jsz?streams=1`."""
        direct = urllib.request.build_opener(urllib.request.ProxyHandler({}))
        with direct.open(f"http://{self._monitor}/{path}", timeout=5) as response:
            return json.load(response)

    def is_ready(self):
        try:
            return super().is_ready() and self.monitor("healthz")["status"] == "ok"
        except OSError:
            return False

    def wipe(self):
        """Kills the server and deletes its store. `start` brings it back empty."""
        self.kill()
        shutil.rmtree(self.folder / "store")


class NatsCluster:
    """Three `nodes` that demand TLS and a password. `env` holds a client's settings."""

    def __init__(self):
        import trustme

        authority = trustme.CA()
        identity = authority.issue_cert("127.0.0.1")
        listeners = [f"127.0.0.1:{free_port()}" for _ in range(3)]
        routes = [f"nats://{listener}" for listener in listeners]
        self.nodes = [
            Nats(
                cluster={"name": "test", "listen": listener, "routes": routes},
                authorization={"user": "pinfold", "password": PASSWORD, "timeout": 10},
                tls={"cert_file": "identity.pem", "key_file": "identity.pem", "timeout": 10},
            )
            for listener in listeners
        ]
        for node in self.nodes:
            identity.private_key_and_cert_chain_pem.write_to_path(node.folder / "identity.pem")
        self.ca_file = self.nodes[0].folder / "ca.pem"
        authority.cert_pem.write_to_path(self.ca_file)
        self.url = ",".join(f"tls://pinfold:{PASSWORD}@127.0.0.1:{n.port}" for n in self.nodes)
        self.env = {"PINFOLD_NATS_URL": self.url, "PINFOLD_NATS_CA": str(self.ca_file)}

    def __enter__(self):
        return self.start()

    def __exit__(self, *_):
        self.close()

    def start(self, *, wait=True):
        for node in self.nodes:
            node.start(wait=False)
        for node in self.nodes:
            node.start(wait=wait)
        return self

    def leader_of(self, stream):
        """The node that leads a stream, or None during an election."""
        for node in (node for node in self.nodes if node.running):
            for account in node.monitor("jsz?streams=1").get("account_details", []):
                for held in account.get("stream_detail", []):
                    leads = held["cluster"].get("leader") == f"nats-{node.port}"
                    if leads and held["name"] == stream:
                        return node
        return None

    def close(self):
        for node in self.nodes:
            node.close()


class Redis(Process):
    def __init__(self):
        port = free_port()
        command = [programs.find("redis-server"), "--bind", "127.0.0.1", "--port", port]
        super().__init__([*command, "--save", ""], port=port)
        self.url = f"redis://127.0.0.1:{port}"


def _postgres_url(port, database):
    return f"postgresql://pinfold:{PASSWORD}@127.0.0.1:{port}/{database}"
