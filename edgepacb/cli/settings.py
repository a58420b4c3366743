"""Options from a TOML file and the environment. The command line beats the environment, which beats the file."""

import argparse
import difflib
import os
import tomllib
from pathlib import Path

from edgepacb.cli.commands import COMMANDS
from edgepacb.errors import UsageError

_YES, _NO = ("1", "true", "yes", "on"), ("", "0", "false", "no", "off")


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
    settings = _read_file(Path(path), command, options) if path else {}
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
    args = parser.parse_args(arguments)
    for dest, value in defaults.items():
        if getattr(args, dest) in (None, []):
            setattr(args, dest, value)
    return args


def _read_file(path: Path, command: str, options: dict[str, argparse.Action]) -> dict[str, tuple[str, object]]:
    try:
        document = tomllib.loads(path.read_text(encoding="utf-8-sig"))
    except (OSError, ValueError) as error:
        raise UsageError(f"cannot read {path}: {error}. Give --config a TOML file saved as UTF-8") from None
    for key, value in document.items():
        if not isinstance(value, dict):
            raise UsageError(f"{path}: {key} stands outside any table; put it under [{command}]")
        if key not in COMMANDS:
            raise UsageError(f"{path}: [{key}] is no command of edgepacb; name the table [{command}]")
    settings: dict[str, tuple[str, object]] = {}
    for key, value in document.get(command, {}).items():
        name = key.replace("_", "-")
        if name not in options:
            close = difflib.get_close_matches(name, options, n=1)
            mend = f"did you mean {close[0]}?" if close else f"see `edgepacb {command} --help`"
            raise UsageError(f"{path}: [{command}] has no option {key}; {mend}")
        settings[name] = (f"{key} in {path}", value)
    return settings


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
