"""The examples in the manual run as written, and its references agree with the code."""

import inspect
import os
import re
import shlex
import shutil
import subprocess
import sys
from annotationlib import Format
from itertools import product
from pathlib import Path
from typing import is_typeddict

import pytest

import proftools
from proftools.api import keywords
from proftools.cli.registry import COMMANDS
from proftools.readers.registry import list_input_formats
from tests.helpers.commands import (
    ROOT,
    record_once,
    record_with_perf,
    require_programs,
    run_command,
)

DOCS = ROOT / "docs"
PAGES = [ROOT / "README.md", ROOT / "CONTRIBUTING.md", *sorted(DOCS.rglob("*.md"))]
# Each page with the program that it needs. test_language_recipes.py runs them.
LANGUAGE_RECIPES = {
    DOCS / "recipes" / "c.md": "gcc",
    DOCS / "recipes" / "go.md": "go",
    DOCS / "recipes" / "java.md": "javac",
    DOCS / "recipes" / "node.md": "node",
    DOCS / "recipes" / "python.md": sys.executable,
    DOCS / "recipes" / "rust.md": "rustc",
}
SHARED_FLAG_PAGES = [DOCS / "commands" / "README.md", DOCS / "commands" / "filters.md"]
PATH = os.pathsep.join([str(ROOT / "bin"), str(Path(sys.executable).parent), os.environ["PATH"]])
ENVIRONMENT = {**os.environ, "PATH": PATH, "PYTHONPATH": str(ROOT)}
FLAG_PATTERN = r"`(--?[A-Za-z][\w-]*)"


def get_page_id(page):
    return str(page.relative_to(ROOT))


def find_code_blocks(page, language):
    return re.findall(rf"^```{language}\n(.*?)^```", page.read_text(), re.S | re.M)


def parametrize_pages(language):
    """Parametrize a test over the pages that have a code block in `language`."""
    pages = [
        page for page in PAGES if find_code_blocks(page, language) and page not in LANGUAGE_RECIPES
    ]
    return pytest.mark.parametrize("page", pages, ids=get_page_id)


def list_anchors(page):
    """Return the anchors that GitHub generates for the headings of `page`."""
    headings = re.findall(r"^#+ (.*)", page.read_text(), re.M)
    return {re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings}


def build_parser(subcommand):
    return COMMANDS[subcommand].get_module().build_parser()


def find_invocations(script):
    """Return the subcommand and the arguments of each proftools command in `script`."""
    subcommands = {command.name: subcommand for subcommand, command in COMMANDS.items()}
    pattern = rf"(?:^ *|[|&] )({'|'.join(subcommands)}) ([^|>&#\n]*)"
    return [
        (subcommands[name], shlex.split(arguments))
        for name, arguments in re.findall(pattern, script, re.M)
    ]


def create_example_inputs(directory):
    """Create the files that the `sh` and `python` examples refer to in `directory`."""
    require_programs("gcc", "gprof", "dot")
    shutil.copy(ROOT / "examples" / "app.c", directory)
    subprocess.run(["gcc", "-O0", "-g", "-pg", "app.c", "-o", "app"], cwd=directory, check=True)
    record_with_perf(directory, "-e", "cpu-clock", "-c", "500000", "-g", "--", "./app")
    perf_text = subprocess.check_output(["perf", "script"], cwd=directory)
    (directory / "perf.txt").write_bytes(perf_text)
    run_command("prof-convert", "perf.data", "-o", "capture.syscap", cwd=directory)
    for name, time_range in (("before.folded", "0%-50%"), ("after.folded", "50%-100%")):
        run_command("prof-fold", "perf.data", "--time", time_range, "-o", name, cwd=directory)
    for name in ("main.syscap", "branch.syscap"):
        shutil.copy(directory / "capture.syscap", directory / name)
    for name in ("captures", "build", "copied-libs", "nightly", "old", "new"):
        (directory / name).mkdir()
    for name in ("before.data", "after.data", "nightly/1.data", "nightly/2.data"):
        shutil.copy(directory / "perf.data", directory / name)
    for name, build in product(("app", "gmon.out"), ("old", "new")):
        shutil.copy(directory / name, directory / build)
    for name in ("before.folded", "after.folded"):
        shutil.copy(directory / name, directory / "captures")
    subprocess.run(["tar", "czf", "nightly.tar.gz", "captures"], cwd=directory, check=True)
    return directory


@pytest.fixture
def run_program(request, tmp_path):
    """Return a function that runs a program beside the example inputs, and asserts success."""
    shutil.copytree(record_once(request, create_example_inputs), tmp_path, dirs_exist_ok=True)
    environment = {**ENVIRONMENT, "PERF_BUILDID_DIR": str(tmp_path / "build-ids")}

    def run_program(*argv):
        result = subprocess.run(argv, cwd=tmp_path, env=environment, capture_output=True, text=True)
        assert result.returncode == 0, result.stderr
        return result

    return run_program


@pytest.fixture
def run_script(run_program, tmp_path):
    """Return a function that runs a shell script, with a new process for each `-p PID`."""
    processes = []

    def start_target_process(_):
        processes.append(subprocess.Popen(["./app", "100000"], cwd=tmp_path))
        return f"-p {processes[-1].pid}"

    def run_script(script):
        script = re.sub(r"-p \d+", start_target_process, script)
        script = script.replace("--duration 10", "--duration 1")
        run_program("bash", "-exo", "pipefail", "-c", script)

    yield run_script
    for process in processes:
        process.kill()
        process.wait()


