"""The entry point: parses the arguments, runs one command, and prints an expected error as one line."""

import logging
import sys
from argparse import Namespace
from collections.abc import Sequence
from importlib import import_module

from bev_odom2_ros.cli.parser import ExitCode, build_parser
from bev_odom2_ros.core import install_hints
from bev_odom2_ros.core.errors import OdometryError
from bev_odom2_ros.utils import threads
from bev_odom2_ros.utils.interrupts import unwrap_keyboard_interrupt


def main(arguments: Sequence[str] | None = None) -> ExitCode:
    options = build_parser().parse_args(arguments)
    threads.limit_library_threads()
    return execute_command(options)


def execute_command(options: Namespace) -> ExitCode:
    logging.basicConfig(format="bev-odom2: warning: %(message)s")
    try:
        with unwrap_keyboard_interrupt():
            # The command's module is imported only now, so that `--help` is fast and `run` needs no torch.
            module = import_module(f"bev_odom2_ros.cli.commands.{options.command_module}")
            getattr(module, f"execute_{options.command}")(options)
    except KeyboardInterrupt:
        return ExitCode.INTERRUPTED
    except ModuleNotFoundError as error:
        return _report_error(install_hints.get_install_hint(error))
    except OSError as error:
        return _report_error(f"{error.filename}: {error.strerror}" if error.filename else str(error))
    except OdometryError as error:
        return _report_error(str(error))
    return ExitCode.SUCCESS


def _report_error(message: str) -> ExitCode:
    print("bev-odom2: error:", " ".join(message.split()), file=sys.stderr)
    return ExitCode.FAILURE
