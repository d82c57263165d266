"""The command line. It parses, calls one function of the API, and prints. Heavy imports wait until then."""

import gc
import io
import json
import sys
import traceback

import click

from robeval.cli import compare, gate, harden, inspect, measure
from robeval.cli.outcome import Outcome
from robeval.spec import JSON_SCHEMA, VERSION
from robeval.spec.errors import ChangedError, RobevalError, UntrustworthyError, cause
from robeval.spec.text import printable

_COMMANDS = (
    measure.evaluate, gate.gate, measure.attack, measure.interpolate, inspect.inspect, inspect.init, measure.report,
    compare.compare, measure.features, harden.harden,
)  # fmt: skip
_STATUSES = {2: "error", 3: "incomplete", 130: "interrupted"}


class _InOrderOfUse(click.Group):
    def list_commands(self, ctx: click.Context) -> list[str]:
        return list(self.commands)


@click.group(cls=_InOrderOfUse, commands=_COMMANDS, context_settings={"help_option_names": ["-h", "--help"]})
@click.version_option(VERSION, prog_name="robeval")
def robeval() -> None:
    """Measure how easily an image classifier is fooled, and fail CI when that gets worse.

    \b
    Try it on the sample model:  robeval evaluate
    Then on your own:            robeval evaluate model.onnx --data images/

    Exit status: 0 done, 1 a threshold failed, 2 bad usage or input, 3 crashed or untrustworthy, 130 interrupted.
    """


def run(arguments: list[str]) -> int:
    """The exit status. It is 1 only for a failed threshold, though click and Python would use 1 for much else."""
    outcome = Outcome()
    error: BaseException | None = None
    try:
        robeval.main(arguments, "robeval", standalone_mode=False, obj=outcome)
        return outcome.exit_status
    except click.exceptions.NoArgsIsHelpError as usage:
        click.echo(usage.format_message(), err=True)
        return 2
    except click.ClickException as usage:
        status, message = 2, f"{usage.format_message()} See --help."
        if arguments[:1] == ["gate"]:
            gate.withdraw_after_misuse(arguments[1:], message)
    except (click.Abort, KeyboardInterrupt):
        status, message = 130, "Interrupted."
    except RobevalError as refusal:
        status, message, error = refusal.exit_status, str(refusal), refusal
    except OSError as fault:
        where = f": {fault.filename}" if fault.filename else ""
        status, message, error = 3, f"{fault.strerror or fault}{where}.", fault
    except (Exception, SystemExit) as crash:
        status, error = 3, crash
        message = f"robeval crashed ({type(crash).__name__}: {cause(crash)}). --debug shows where."
    if error and "--debug" in arguments:
        traceback.print_exception(error)
    if outcome.unfinished and status != 2 and not isinstance(error, ChangedError):
        message += f" To carry on, run the same command with --out {outcome.unfinished}"
    click.echo(printable(message if status == 130 else f"Error: {message}"), err=True)
    if "--json" in arguments:
        state = "untrustworthy" if isinstance(error, UntrustworthyError) else _STATUSES[status]
        click.echo(json.dumps({"schema": JSON_SCHEMA, "status": state, "error": message, "checks": [], "metrics": {}}))
    return status


def main() -> None:
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="replace")  # a class's name may be beyond the terminal's encoding
    # Imports make many lasting objects. Looking for cycles among them, then and at exit, adds most of a second.
    gc.set_threshold(100_000)
    status = run(sys.argv[1:])
    gc.freeze()
    sys.exit(status)
