"""Runs emll-tvm in this process."""

from click.testing import CliRunner

from emll_tvm.cli.main import main


def output_of(*arguments: object, status: int = 0) -> str:
    """Both streams. An exception that would reach the user as a traceback fails the test."""
    result = CliRunner().invoke(main, list(map(str, arguments)), catch_exceptions=False)
    assert result.exit_code == status, result.output
    return result.output
