"""`interp ops`."""

import click

from .options import device_option, json_option, plugin_option
from .terminal import show, show_json, show_table


@click.command()
@click.argument("names", nargs=-1, metavar="[NAME]...")
@device_option
@plugin_option
@click.option("--markdown", is_flag=True, help="Print the table as Markdown.")
@json_option
def ops(names: tuple[str, ...], device: str, markdown: bool, as_json: bool) -> None:
    """List the operators that interp knows.

    Each has its opsets, and whether it has a native kernel on the device, an expansion into other
    operators, and a gradient. With NAMEs, only operators whose names contain one are listed.
    """
    from interp.tools.operators import as_markdown, as_rows, list_operators

    if markdown and as_json:
        raise click.UsageError("give --markdown or --json, not both")
    operators = list_operators(device, names)
    if as_json:
        show_json({"device": device, "operators": operators})
    elif markdown:
        show(as_markdown(operators))
    else:
        show_table(as_rows(operators))