@parametrize_pages("sh")
def test_shell_examples_succeed(page, run_script):
    run_script("\n".join(find_code_blocks(page, "sh")))


@parametrize_pages("console")
def test_console_examples_print_documented_output(page, tmp_path):
    shutil.copytree(ROOT / "examples" / "captures", tmp_path, dirs_exist_ok=True)
    transcript = "".join(find_code_blocks(page, "console"))
    examples = re.split(r"^\$ ", transcript, flags=re.M)[1:]
    assert examples
    for example in examples:
        command, _, expected_output = example.partition("\n")
        output = subprocess.check_output(
            ["bash", "-o", "pipefail", "-c", command],
            cwd=tmp_path,
            env=ENVIRONMENT,
            stderr=subprocess.STDOUT,
            text=True,
        )
        assert output == expected_output, command


@pytest.mark.parametrize("subcommand", COMMANDS)
def test_help_examples_succeed(subcommand, run_script):
    lines = build_parser(subcommand).epilog.splitlines()
    examples = [line for line in lines if find_invocations(line)]
    assert len(examples) >= 2
    run_script("\n".join(examples))


@parametrize_pages("python")
def test_python_examples_succeed_without_output(page, run_program):
    code = "\n".join(find_code_blocks(page, "python"))
    result = run_program(sys.executable, "-W", "error", "-c", code)
    assert result.stderr == ""
    # Each recorded program prints one number.
    expected_pattern = r"\d+\n" * code.count("proftools.capture(")
    assert re.fullmatch(expected_pattern, result.stdout) or "print(" in code


def test_trend_example_writes_png(run_program, tmp_path):
    run_program(sys.executable, ROOT / "examples" / "trend.py", "nightly.tar.gz", "trend.png")
    assert (tmp_path / "trend.png").read_bytes().startswith(b"\x89PNG")


def test_text_examples_have_valid_arguments():
    script = "".join(block for page in PAGES for block in find_code_blocks(page, "text"))
    invocations = find_invocations(script)
    assert len(invocations) >= 3
    for subcommand, arguments in invocations:
        build_parser(subcommand).parse_arguments(arguments)


@pytest.mark.parametrize("page", PAGES, ids=get_page_id)
def test_relative_links_and_anchors_exist(page):
    broken_links = []
    for link in re.findall(r"\]\((?!https?:)([^)]+)\)", page.read_text()):
        path, _, anchor = link.partition("#")
        target = page.parent / path if path else page
        if not target.exists() or (anchor and anchor not in list_anchors(target)):
            broken_links.append(link)
    assert broken_links == []


@pytest.mark.parametrize("subcommand", COMMANDS)
def test_command_page_or_shared_page_lists_every_flag(subcommand):
    parser = build_parser(subcommand)
    page = DOCS / "commands" / f"{COMMANDS[subcommand].name}.md"
    page_flags = set(re.findall(FLAG_PATTERN, page.read_text()))
    shared_text = "".join(shared_page.read_text() for shared_page in SHARED_FLAG_PAGES)
    shared_flags = set(re.findall(FLAG_PATTERN, shared_text))
    missing_flags = set()
    for group in parser._action_groups:
        # Short flags such as -p have a different meaning outside the shared groups.
        is_shared = group.title in ("options", "input", "filters")
        documented_flags = page_flags | shared_flags if is_shared else page_flags
        for action in group._group_actions:
            missing_flags |= set(action.option_strings) - documented_flags
    assert missing_flags == set()


def test_migration_page_lists_only_existing_flags():
    sections = (DOCS / "recipes" / "migrating.md").read_text().split("\n## ")[1:]
    for subcommand, section in zip(("dot", "fold", "flame"), sections, strict=True):
        flag_cells = "".join(re.findall(r"^\| `-.*?\|", section, re.M))
        flags = set(re.findall(FLAG_PATTERN, flag_cells))
        assert flags and flags <= set(build_parser(subcommand)._option_string_actions)


def test_format_index_lists_every_input_format():
    text = (DOCS / "formats" / "README.md").read_text()
    assert [name for name in list_input_formats() if f"`{name}`" not in text] == []


def test_api_reference_lists_every_keyword():
    text = (DOCS / "api.md").read_text()
    names = {
        name
        for value in vars(keywords).values()
        if is_typeddict(value)
        for name in value.__optional_keys__
    }
    assert names
    assert sorted(name for name in names if f"`{name}`" not in text) == []


def test_api_reference_signatures_match_parameters():
    text = "".join(find_code_blocks(DOCS / "api.md", "text"))
    documented = {
        name: re.findall(r"(?:^|,)\s*\**(\w+)", parameters)
        for name, parameters in re.findall(r"^([\w.]+)\((.*?)\)\s+->", text, re.S | re.M)
    }
    members = {f"proftools.{name}": getattr(proftools, name) for name in proftools.__all__}
    for owner in (proftools.Profile, proftools.Comparison):
        members |= {f"{owner.__name__}.{name}": value for name, value in vars(owner).items()}
    expected = {}
    for name, member in members.items():
        if inspect.isfunction(member) and "._" not in name:
            signature = inspect.signature(member, annotation_format=Format.STRING)
            expected[name] = [key for key in signature.parameters if key != "self"]
    assert documented == expected
