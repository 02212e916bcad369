import os
import secrets
import shutil

import pytest
from hypothesis import HealthCheck, settings

from tests.support import postgres
from tests.support.etcd import EtcdServer
from tests.support.server import ApiTestClient, ServeProcess

settings.register_profile(
    "seeded", derandomize=True, database=None, deadline=None, suppress_health_check=[HealthCheck.too_slow]
)
settings.load_profile("seeded")

# Clear the developer's settings, so that no test can reach a real Gearplane deployment.
for name in [name for name in os.environ if name.startswith("GEARPLANE_")]:
    del os.environ[name]

MAX_SHARED_NAMESPACES = 20

# Modules whose `server` fixture runs on both databases. Tests that use `database_url` always do.
MULTI_DATABASE_MODULES = (
    "tests/control_plane/releases/test_releases.py",
    "tests/control_plane/telemetry/test_fleet.py",
)


def pytest_generate_tests(metafunc):
    kinds = sorted({postgres.DEFAULT_KIND, "postgres"})
    if "database_url" in metafunc.fixturenames:
        metafunc.parametrize("database_url", kinds, indirect=True)
    elif "server" in metafunc.fixturenames and metafunc.definition.nodeid.startswith(MULTI_DATABASE_MODULES):
        metafunc.parametrize("server", kinds, indirect=True, scope="function")


def pytest_sessionfinish():
    postgres.close_shared_server()


@pytest.fixture
def etcd(tmp_path):
    server = EtcdServer(tmp_path / "etcd").start()
    yield server
    server.stop()


@pytest.fixture(scope="module")
def shared_etcd(tmp_path_factory):
    server = EtcdServer(tmp_path_factory.mktemp("etcd")).start()
    yield server
    server.stop()


@pytest.fixture
def database_url(request, tmp_path):
    """The URL of a new, empty database."""
    if getattr(request, "param", postgres.DEFAULT_KIND) == "postgres":
        return postgres.get_shared_server().create_database()
    return f"sqlite:///{tmp_path / 'gearplane.db'}"


@pytest.fixture(scope="session")
def shared_servers():
    """The running server of each database kind."""
    yield (servers := {})
    for server in servers.values():
        server.__exit__()


@pytest.fixture(scope="module")
def server_factory(shared_servers, tmp_path_factory):
    """A function that returns the shared server for a database kind, starting it on first use."""

    def get_server(kind):
        if kind not in shared_servers:
            shared_servers[kind] = ServeProcess(tmp_path_factory.mktemp("server"), database=kind).__enter__()
        return shared_servers[kind]

    yield get_server
    # A server checks each namespace every second, so one that served every test would take most of a core.
    for kind, server in list(shared_servers.items()):
        if len(server.api.get("/namespaces")["namespaces"]) > MAX_SHARED_NAMESPACES:
            shared_servers.pop(kind).__exit__()
            shutil.rmtree(server.directory, ignore_errors=True)


@pytest.fixture(scope="module")
def server(request, server_factory):
    """A server shared with other tests. Each test must use its own namespace."""
    return server_factory(getattr(request, "param", postgres.DEFAULT_KIND))


@pytest.fixture
def api(server):
    """An admin API client for a new namespace."""
    name = f"test-{secrets.token_hex(4)}"
    server.api.post("/namespaces", name=name)
    return ApiTestClient(server.url, server.api.token, name)
