"""Each deployment file gives the service and the trainer the same settings."""

import json
import os
import subprocess

import yaml

import item2vec.cli.main  # noqa: F401  (it imports every settings model)
from item2vec.index.core.settings import Settings
from item2vec.index.store.backends.aws_environment import ENDPOINT_VARIABLES, PROFILE_VARIABLES
from tests.support.processes import REPOSITORY_ROOT
from tests.support.programs import require_program

DOCKER = REPOSITORY_ROOT / "docker"
AWS_VARIABLES = {
    *ENDPOINT_VARIABLES,
    *PROFILE_VARIABLES,
    "AWS_ACCESS_KEY_ID",
    "AWS_SECRET_ACCESS_KEY",
    "AWS_SESSION_TOKEN",
    "AWS_REGION",
    "AWS_DEFAULT_REGION",
    "AWS_ALLOW_HTTP",
}


def get_setting_variables(model):
    """Return the variable of each field of `model` and its subclasses."""
    variables = {f"ITEM2VEC_{name.upper()}" for name in model.model_fields}
    return variables.union(*map(get_setting_variables, model.__subclasses__()))


def read_compose_services(variables):
    command = [require_program("docker-compose"), "-f", DOCKER / "compose.yaml", "config", "--format", "json"]
    environment = os.environ | {"EXPORTS": "/exports"} | variables
    return json.loads(subprocess.check_output(command, env=environment))["services"]


def test_compose_passes_every_setting_to_both_jobs():
    names = get_setting_variables(Settings) | AWS_VARIABLES | {"ITEM2VEC_CONFIG"}
    variables = {name: str(9000 + index) for index, name in enumerate(sorted(names))}
    expected = variables | {"ITEM2VEC_HOST": "0.0.0.0"}  # any other address is unreachable from outside the container
    services = read_compose_services(variables)
    for service in services.values():
        assert {name: service["environment"].get(name) for name in names} == expected
    (port,) = services["service"]["ports"]
    assert (port["host_ip"], port["published"]) == ("127.0.0.1", variables["ITEM2VEC_PORT"])
    assert port["target"] == int(variables["ITEM2VEC_PORT"])


def test_compose_defaults_are_those_of_the_image():
    """Compose removes a listed variable that has no value, even if the image sets it."""
    dockerfile_words = (DOCKER / "Dockerfile").read_text().split()
    expected = {word for word in dockerfile_words if word.startswith("ITEM2VEC_")}
    for service in read_compose_services({}).values():
        assert {f"{name}={value}" for name, value in service["environment"].items() if value is not None} == expected


def test_every_kubernetes_container_loads_the_whole_secret():
    deployment, _, cron_job = yaml.safe_load_all((DOCKER / "kubernetes.yaml").read_text())
    cluster = yaml.safe_load((DOCKER / "rayjob.yaml").read_text())["spec"]["rayClusterSpec"]
    specs = [deployment["spec"], cron_job["spec"]["jobTemplate"]["spec"], cluster["headGroupSpec"]]
    for spec in specs + cluster["workerGroupSpecs"]:
        (container,) = spec["template"]["spec"]["containers"]
        assert container["envFrom"] == [{"secretRef": {"name": "item2vec"}}]


def test_the_crontab_line_exports_the_settings_file(tmp_path):
    line = (DOCKER / "crontab").read_text().splitlines()[-1].split(maxsplit=5)[5]
    line = line.replace("/srv/shop", str(tmp_path)).replace("item2vec train exports", "env")
    (tmp_path / "settings.env").write_text("ITEM2VEC_USER_SECRET=pepper\n")
    subprocess.run(line, shell=True, check=True, env={"PATH": os.defpath})
    assert "ITEM2VEC_USER_SECRET=pepper" in (tmp_path / "train.log").read_text().splitlines()
