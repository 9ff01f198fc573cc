"""The `include` key: finding the files that it names, and merging them with the main config."""

import fnmatch
import os
import re
from collections.abc import Iterator
from typing import Any, NamedTuple

from compsuite.errors import UsageError, describe
from compsuite.records.text import as_text, escape_controls

MAX_INCLUDED_FILES = 256
MAX_INCLUDE_FOLDERS = 1024
_WILDCARD = re.compile(r"[*?\[]")
# The copies that editors, patch and package managers leave beside a file.
_LEFTOVER = re.compile(
    r"(?s)#.*#|.*~|.*\.(bak|old|orig|rej|save|sw[a-p]|tmp|disabled|(dpkg|ucf|apk)-\w+|(rpm|pac)(new|save|orig))"
)
# The arrays of tables in which a name stands for one table, and what a message calls such a table.
_NAMED_TABLES = {"rules": "rule", "sinks": "sink"}

Document = dict[str, Any]
"""A parsed TOML file."""


class Included(NamedTuple):
    """What the patterns of `include` lead to."""

    files: list[str]
    """The files to read, in order."""
    folders: list[str]
    """The folders that a wildcard searches. Whoever may write to one can add to the config."""


def refusal(file: str, *problems: str) -> UsageError:
    """The error for a file of the config, with one line for each problem."""
    return UsageError("\n".join(f"{escape_controls(as_text(file))}: {problem}" for problem in problems))


def check_pattern(pattern: str) -> str:
    """Return a pattern of `include`, or raise ValueError if it does not mean what it seems to."""
    if not pattern.strip() or "\0" in pattern:
        raise ValueError("must be a path")
    if "**" in pattern or re.search(r"\{.*,.*\}", pattern):
        raise ValueError('has no ** and no {a,b}; list one pattern for each folder, as in "conf.d/*.toml"')
    if pattern.endswith("/"):
        raise ValueError('must name files and not a folder, as in "conf.d/*.toml"')
    return pattern


def find_included(patterns: list[str], file: str) -> Included:
    """Match the patterns of the config at `file`, or raise UsageError.

    Each pattern's matches are in name order. A file counts once, however many patterns or links lead to it.
    """
    by_real_path, folders = {os.path.realpath(file): file}, list[str]()
    for pattern in patterns:
        for path in _matches(os.path.expanduser(pattern), file, folders):
            by_real_path.setdefault(os.path.realpath(path), path)
            if len(by_real_path) - 1 > MAX_INCLUDED_FILES:
                limit = f"more than the limit of {MAX_INCLUDED_FILES} files match"
                raise refusal(file, f"include: {limit}; narrow the patterns, or join some of the files")
    return Included(list(by_real_path.values())[1:], list(dict.fromkeys(folders)))


def _matches(pattern: str, file: str, folders: list[str]) -> list[str]:
    """The paths that one pattern matches. The folders that it searches are added to `folders`."""
    paths = ["/" if os.path.isabs(pattern) else os.path.dirname(file)]
    parts = [part for part in os.path.normpath(pattern).split("/") if part]
    for part in parts:
        if not _WILDCARD.search(part):
            paths = [os.path.normpath(os.path.join(path, part)) for path in paths]
            continue
        folders += paths
        if len(folders) > MAX_INCLUDE_FOLDERS:
            limit = f"more than the limit of {MAX_INCLUDE_FOLDERS} folders would be searched"
            raise refusal(file, f"include: {limit}; narrow the patterns")
        paths = [os.path.join(path, name) for path in paths for name in _names(path, part, file)]
    if not _WILDCARD.search(pattern):
        return paths
    return [path for path in paths if _may_exist(path) and not os.path.isdir(path)]


