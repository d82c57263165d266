"""Builds a command from groups of options."""

from collections.abc import Callable
from typing import Any

import click

from robeval.cli.options import CONFIG, GENERAL, Group


class _GroupedCommand(click.Command):
    groups: list[Group]

    def format_options(self, ctx: click.Context, formatter: click.HelpFormatter) -> None:
        for title, options in self.groups:
            with formatter.section(title):
                formatter.write_dl([record for option in options if (record := option.get_help_record(ctx))], 22)


def command(*groups: Group, config: bool = True) -> Callable[[Callable[..., None]], click.Command]:
    """The function is given a `Terminal`, and only the options that the user typed."""

    def decorate(function: Callable[..., None]) -> click.Command:
        def call(json: bool, quiet: bool, debug: bool, **options: Any) -> None:
            from robeval.cli.terminal import Terminal

            given = {key: value for key, value in options.items() if value not in (None, ())}
            function(Terminal(click.get_current_context().obj, bool(json), bool(quiet)), **given)

        sections = [*groups, ("General", [CONFIG, *GENERAL] if config else GENERAL)]
        params = [*getattr(function, "__click_params__", []), *(o for _, options in sections for o in options)]
        built = _GroupedCommand(function.__name__, callback=call, params=params, help=function.__doc__)
        built.groups = sections
        return built

    return decorate
