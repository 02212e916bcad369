import json
import re
from contextlib import closing

import sqlalchemy as sa
import urllib3

from control_plane.db.engine import Database
from tests.support.configs import build_support_config
from tests.support.server import ServeProcess
from tests.support.team import ConsoleHttpClient, invite_user


def test_json_log_records_actor_and_route_without_secrets(tmp_path):
    with ServeProcess(tmp_path, env={"GEARPLANE_LOG_FORMAT": "json"}) as server:
        server.api.publish(build_support_config())
        server.api.get()
        link = invite_user(server.api)[1]
        ConsoleHttpClient(server.url).accept_invitation(link)
        headers = {"X-Request-ID": "from-the-proxy"}
        response = urllib3.request("GET", f"{server.url}/api/v1/namespaces/default", headers=headers)
        with closing(Database(server.database_url)) as database, database.begin_write() as session:
            session.execute(sa.text("DROP TABLE tickets"))
        assert ConsoleHttpClient(server.url).get(link).status_code == 500
        server.stop()
    lines = [json.loads(line) for line in server.output.splitlines()]
    assert all(line.keys() >= {"time", "level", "logger", "message"} for line in lines)
    published, *_, unauthenticated, failed, _ = [
        line for line in lines if line["logger"] == "gearplane.requests"
    ]
    assert (published["route"], published["status"]) == ("/api/v1/namespaces/<namespace>/publish", 200)
    assert (published["namespace"], published["actor"]) == ("default", "token:admin")
    assert (unauthenticated["status"], unauthenticated["request_id"]) == (401, "from-the-proxy")
    assert response.headers["X-Request-ID"] == "from-the-proxy"
    assert (failed["level"], "tickets" in failed["exception"]) == ("error", True)
    assert not [line for line in lines if (line.get("method"), line.get("status")) == ("GET", 200)]
    for secret in (link.rpartition("/")[2], server.api.token):
        assert secret not in server.output


def test_text_log_escapes_newlines_in_request_values(server):
    assert server.api.send_request("GET", "/namespaces/x%0AERROR%20forged").status == 404
    assert re.search(
        r'^\S+ \S+ INFO request method=GET .*"x\\nERROR forged".* status=404', server.output, re.M
    )
