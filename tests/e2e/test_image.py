"""Run the Dockerfile's steps without a Docker engine, with its directories under a temporary root.

This also tests training and serving from a built wheel that is installed outside the checkout.
"""

import json
import os
import re
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path
from string import Template
from types import SimpleNamespace

import pytest
import yaml

from tests.support.processes import (
    REPOSITORY_ROOT,
    find_free_port,
    run_in_background,
    run_service,
    wait_until,
)
from tests.support.programs import TOOLS_DIRECTORY, require_program
from tests.support.shops import get_item_ids

SERVING_KERNELS = {"compute_candidate_features", "render_similar_list", "render_ranked_list"}
IS_ROOT = os.geteuid() == 0


def copy_context(target):
    target.mkdir()
    for name in re.findall(r"^!(.+)", (REPOSITORY_ROOT / ".dockerignore").read_text(), re.M):
        (shutil.copytree if (REPOSITORY_ROOT / name).is_dir() else shutil.copy)(REPOSITORY_ROOT / name, target / name)


@pytest.fixture(scope="module")
def image():
    """The Dockerfile's last value of each instruction, and the `Popen` options that imitate its container."""
    require_program("python", tools_only=True)
    with tempfile.TemporaryDirectory() as root:
        Path(root).chmod(0o755)
        text = re.sub(r"(?<=[ =(])/(?=src|opt|data)", f"{root}/", (REPOSITORY_ROOT / "docker/Dockerfile").read_text())
        text = text if IS_ROOT else text.replace("-o 10001 -g 10001", "")
        base = {"PATH": f"{TOOLS_DIRECTORY}:/usr/bin:/bin"}
        instructions = {}
        for instruction, argument in re.findall(r"^([A-Z]+) (.*)", text.replace("\\\n", ""), re.M):
            instructions[instruction] = argument
            if instruction == "COPY" and argument.startswith(". "):
                copy_context(Path(argument[2:]))
            elif instruction == "RUN":
                subprocess.run(argument, shell=True, check=True, env=os.environ | base)
        shutil.rmtree(Path(root, "src"))  # the final image lacks the build stage
        subprocess.run(["chmod", "-R", "a-w", Path(root, "opt")], check=True)
        env = dict(pair.split("=") for pair in Template(instructions["ENV"]).substitute(base).split())
        env |= {
            "ITEM2VEC_HOST": "127.0.0.1",
            "ITEM2VEC_PORT": str(find_free_port()),
            "NUMBA_CACHE_DIR": "",
            "PYTHONPATH": "",
        }
        user, group = map(int, instructions["USER"].split(":"))
        assert user
        unprivileged = {"user": user, "group": group, "extra_groups": []} if IS_ROOT else {}
        yield SimpleNamespace(
            root=Path(root),
            instructions=instructions,
            popen_options={"env": env, "cwd": instructions["WORKDIR"], **unprivileged},
        )


def test_the_service_and_the_scheduled_trainer_run_unprivileged_on_a_read_only_install(image, shop):
    (exports := image.root / "exports").mkdir()
    shutil.copy(shop / "orders.csv", exports)
    trainer = yaml.safe_load((REPOSITORY_ROOT / "docker/compose.yaml").read_text())["services"]["trainer"]
    loop = trainer["command"][0].replace("$$", "$").replace("/exports", str(exports))
    entry = json.loads(image.instructions["ENTRYPOINT"]) + json.loads(image.instructions["CMD"])

    def is_healthy():
        check = image.instructions["HEALTHCHECK"].partition("CMD ")[2]
        return subprocess.run(check, shell=True, capture_output=True, **image.popen_options).returncode == 0

    assert not is_healthy()
    with (
        run_in_background([*trainer["entrypoint"], loop], **image.popen_options) as training,
        run_service(None, command=entry, **image.popen_options) as client,
    ):
        assert is_healthy()
        wait_until(lambda: re.search("item2vec serve|Error", training.log()), 600)
        assert "Error" not in training.log()
        wait_until(lambda: client.get("/health/ready").is_success)
        for path in ("/similar/1001", "/recommend?item=1001"):
            assert len(get_item_ids(client.get(path).json())) == 10
        assert client.get("/console/console.js").is_success
        assert training.poll() is None  # it sleeps until the next run
    compiled_at_run_time = {file.name.partition("-")[0] for file in (image.root / "data/cache").rglob("*.nbc")}
    assert "train_chunk" in compiled_at_run_time
    preinstalled = {file.name.partition("-")[0] for file in (image.root / "opt").rglob("*.nbc")}
    assert preinstalled >= SERVING_KERNELS
    assert compiled_at_run_time.isdisjoint(SERVING_KERNELS)


def test_pip_installs_from_git_under_one_name(tmp_path):
    pip = [require_program("python", tools_only=True), "-m", "pip", "install", "--no-deps", "--target", tmp_path]
    require_program("git")
    subprocess.run([*pip, f"git+file://{REPOSITORY_ROOT}"], check=True)
    assert {path.name for path in tmp_path.iterdir() if path.suffix != ".dist-info"} == {"bin", "item2vec"}
    sources = subprocess.check_output(
        ["git", "ls-files", "app", "cli", "events", "index", "trainer"], cwd=REPOSITORY_ROOT, text=True
    )
    assert [name for name in sources.splitlines() if not (tmp_path / "item2vec" / name).exists()] == []
    index_path = subprocess.check_output(
        [sys.executable, "-c", "import item2vec.app.console.console_routes as c; print(c.STATIC_FILES['index.html'])"],
        env=os.environ | {"PYTHONPATH": str(tmp_path)},
        cwd=tmp_path,
        text=True,
    )
    assert index_path.startswith(str(tmp_path))
