"""Starts the command."""

import gc
import os


def main() -> None:
    # Neither imports nor kernel records leave cycles, and there may be 100,000 records.
    gc.set_threshold(1_000_000)
    # Looking through every installed package for them would take a tenth of a small report.
    os.environ.setdefault("PYDANTIC_DISABLE_PLUGINS", "1")
    from kernel_usage.faces.cli.main import PROGRAM, program

    try:
        program(prog_name=PROGRAM)
    finally:
        gc.freeze()  # or all that is left is searched for cycles once more at the exit


if __name__ == "__main__":
    main()
