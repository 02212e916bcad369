from tests.control_plane.access.conftest import plane, plane_url  # noqa: F401  shared fixtures
