"""Building the command that runs one cell of an audit again, from the options that were typed."""

import shlex
from collections.abc import Iterator

import click

from conformance.data.pipelines import BACKEND_PREFIX, FLOW_PREFIX, split_stage
from conformance.report.outputs import FORMATS
from conformance.run.audit.named_function import NamedFunction

_LEFT_OUT = {"pipelines", "accept", *FORMATS}
_PREFIXES = {"backends": BACKEND_PREFIX, "flows": FLOW_PREFIX}
_NAME_STAGES = ("passes", "stages", "stop_after")


class RecordingCommand(click.Command):
    """A click command that keeps its options as they were typed, for `rerun_command`."""

    def parse_args(self, ctx: click.Context, args: list[str]) -> list[str]:
        ctx.meta[__name__] = self.make_parser(ctx).parse_args(list(args))[0]
        return super().parse_args(ctx, args)


def rerun_command(target: str, pipeline: str, *, was_alone: bool) -> str:
    """Return the current `audit` command, narrowed to one pipeline."""
    context = click.get_current_context()
    typed = context.meta[__name__]
    words = [
        word
        for option in context.command.params
        if isinstance(option, click.Option) and option.name in typed.keys() - _LEFT_OUT
        for word in _words(option, typed[option.name], None if was_alone else pipeline)
    ]
    return shlex.join(["conformance", "audit", target, "--pipeline", pipeline, *words])


def _words(option: click.Option, typed: str | list[str], only: str | None) -> Iterator[str]:
    """Yield an option as it was typed, without values for other pipelines than `only`."""
    flag = option.opts[0]
    if option.is_flag:
        yield flag
    elif not option.multiple:
        yield from (flag, *([typed] if isinstance(typed, str) else typed))
    else:
        for each in typed:
            if only is None or _concerns(option.name or "", each, only):
                yield from (flag, each)


def _concerns(option: str, value: str, pipeline: str) -> bool:
    """Whether this value of an option applies to the pipeline.

    If it were kept anyway, the audit would run another backend or flow too, or refuse a stage that
    it does not have.
    """
    if option in _PREFIXES:
        return ":" in value and _PREFIXES[option] + NamedFunction(value).__name__ == pipeline
    if option not in _NAME_STAGES:
        return True
    named, stage = split_stage(value.partition("=")[0])
    if named:
        return named == pipeline
    if pipeline.startswith(FLOW_PREFIX):
        return option == "stop_after"
    from conformance.capture.plan import load_pipeline

    own = load_pipeline(pipeline)
    return stage in (own.pass_stages if option == "passes" else own.stages + own.optional_stages)
