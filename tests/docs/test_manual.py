"""Runs what README.md and docs/ show. `given/` holds what they take for the reader's own."""

import argparse
import ast
import functools
import os
import re
import shutil
import subprocess
import sys
import tomllib
from importlib.util import find_spec
from pathlib import Path

import pytest
from support import manual
from support.manual import PAGES, ROOT, missing_line

from gpufake import cli

GIVEN = Path(__file__).parent / "given"
COMMANDS = [command for page in PAGES for command in manual.commands(page)]
CONVENTIONS = "docs/contributing/testing.md says how to mark an example that cannot run here"
FLAG = re.compile(r"(?<![\w-])--[a-z][\w-]*")


@pytest.fixture(scope="module")
def shell(tmp_path_factory):
    """Runs a command in a page's own copy of the examples and the given files."""
    home = tmp_path_factory.mktemp("manual")
    (home / "bin").mkdir()
    for name, words in {"gpufake": "-m gpufake", "pytest": "-m pytest", "python": ""}.items():
        (home / "bin" / name).write_text(f'#!/bin/sh\nexec "{sys.executable}" {words} "$@"\n')
        (home / "bin" / name).chmod(0o755)
    environment = {
        **{name: value for name, value in os.environ.items() if not name.startswith("PYTEST")},
        "PATH": f"{home / 'bin'}{os.pathsep}{os.environ['PATH']}",
        "PYTHONPATH": f"{ROOT}{os.pathsep}{ROOT / 'kernels'}",
        "PYTEST_DISABLE_PLUGIN_AUTOLOAD": "1",
        "PYTEST_PLUGINS": "gpufake.pytest_plugin",
    }

    def run(folder, text, source=None):
        return subprocess.run(
            ["bash", "-o", "pipefail", "-c", text],
            cwd=folder,
            env=environment,
            input=source or "",
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            text=True,
            timeout=120,
        )

    seed = shutil.copytree(GIVEN / "folder", home / "seed")
    shutil.copytree(ROOT / "examples", seed / "examples")
    (seed / "test_project.py").write_text((seed / "script.py").read_text() + "def test(): main()")
    made = run(seed, f"python {GIVEN / 'make_data.py'}")
    assert made.returncode == 0, made.stdout

    @functools.cache
    def folder_of(page):
        return shutil.copytree(seed, home / f"{page.parent.name}-{page.stem}")

    return lambda page, *arguments: run(folder_of(page), *arguments)


def lacks_a_library(example, text):
    implied = ["torch"] if re.search(r"torch|train\.py", text) else []
    implied += ["cupy"] if "cupy-host" in text else []
    return not all(map(find_spec, example.libraries + implied))


def assert_as_shown(example, done, status=0):
    assert done.returncode == status, f"{example}: {example.text}\n{done.stdout}\n{CONVENTIONS}"
    assert missing_line(example.output, done.stdout) is None, f"{example} prints:\n{done.stdout}"


@pytest.mark.parametrize(
    "page", dict.fromkeys(each.page for each in COMMANDS if each.runs), ids=lambda page: page.name
)
def test_commands_run(shell, page):
    earlier = {each.text for each in COMMANDS if each.runs and PAGES.index(each.page) == 0}
    for command in (each for each in COMMANDS if each.runs and each.page == page):
        is_repeat = page != PAGES[0] and command.text in earlier and not command.output
        if not is_repeat and not lacks_a_library(command, command.text):
            assert_as_shown(command, shell(page, command.text), command.status)


def with_claims_checked(source):
    """`expression  # value`, up to any semicolon, says what the expression gives."""
    lines = source.splitlines()
    for node in ast.parse(source).body:
        claim = lines[node.end_lineno - 1][node.end_col_offset :].strip(" #").partition(";")[0]
        if isinstance(node, ast.Expr) and re.match(r"array\(|[\d\[('\"]|True|False", claim):
            value = ast.unparse(node)
            lines[node.lineno - 1] = f"assert repr(got := {value}) == {claim!r}, got"
    return "\n".join(lines)


