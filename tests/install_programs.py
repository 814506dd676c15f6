"""Install the programs that the tests run against into .tools, as far as this machine allows.

A failed step prints a warning. The tests that need the missing program are then skipped, or fail if CI is set.
"""

import asyncio
import os
import shutil
import stat
import subprocess
import sys
import tempfile
from pathlib import Path

import rattler

TOOLS_ROOT = Path(__file__).parents[1] / ".tools"
# Python 3.12 stands in for the base of the Docker image.
CONDA_PACKAGES = ("python 3.12.*", "pip", "postgresql 18.*", "seaweedfs 4.*", "docker-compose")
PGBOUNCER_LIBRARIES = ("libc-ares2", "libevent-2.1-7")
IS_ROOT = os.geteuid() == 0


def warn(subject, error):
    print(f"Could not install {subject}: {error}", file=sys.stderr)


def create_prefix():
    """Create .tools. Under root the tests run servers as other users, so it must be accessible to everyone."""
    if TOOLS_ROOT.is_symlink():
        TOOLS_ROOT.unlink()
    shutil.rmtree(TOOLS_ROOT, ignore_errors=True)
    if IS_ROOT and not all(parent.stat().st_mode & stat.S_IXOTH for parent in TOOLS_ROOT.parents):
        prefix = Path(tempfile.mkdtemp(prefix="item2vec-", dir="/var/tmp"))
        prefix.chmod(0o755)
        TOOLS_ROOT.symlink_to(prefix)
    (TOOLS_ROOT / "bin").mkdir(parents=True)
    return TOOLS_ROOT.resolve()


async def install_conda_packages(prefix):
    """Install those of CONDA_PACKAGES that conda-forge has for this platform."""
    gateway, virtual_packages = rattler.Gateway(), rattler.VirtualPackage.detect()
    accepted_specs, records = [], []
    for spec in CONDA_PACKAGES:
        try:
            specs = [*accepted_specs, spec]
            records = await rattler.solve(["conda-forge"], specs, gateway=gateway, virtual_packages=virtual_packages)
            accepted_specs = specs
        except rattler.exceptions.SolverError as error:
            warn(spec, error)
    await rattler.install(records, prefix, show_progress=False)


def run_apt_as_root(*arguments):
    """Never prompt for a password: sudo fails instead."""
    prefix = [] if IS_ROOT else ["sudo", "--non-interactive"]
    subprocess.run([*prefix, "apt-get", "-y", "-qq", *arguments], check=True, stdout=subprocess.DEVNULL)


def install_chromium(prefix):
    if not shutil.which("chromium"):
        run_apt_as_root("update")
        run_apt_as_root("install", "chromium")


def unpack_debian_program(package, path, prefix):
    """Copy the program at `path` out of a Debian package, because installing the package would start a server."""
    with tempfile.TemporaryDirectory() as directory:
        subprocess.run(["apt-get", "download", "-qq", package], cwd=directory, check=True)
        subprocess.run(["dpkg", "-x", *Path(directory).glob("*.deb"), directory], check=True)
        shutil.copy(Path(directory, path), prefix / "bin")


def install_debian_programs(prefix):
    """Install the programs that conda-forge lacks."""
    run_apt_as_root("update")
    run_apt_as_root("install", *PGBOUNCER_LIBRARIES)
    unpack_debian_program("pgbouncer", "usr/sbin/pgbouncer", prefix)
    unpack_debian_program("prometheus", "usr/bin/promtool", prefix)


def main():
    os.umask(0o022)
    prefix = create_prefix()
    steps = {
        "the conda-forge packages": lambda prefix: asyncio.run(install_conda_packages(prefix)),
        "Chromium": install_chromium,
        "PgBouncer and promtool": install_debian_programs,
    }
    for subject, install in steps.items():
        try:
            install(prefix)
        except Exception as error:  # no network, no apt-get or no root access
            warn(subject, error)


if __name__ == "__main__":
    main()