def _names(folder: str, part: str, file: str) -> Iterator[str]:
    """The names in a folder that match one part of a pattern, less hidden files and leftovers.

    `glob` would take a folder that cannot be read for an empty one, and so drop its rules without a word.
    """
    try:
        names = os.listdir(folder)
    except (FileNotFoundError, NotADirectoryError):
        return
    except OSError as error:
        cause = f"cannot list {escape_controls(as_text(folder))}: {describe(error)}"
        raise refusal(file, f"include: {cause}. Check its owner and mode") from None
    for name in sorted(fnmatch.filter(names, part), key=os.fsencode):
        is_hidden = name.startswith(".") and not part.startswith(".")
        if not is_hidden and not (_LEFTOVER.fullmatch(name) and not _LEFTOVER.fullmatch(part)):
            yield name


def _may_exist(path: str) -> bool:
    """False only if the path is surely not there. Any other failure is left for the read to report."""
    try:
        os.lstat(path)
    except OSError as error:
        return not isinstance(error, FileNotFoundError | NotADirectoryError)
    return True


def is_array_of_tables(value: Any) -> bool:
    return isinstance(value, list) and all(isinstance(item, dict) for item in value)


class MergedDocument:
    """The main config and its included files as one document, which remembers where each key came from."""

    def __init__(self, file: str, document: Document) -> None:
        self.file = file
        self.by_file = {file: document}
        self.document = dict(document)

    def add(self, file: str, document: Document) -> None:
        """Merge an included file, or raise UsageError if it sets what an earlier file has set."""
        if "include" in document:
            raise refusal(file, f"include: an included file cannot include others; list them in {self.file}")
        for key, value in document.items():
            earlier = self.document.get(key)
            if earlier is None:
                self.document[key] = value
            elif is_array_of_tables(earlier) and is_array_of_tables(value):
                self._check_names(file, key, value)
                self.document[key] = earlier + value
            elif isinstance(earlier, dict) and isinstance(value, dict):
                if twice := [name for name in value if name in earlier]:
                    raise refusal(file, *(self._set_twice(key, name) for name in twice))
                self.document[key] = earlier | value
            elif isinstance(earlier, dict | list) and isinstance(value, dict | list):
                raise refusal(file, f"{self._set_twice(key)}, or give it the same brackets in both")
            else:
                raise refusal(file, self._set_twice(key))
        self.by_file[file] = document

    def files_with(self, key: str, subkey: object = None) -> list[str]:
        """The files that set a key of a section, or else those that have the section at all."""
        with_section = {file: it[key] for file, it in self.by_file.items() if key in it}
        with_key = [file for file, it in with_section.items() if isinstance(it, dict) and subkey in it]
        return with_key or list(with_section)

    def files_behind(self, problem: str) -> list[str]:
        """Return the files that a problem of the merged config is about.

        `problem` starts with a key, as in `logs.dir: `. If that key is an array of tables, the files are
        preferred that have a table whose name or path the problem mentions.
        """
        key, _, subkey = problem.partition(":")[0].partition(".")
        files = self.files_with(key, subkey)
        named = [file for file in files if _is_mentioned(self.by_file[file][key], problem)]
        return named or files or [self.file]

    def _set_twice(self, key: str, subkey: str | None = None) -> str:
        name = escape_controls(f"{key}.{subkey}" if subkey else key)
        return f"{name:.200}: is also set in {self.files_with(key, subkey)[0]}; set it in one file only"

    def _check_names(self, file: str, key: str, tables: list[Document]) -> None:
        names = {name for table in tables if isinstance(name := table.get("name"), str)}
        for other in self.files_with(key) if key in _NAMED_TABLES else ():
            for table in self.by_file[other][key]:
                if isinstance(name := table.get("name"), str) and name in names:
                    what = f'{_NAMED_TABLES[key]} "{escape_controls(name):.64}"'
                    raise refusal(file, f"{what}: is also in {other}; keep it in one file, or rename one")


def _is_mentioned(tables: Any, problem: str) -> bool:
    """Whether the problem has the name of one of the tables in quotes, or the end of one of their paths."""
    for table in tables if is_array_of_tables(tables) else ():
        paths = (value for key, value in table.items() if key.endswith("_file"))
        ends = (re.escape(os.path.basename(str(path).rstrip("/"))) for path in paths)
        if f'"{table.get("name")}"' in problem or any(
            re.search(rf"/{end}(?![\w./-])", problem) for end in ends
        ):
            return True
    return False