@pytest.mark.parametrize(
    "page", list(filter(manual.python_blocks, PAGES)), ids=lambda page: page.name
)
def test_python_runs(shell, page):
    """A block that imports gpufake is a program, and one that does not continues the last."""
    given = GIVEN / f"{page.stem}.py"
    prelude, programs = given.read_text() if given.exists() else "", []
    for block in manual.python_blocks(page):
        source = with_claims_checked(block.text)
        if block.is_excused:
            continue
        if programs and not re.search(r"^import gpufake$", source, re.MULTILINE):
            programs[-1].text += f"\n{source}"
            programs[-1].output += block.output
        else:
            block.text = f"{prelude}\n{source}"
            programs.append(block)
    for program in programs:
        if lacks_a_library(program, program.text):
            pytest.skip("a library is missing")
        is_test = "def test_" in program.text
        command = "pytest --gpufake test_shown.py" if is_test else "python test_shown.py"
        assert_as_shown(program, shell(page, f"cat > test_shown.py; {command}", program.text))


class Parsed(BaseException):
    pass


def check_gpufake(command, arguments, monkeypatch, capsys):
    parse = argparse.ArgumentParser.parse_args

    def parse_and_stop(parser, words):
        parse(parser, words)
        raise Parsed

    monkeypatch.setattr(argparse.ArgumentParser, "parse_args", parse_and_stop)
    is_whole = not command.is_synopsis and len(arguments) > 1
    if is_whole and not (command.is_inline and arguments[-1].startswith("--")):
        with pytest.raises(Parsed):
            cli.main(arguments)
            pytest.fail(capsys.readouterr().err)
    elif arguments:
        with pytest.raises(SystemExit):
            cli.main([arguments[0], "--help"])
        own = command.text.partition(" -- ")[0]
        assert set(FLAG.findall(own)) <= set(FLAG.findall(capsys.readouterr().out))


def check_script(command, path):
    assert set(FLAG.findall(command.text)) <= set(FLAG.findall(path.read_text()))


@pytest.mark.parametrize("command", [each for each in COMMANDS if not each.runs], ids=str)
def test_other_commands_name_what_exists(command, monkeypatch, capsys):
    match command.words:
        case ["gpufake", *arguments] | ["python", "-m", "gpufake", *arguments]:
            check_gpufake(command, arguments, monkeypatch, capsys)
        case ["python", "-m", module, *_] if module.startswith("benchmarks"):
            check_script(command, ROOT / f"{module.replace('.', '/')}.py")
        case ["ci/ecosystem.sh", *_]:
            check_script(command, ROOT / "ecosystem/run.py")
        case ["python", script, *_] | [script, *_] if script.startswith(("benchmarks/", "ci/")):
            check_script(command, ROOT / script)
        case ["make", target, *_]:
            assert f"\n{target}:" in (ROOT / "Makefile").read_text()
        case ["pytest", *_]:
            options = (ROOT / "gpufake/pytest_plugin/__init__.py").read_text()
            assert all(f'"{flag}"' in options for flag in re.findall(r"--gpufake\S*", command.text))
        case ["pip", *_]:
            project = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]
            extras = re.findall(r"[\w-]+", " ".join(re.findall(r"\.\[(.*?)\]", command.text)))
            assert set(extras) <= set(project["optional-dependencies"])
        case [program, *_]:
            assert program in ("cd", "dask", "git", "python"), "teach this test to check it"


def test_conventions(tmp_path):
    page = tmp_path / "page.md"
    page.write_text(
        "Try `gpufake gpus`.\n\n"
        "    gpufake run a.py  # exits with 1\n    gpufake run [--quiet] SCRIPT\n"
        "    gpufake ops  # needs PyTorch\n    # needs a GPU\n    gpufake bench\n\nOr:\n\n"
        "    $ gpufake gpus\n    name ...\n    h100\n\nIt says:\n\n    gpufake: ok\n"
    )
    found = manual.commands(page)
    assert [each.runs for each in found] == [False, True, False, True, False, True]
    assert (found[1].text, found[1].status) == ("gpufake run a.py", 1)
    assert missing_line(found[-1].output, "name  memory\nt4\nh100") is None
    assert missing_line(found[-1].output, "h100\nname  memory") == "h100"
    with pytest.raises(AssertionError):
        exec(with_claims_checked("1 + 1  # 3; in some worlds"))
