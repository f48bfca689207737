"""TuneD's files, read by the parser that TuneD uses, with each option's line."""

import configparser
from collections.abc import Iterator

from tuning.profile.importers.draft import Draft
from tuning.profile.importers.fields import Field
from tuning.profile.yaml_reader import error_at

MAIN, VARIABLES = "main", "variables"
_MOST_LINES, _LONGEST_LINE = 2000, 8192

Options = dict[str, Field]
Sections = dict[str, Options]


def option_name(owner: str, section: str, key: str) -> str:
    """`owner` tells an included file's options from those of the file that was given."""
    return " ".join(filter(None, (owner, "" if section == VARIABLES else f"[{section}]", key)))


def parse_conf(draft: Draft, text: str, file: str, owner: str = "", heading: str = "") -> Sections:
    """`heading` is the section of the lines above the first."""
    sections: Sections = {}
    parser = _parsed(text, file, heading)
    for section in parser.sections():
        options = sections[section] = {}
        for numbered, value in parser.items(section):
            number, _, key = numbered.partition(" ")
            if key in options and options[key].data != value:
                draft.lose(options[key], f"Line {number} sets it again, and the last counts.")
            options[key] = Field.lone(option_name(owner, section, key), value, f"{file}:{number}")
    return sections


def _parsed(text: str, file: str, heading: str) -> configparser.RawConfigParser:
    """Each key starts with its line's number, which the parser would not keep."""
    number = 0

    def lines() -> Iterator[str]:
        nonlocal number
        yield f"[{heading}]" if heading else ""
        for number, line in enumerate(text.split("\n"), 1):
            if number > _MOST_LINES or len(line) > _LONGEST_LINE:
                cause = f"the limit is {_MOST_LINES} lines of {_LONGEST_LINE} characters"
                raise error_at(f"{file}:{number}", cause, "Check that it is the right file.")
            yield line

    class Numbering(configparser.RawConfigParser):
        def optionxform(self, optionstr: str) -> str:
            return f"{number} {optionstr}"

    parser = Numbering(delimiters=("=",), inline_comment_prefixes=("#",), strict=False)
    try:
        parser.read_file(lines())
    except configparser.MissingSectionHeaderError:
        fix = "Put it below a heading such as [main], or start a comment with #."
        raise error_at(f"{file}:{number}", "this line is in no section", fix) from None
    except configparser.ParsingError as error:
        fix = "Write it as in isolated_cores=2-7, or start a comment with #."
        raise error_at(f"{file}:{error.errors[0][0] - 1}", "expected NAME=VALUE", fix) from None
    return parser
