import click

from conformance.run.releases.other_torch import call_on


@click.command("on", context_settings={"allow_interspersed_args": False})
@click.argument("torch")
@click.argument("arguments", nargs=-1, required=True, metavar="COMMAND [ARGUMENTS]...")
def command(torch: str, arguments: tuple[str, ...]) -> None:
    """Run another command on another torch, as in `conformance on 2.12.1 run`.

    TORCH is a release, a Python interpreter that has torch, or a built checkout of torch.
    """
    raise SystemExit(call_on(torch, arguments))
