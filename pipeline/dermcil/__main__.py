"""`python -m dermcil`."""

from dermcil.cli import run_process

run_process()
