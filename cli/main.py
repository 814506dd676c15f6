"""The command-line entry point: the root command group, and the mapping from errors to exit statuses."""

import sys

import click

from item2vec.cli.commands import events, lists, products, rules, serving, training, versions
from item2vec.cli.options import OrderedGroup
from item2vec.cli.output import tables
from item2vec.index.core.errors import WSL_REQUIRED_MESSAGE, Item2VecError

COMMAND_MODULES = (training, serving, lists, products, rules, events, versions)
COMMANDS = {name: command for module in COMMAND_MODULES for name, command in module.commands.commands.items()}


@click.group(
    cls=OrderedGroup,
    commands=COMMANDS,
    context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 120},
)
@click.version_option(package_name="item2vec")
def cli() -> None:
    """Turn a shop's order export into a recommendation service.

    Start with `item2vec demo`, or with `item2vec train orders.csv` and `item2vec serve`.
    """
    if sys.platform == "win32":
        raise Item2VecError(WSL_REQUIRED_MESSAGE)


def _is_keyboard_interrupt(error: BaseException | None) -> bool:
    """Return whether `error` was caused by `KeyboardInterrupt`.

    Ctrl-C while a Numba kernel returns its result is raised as a chain of `SystemError`s.
    """
    return error is not None and (isinstance(error, KeyboardInterrupt) or _is_keyboard_interrupt(error.__cause__))


def main() -> None:
    """Run the command line.

    The exit status is 0 on success, 2 for invalid input, 3 if the quality gate rejects the model, 130 after Ctrl-C, and
    1 for any other error.
    """
    try:
        cli(standalone_mode=False)
    except (click.Abort, SystemError) as error:
        if isinstance(error, SystemError) and not _is_keyboard_interrupt(error):
            raise
        click.echo("Stopped.", err=True)
        sys.exit(130)
    except click.ClickException as error:
        error.show()
        sys.exit(error.exit_code)
    except Item2VecError as error:
        click.echo(f"Error: {tables.sanitize_text(error)}", err=True)
        sys.exit(error.exit_status)
