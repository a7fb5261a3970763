"""Gives each project a virtual environment, so that no project's plugins or pins touch another."""

from __future__ import annotations

import os
import shutil
import subprocess
import sysconfig
import tempfile
import venv
from dataclasses import dataclass
from pathlib import Path

from pypi_simple import PYPI_SIMPLE_ENDPOINT, PyPISimple

from projects import Project


@dataclass(frozen=True)
class Environment:
    folder: Path

    @property
    def python(self) -> Path:
        return self.folder / "bin" / "python"

    @property
    def site_packages(self) -> Path:
        return _site_packages(self.folder)

    @property
    def source(self) -> Path:
        return self.folder / "source"


def prepare(project: Project, base: Path, home: Path) -> Environment:
    """It borrows the packages of `base`, since PyTorch alone takes gigabytes."""
    environment = Environment(home / project.name)
    release = f"{project.distribution}=={project.version}"
    has_source = bool(project.tests) and project.tests_in == "source"
    wanted = repr(
        (base, release, project.needs, project.remove, has_source, project.source_version)
    )
    stamp = environment.folder / "stamp"
    if stamp.exists() and stamp.read_text() == wanted:
        return environment
    venv.create(environment.folder, clear=True, symlinks=True)
    borrow = f"import site; site.addsitedir({str(_site_packages(base))!r})\n"
    (environment.site_packages / "borrowed.pth").write_text(borrow)
    _install(environment, "pytest-timeout==2.4.0", *project.needs)
    # The stand-in is gpufake's, and the base has the real one's wheel under another name.
    if project.distribution != "cupy":
        if project.with_dependencies:
            _install(environment, release)
        # Its own copy, even where the base has this release: tests may be looked for in it.
        _install(environment, "--no-deps", "--ignore-installed", release)
    # NVRTC and CUDA's headers are looked for in site-packages itself, and not on the import path.
    # The link comes after the installs, which would otherwise write through it.
    nvidia = environment.site_packages / "nvidia"
    if not nvidia.exists():
        nvidia.symlink_to(_site_packages(base) / "nvidia")
    if has_source:
        _unpack_source(project, environment.source)
    stamp.write_text(wanted)  # Last, so that an install which was cut short is done again.
    return environment


def _site_packages(folder: Path) -> Path:
    return Path(sysconfig.get_path("purelib", "venv", vars={"base": str(folder)}))


def _install(environment: Environment, *arguments: str) -> None:
    pip = [environment.python, "-m", "pip", "install", "--no-compile", *arguments]
    done = subprocess.run(pip, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True)
    if done.returncode:
        raise SystemExit(f"{done.stdout}\npip could not install {' '.join(arguments)}")


def _unpack_source(project: Project, target: Path) -> None:
    """`pip download` would run the archive's build script, which may need CUDA."""
    endpoint = os.environ.get("PIP_INDEX_URL", PYPI_SIMPLE_ENDPOINT)
    version = project.source_version or project.version
    with PyPISimple(endpoint) as index, tempfile.TemporaryDirectory() as scratch:
        files = index.get_project_page(project.distribution).packages
        archive = next(
            each for each in files if (each.version, each.package_type) == (version, "sdist")
        )
        path, unpacked = Path(scratch, archive.filename), Path(scratch, "unpacked")
        index.download_package(archive, path)
        shutil.unpack_archive(path, unpacked, filter="data")
        (root,) = unpacked.iterdir()
        for name in project.remove:
            shutil.rmtree(root / name)
        shutil.move(root, target)
