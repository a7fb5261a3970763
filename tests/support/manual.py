"""The commands and code in README.md and docs/.

docs/contributing/testing.md gives the conventions.
"""

import re
import shlex
from dataclasses import dataclass
from pathlib import Path

from markdown_it import MarkdownIt

ROOT = Path(__file__).parents[2]
PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/**/*.md"))]

_SHELLS = ("sh", "bash", "shell", "console")
_PROGRAM = re.compile(r"(\w+=\S+ )*((gpufake|pytest|python3?|pip|make|dask|git|cd|cat)( |$)|ci/\S)")
_PLACEHOLDER = re.compile(r"(?<!\S)[\[(]|(?<!\S)[A-Z][A-Z_]+(\.\w+)?(?!\S)")
_COMMENT = re.compile(r"(^|\s+)# .*")
_EXCUSE = re.compile(r"\bneeds (?!PyTorch|CuPy|numba-cuda)|\btakes (about )?(\w+ )?minutes?\b")
# These install, or would run the tests from within the tests.
_NEVER_RUN = ("pip", "make", "git", "cd", "ci/")


@dataclass
class Example:
    page: Path
    line: int
    text: str
    #: The comments that speak of it.
    remark: str = ""
    #: What the page says that it prints.
    output: str = ""
    is_inline: bool = False

    def __str__(self):
        return f"{self.page.name}:{self.line}"

    @property
    def is_excused(self):
        return bool(_EXCUSE.search(self.remark))

    @property
    def libraries(self):
        modules = {"PyTorch": "torch", "CuPy": "cupy", "numba-cuda": "numba_cuda"}
        return [
            modules[name] for name in re.findall(r"\bneeds (PyTorch|CuPy|numba-cuda)", self.remark)
        ]


class Command(Example):
    @property
    def words(self):
        words = shlex.split(self.text)
        while re.match(r"\w+=", words[0]):
            del words[0]
        return words

    @property
    def is_synopsis(self):
        return bool(_PLACEHOLDER.search(self.text))

    @property
    def runs(self):
        is_set_up = self.words[0].startswith(_NEVER_RUN)
        return not (self.is_inline or self.is_synopsis or self.is_excused or is_set_up)

    @property
    def status(self):
        match = re.search(r"\bexits? (?:with )?(\d+)", self.remark)
        return int(match[1]) if match else 0


def commands(page):
    found = []
    for token in _tokens(page):
        if token.type == "inline":
            spans = (each.content for each in token.children if each.type == "code_inline")
            found += [
                Command(page, token.map[0] + 1, span, is_inline=True)
                for span in spans
                if _PROGRAM.match(span) and " " in span
            ]
        elif token.type == "code_block" or (token.type == "fence" and token.info in ("", *_SHELLS)):
            found += _commands_in(page, token)
    return found


def _commands_in(page, token):
    found, heading = [], ""
    first = token.map[0] + 1 + (token.type == "fence")
    lines = token.content.replace("\\\n", "").splitlines()
    has_prompts = token.content.startswith("$ ")
    starts = (line for line in lines if not line.startswith("# "))
    if not (has_prompts or token.info in _SHELLS or _PROGRAM.match(next(starts, ""))):
        return []
    for number, line in enumerate(lines, first):
        if has_prompts and not line.startswith("$ "):
            found[-1].output += f"{line}\n"
        elif line.startswith("# "):
            heading = line
        elif line.startswith(" "):
            found[-1].text += _COMMENT.sub("", line)
        elif line:
            comment = match[0] if (match := _COMMENT.search(line)) else ""
            text = line.removeprefix("$ ").removesuffix(comment)
            found.append(Command(page, number, text, heading + comment))
        else:
            heading = ""
    return found


def python_blocks(page):
    tokens = _tokens(page)
    found = []
    for token, following in zip(tokens, [*tokens[1:], None], strict=True):
        if token.type == "fence" and token.info == "python":
            remark = token.content.partition("\n")[0] if token.content.startswith("# ") else ""
            is_output = following is not None and following.type == "code_block"
            is_output = is_output and not _commands_in(page, following)
            output = following.content if is_output else ""
            found.append(Example(page, token.map[0] + 2, token.content, remark, output))
    return found


def _tokens(page):
    return MarkdownIt().enable("table").parse(page.read_text(encoding="utf-8"))


def missing_line(shown, printed):
    """The first shown line that was not printed in its turn. `...` stands for any text."""
    lines = (" ".join(line.split()) for line in printed.splitlines())
    for line in shown.splitlines():
        pattern = ".*".join(map(re.escape, " ".join(line.split()).split("...")))
        if pattern not in ("", ".*") and not any(re.fullmatch(pattern, each) for each in lines):
            return line
    return None
