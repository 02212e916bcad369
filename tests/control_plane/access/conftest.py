import pytest

from control_plane.db.engine import Database
from control_plane.services import ControlPlane
from tests.support import postgres


@pytest.fixture
def plane_url(tmp_path):
    on_postgres = postgres.DEFAULT_KIND == "postgres"
    return postgres.get_shared_server().create_database() if on_postgres else f"sqlite:///{tmp_path}/db"


@pytest.fixture
def plane(plane_url, shared_etcd):
    """A control plane in this process, with its loops not started."""
    database = Database(plane_url)
    control_plane = ControlPlane(database, shared_etcd.client)
    yield control_plane
    control_plane.stop()
    database.close()
