"""Run every command and example of the docs, page by page, in a directory with the synthetic shop."""

import importlib
import os
import re
import runpy
import shlex
import shutil
import subprocess
import sys
from contextlib import ExitStack
from pathlib import Path

import pandas as pd
import pytest

from item2vec import EventLog
from tests.support.processes import REPOSITORY_ROOT, find_free_port, run_service
from tests.support.programs import require_program

PAGES = sorted([*REPOSITORY_ROOT.glob("*.md"), *REPOSITORY_ROOT.glob("docs/*.md")])
PROGRAM_PATTERN = re.compile(r"\b(curl|openssl)\b")
SERVER_COMMAND_PATTERN = re.compile(r"item2vec (serve|demo)|make run")


def find_code_blocks(page, language):
    return re.findall(rf"^```{language}\n(.*?)^```", page.read_text(), re.M | re.S)


def make_dry_run(command, directory):
    """Replace a command that would install packages, start containers or run these tests with a dry run."""
    command = command.replace("make run EVENTS=", f"make run EVENTS={directory}/")
    command = re.sub(r"^make (?=test|format)", "make -n ", command)
    command = re.sub(r"^make ", f"make -C {REPOSITORY_ROOT} ", command)
    dry_install = f"cd {REPOSITORY_ROOT} && {sys.executable} -m pip install --dry-run --no-deps"
    command = re.sub(r"^pip install", dry_install, command)
    if "docker compose" not in command:
        return command
    validation = rf"{require_program('docker-compose')} -f {REPOSITORY_ROOT}/\1 config"
    return re.sub(r"docker compose -f (\S+) up.*", validation, command)


@pytest.mark.parametrize("page", [page for page in PAGES if find_code_blocks(page, "sh")], ids=lambda page: page.name)
def test_the_commands_work(page, shop, trained, tmp_path, request):
    for program in PROGRAM_PATTERN.findall("".join(find_code_blocks(page, "sh"))):
        require_program(program)
    directory = shutil.copytree(shop, tmp_path / "shop")
    store, port, text = shutil.copytree(trained, directory / "item2vec-store"), str(find_free_port()), page.read_text()
    env = {"PATH": f"{Path(sys.executable).parent}:{os.environ['PATH']}", "PORT": port, "ITEM2VEC_PORT": port}
    env |= {"ITEM2VEC_STORE": str(store), "NO_PROXY": "localhost", "MAKEFLAGS": ""}
    if "--store s3://" in text:
        request.getfixturevalue("s3")
    if "events.sqlite" in text:
        EventLog(store).bind_log()
    if "$DATABASE_URL" in text:
        env["DATABASE_URL"] = f"sqlite:///{directory}/shop.db"
        pd.read_csv(shop / "orders.csv").to_sql("order_lines", env["DATABASE_URL"])

    def run_shell(command):
        completed = subprocess.run(
            ["bash", "-o", "pipefail", "-c", command],
            cwd=directory,
            env=os.environ | env,
            capture_output=True,
            text=True,
        )
        assert completed.returncode == 0, f"{command}\n{completed.stderr}"
        return completed.stdout

    with ExitStack() as servers:
        for line in "".join(find_code_blocks(page, "sh")).replace("\\\n", "").replace(":8000", f":{port}").splitlines():
            command = make_dry_run(line.partition("  #")[0].removesuffix("&"), directory)
            if command.startswith("export "):
                env |= dict(pair.split("=") for pair in run_shell(command.replace("export", "echo")).split())
            elif SERVER_COMMAND_PATTERN.match(line):
                servers.close()
                client = servers.enter_context(run_service(None, env=env, command=shlex.split(command), cwd=directory))
                assert client.get("/similar/1001").is_success
            else:
                run_shell(command)
        for code in find_code_blocks(page, "python"):
            run_shell(f"python -c {shlex.quote(code)}")
        for code in find_code_blocks(page, "js"):
            browser_page = request.getfixturevalue("browser").new_page()
            browser_page.goto(f"http://localhost:{port}/health/live")
            call = "const list = document.createElement('ul'); await showSimilar('1001', list); return list.innerHTML"
            assert (
                browser_page.evaluate(f"async () => {{ {code.replace(':8000', f':{port}')}; {call} }}").count("<li>")
                == 4
            )


def test_the_generated_references_are_up_to_date():
    for file, text in runpy.run_path(REPOSITORY_ROOT / "docs/generate.py")["render_pages"]().items():
        assert file.read_text() == text, "run `make docs`"


def test_every_link_has_a_target():
    for page in PAGES:
        for path, anchor in re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", page.read_text()):
            target = page.parent / path if path else page
            assert target.exists(), f"{page.name}: {path}"
            if anchor:
                headings = re.findall(r"^#+ (.*)", target.read_text(), re.M)
                assert anchor in [re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings], (
                    page.name
                )


def test_the_readme_lists_every_page():
    table = (REPOSITORY_ROOT / "README.md").read_text().partition("## Documentation")[2]
    linked = {REPOSITORY_ROOT / path for path in re.findall(r"\]\(([^)]*\.md)\)", table)}
    assert linked == set(PAGES) - {REPOSITORY_ROOT / "README.md"}


def test_the_benchmarks_that_the_docs_name_exist():
    modules = {name for page in PAGES for name in re.findall(r"python -m (benchmarks\.\w+)", page.read_text())}
    assert modules
    for name in modules:
        assert importlib.import_module(name).__doc__
