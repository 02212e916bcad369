"""Publishing from exported files, from stale copies, and from one namespace to another."""

import json

import pytest
import yaml

from tests.support.configs import build_support_config
from tests.support.server import ApiTestClient


def export_file(api, path):
    path.write_text(api.run_cli("export").stdout)
    return path


def edit_and_publish(api, path, old_text, new_text, *flags):
    path.write_text(path.read_text().replace(old_text, new_text))
    return api.run_cli("publish", path, "-m", f"Use {new_text}", *flags)


@pytest.mark.parametrize("serialize", [yaml.safe_dump, json.dumps])
def test_stale_export_is_refused_and_the_current_one_can_be_published_repeatedly(api, tmp_path, serialize):
    api.publish(serialize(build_support_config()))
    first, second = (export_file(api, tmp_path / name) for name in ("first", "second"))
    duplicate = first.copy(tmp_path / "duplicate")
    assert edit_and_publish(api, first, "9000", "8000").exit_code == 0
    assert edit_and_publish(api, first, "8000", "7000").exit_code == 0

    for stale_path in (second, duplicate):
        refused = edit_and_publish(api, stale_path, "0.02", "0.03")
        assert refused.exit_code == 1
        assert "timeout_ms changes from 9000 to 7000" in refused.stderr
        assert "--base 3" in refused.stderr
    assert api.get()["stable"]["number"] == 3

    colleague = api.create_client("editor", "colleague")
    assert export_file(colleague, second).read_text().count("x-gearplane-base") == 1
    assert edit_and_publish(colleague, second, "0.02", "0.03").exit_code == 0


def test_exported_json_is_still_json(api):
    api.publish(build_support_config())
    assert json.loads(api.run_cli("export").stdout)["models"] == build_support_config()["models"]


@pytest.mark.parametrize(("is_shared", "exit_code"), [(True, 1), (False, 0)])
def test_only_the_shared_token_is_told_apart_by_account(api, tmp_path, monkeypatch, is_shared, exit_code):
    client = api if is_shared else api.create_client("editor", "ci")
    for account, model in [("ada", "small"), ("ada", "medium"), ("bob", "large")]:
        monkeypatch.setenv("HOME", str(tmp_path / account))
        result = client.run_cli("publish", "-", "-m", "Edit", stdin=json.dumps(build_support_config(model)))
        assert result.exit_code == (exit_code if account == "bob" else 0), result.output


@pytest.mark.parametrize("suffix", ["d", "-with-a-much-longer-name-than-before"])
def test_namespace_with_a_similar_name_is_created_only_on_request(server, api, suffix):
    client = ApiTestClient(server.url, api.token, api.namespace + suffix)
    arguments, config = ("publish", "-", "-m", "Start"), json.dumps(build_support_config())
    refused = client.run_cli(*arguments, stdin=config)
    assert refused.exit_code == 1
    assert f"Did you mean {api.namespace}?" in refused.stderr
    assert client.namespace not in api.get("/namespaces")["namespaces"]
    assert client.run_cli(*arguments, "--create-namespace", stdin=config).exit_code == 0


def test_stable_version_is_compared_with_and_published_to_another_namespace(server, api):
    staging = ApiTestClient(server.url, api.token, f"{api.namespace}-staging")
    api.post("/namespaces", name=staging.namespace)
    api.publish(build_support_config())
    arguments = ("publish", "--from-namespace", staging.namespace, "-m", "Promote")
    assert "Nothing has been published" in api.run_cli(*arguments).stderr
    source = "# Tried in staging\n" + json.dumps(build_support_config("large"))
    staging.publish(source)
    staging.publish(build_support_config("medium"), canary_percent=5)

    assert "from small to large" in staging.run_cli("diff", "--against-namespace", api.namespace).stdout
    assert "version 2, is not included" in api.run_cli(*arguments).stderr
    assert api.get("versions/2")["source"] == source
    for invalid_arguments in (("publish", "-m", "x"), (*arguments, "-"), ("diff",), ("diff", 1)):
        assert api.run_cli(*invalid_arguments).exit_code == 2
