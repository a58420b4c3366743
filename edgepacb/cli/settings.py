"""Options from a TOML file and the environment. The command line beats the environment, which beats the file."""

import argparse
import difflib
import os
import re
import tomllib
from pathlib import Path
from typing import Any, TypeAlias

from edgepacb.cli.commands import COMMANDS
from edgepacb.errors import InputError, UsageError
from edgepacb.text import decode

_Options: TypeAlias = dict[str, argparse.Action]  # by the name that a file gives them

_YES, _NO = ("1", "true", "yes", "on"), ("", "0", "false", "no", "off")
_NAMED = re.compile(r"([\w.-]+)=(.+)", re.DOTALL)


def add_named(parser: argparse.ArgumentParser, dest: str, tables: str, help: str) -> None:
    """A positional argument for several things, each given as VALUE, as NAME=VALUE, or in a [COMMAND.tables.NAME]."""
    parser.add_argument(dest, nargs="*", metavar=f"[NAME=]{dest.upper()}", help=help)
    parser.set_defaults(named=(dest, tables), tables={})


def each_named(args: argparse.Namespace) -> list[tuple[str, argparse.Namespace]]:
    """Each of those things, with its name or "", and with all options, of which its own table's beat the rest."""
    dest, tables = args.named
    values = [_split_name(text) for text in getattr(args, dest)]
    values += [(name, own[dest]) for name, own in args.tables.items() if dest in own and name not in dict(values)]
    names = [name for name, _ in values if name]
    if lacking := [name for name in args.tables if name not in names]:
        raise UsageError(f'the table {tables}.{lacking[0]} has no {dest}; add the line: {dest} = "..."')
    if not values:
        raise UsageError(f"give a {dest.upper()}; see --help")
    if twice := [name for name in names if names.count(name) > 1]:
        raise UsageError(f"two {tables} are named {twice[0]}; give each a name of its own")
    return [
        (name, argparse.Namespace(**{**vars(args), **args.tables.get(name, {}), dest: value})) for name, value in values
    ]


def parse_with_settings(parser: argparse.ArgumentParser, command: str, arguments: list[str]) -> argparse.Namespace:
    """Parse `arguments`, with defaults from the file's `[command]` table and from `EDGEPACB_COMMAND_OPTION`."""
    finder = argparse.ArgumentParser(parser.prog, add_help=False, allow_abbrev=False)
    flags = {max(action.option_strings, key=len, default=action.dest): action for action in parser._actions}
    options = {flag.lstrip("-").replace("_", "-"): action for flag, action in flags.items() if action.dest != "help"}
    for each in (finder, parser):
        each.add_argument(
            "--config",
            metavar="FILE",
            default=os.environ.get("EDGEPACB_CONFIG"),
            help=f"read options from the [{command}] table of a TOML file; EDGEPACB_{command.upper()}_* sets them too",
        )
    path = finder.parse_known_args(arguments)[0].config
    table = _read_file(Path(path), command) if path else {}
    named, key = parser.get_default("named") or (None, None)
    tables = _own_tables(table.pop(key, {}), f"{command}.{key}", path, options)
    settings = _settings(table, command, path, options)
    for name in options:
        variable = f"EDGEPACB_{command}_{name}".upper().replace("-", "_")
        if variable in os.environ:
            settings[name] = (variable, os.environ[variable])

    defaults = {}
    for name, (origin, value) in settings.items():
        action = options[name]
        defaults[action.dest] = _convert(action, origin, value)
        action.default, action.required = None, False
        if not action.option_strings and action.nargs in (None, "+"):
            action.nargs = "*" if action.nargs else "?"
    args = parser.parse_intermixed_args(arguments) if named else parser.parse_args(arguments)
    if named:  # those that are typed replace the file's
        typed = dict(map(_split_name, getattr(args, named) or ()))
        args.tables = {name: own for name, own in tables.items() if name in typed or not typed}
    for dest, value in defaults.items():
        if getattr(args, dest) in (None, []):
            setattr(args, dest, value)
    return args


def _split_name(text: str) -> tuple[str, str]:
    found = _NAMED.fullmatch(text)
    return (found[1], found[2]) if found and not os.access(text, os.F_OK) else ("", text)


def _read_file(path: Path, command: str) -> dict[Any, Any]:
    """The command's table."""
    try:
        document = tomllib.loads(decode(path.read_bytes()))
    except (OSError, InputError, tomllib.TOMLDecodeError, RecursionError) as error:
        raise UsageError(f"cannot read {path}: {error}. Give --config a TOML file") from None
    for key, value in document.items():
        if not isinstance(value, dict):
            raise UsageError(f"{path}: {key} stands outside any table; put it under [{command}]")
        if key not in COMMANDS:
            raise UsageError(f"{path}: [{key}] is no command of edgepacb; name the table [{command}]")
    return dict(document.get(command, {}))


def _settings(table: dict[str, Any], title: str, path: str, options: _Options) -> dict[str, tuple[str, object]]:
    """A table's values by option, each with where it came from."""
    for key in table:
        if (name := key.replace("_", "-")) not in options:
            close = difflib.get_close_matches(name, options, n=1)
            mend = f"did you mean {close[0]}?" if close else f"see `edgepacb {title.split('.')[0]} --help`"
            raise UsageError(f"{path}: [{title}] has no option {key}; {mend}")
    return {key.replace("_", "-"): (f"{key} in {path}", value) for key, value in table.items()}


def _own_tables(tables: object, title: str, path: str, options: _Options) -> dict[str, dict[str, object]]:
    """The parsed options of each [title.NAME]. There, the positional argument has one value."""
    if not (isinstance(tables, dict) and all(isinstance(each, dict) for each in tables.values())):
        raise UsageError(f"{path}: [{title}] holds only tables; write each as [{title}.NAME]")
    return {
        name: {
            options[key].dest: _convert(options[key], origin, value) if options[key].option_strings else str(value)
            for key, (origin, value) in _settings(table, f"{title}.{name}", path, options).items()
        }
        for name, table in tables.items()
    }


def _convert(action: argparse.Action, origin: str, value: object) -> object:
    """The value that `action` would have stored, had `value` been typed on the command line."""
    if action.nargs == 0:
        if str(value).lower() not in _YES + _NO:
            raise UsageError(f"{origin} is {value!r}; set it to true or false")
        return action.const if str(value).lower() in _YES else action.default
    if isinstance(value, dict):
        value = [f"{key}={item}" for key, item in value.items()]
    texts = [str(item) for item in (value if isinstance(value, list) else [value])]
    if isinstance(action, argparse._AppendAction) or action.nargs in ("*", "+"):
        return [_parse(action, origin, text) for text in texts]
    return _parse(action, origin, ",".join(texts))


def _parse(action: argparse.Action, origin: str, text: str) -> object:
    try:
        value = action.type(text) if callable(action.type) else text
    except (ValueError, argparse.ArgumentTypeError) as error:
        raise UsageError(f"{origin} is {text!r}: {error}") from None
    if action.choices is not None and value not in action.choices:
        raise UsageError(f"{origin} is {text!r}; choose from {', '.join(map(str, action.choices))}")
    return value
