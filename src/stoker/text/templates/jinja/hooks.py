"""What the hooks that `rewrite` puts into a template do when it runs."""

import operator
from collections.abc import Callable, Iterable
from typing import Any

import jinja2
from jinja2.runtime import Context

from stoker.text.templates.jinja import authorship, operations, rewrite
from stoker.text.templates.jinja.budget import BUDGET, SLOT_BYTES, LimitError

_MAX_SPREAD = 256


def concat(parts: Iterable[str]) -> str:
    budget = BUDGET.get()
    kept = []
    length = 0
    for part in filter(None, parts):
        length += len(part)
        budget.expect(length)
        kept.append(part)
    return budget.admit(authorship.join(kept))


# Jinja runs an output's expression while compiling, unless it needs the context. So this one asks.
@jinja2.pass_context
def _output(context: Context, value: Any) -> str:
    return BUDGET.get().admit(authorship.as_text(value))


def _slice(value: Any, *bounds: Any) -> Any:
    return BUDGET.get().admit(
        authorship.replay(operator.getitem, value, slice(*bounds))
        if isinstance(value, str)
        else value[slice(*bounds)]
    )


def _spread(arguments: Any) -> Any:
    if operator.length_hint(arguments) > _MAX_SPREAD:
        raise LimitError(f"it spreads more than {_MAX_SPREAD} arguments")
    return arguments


def _admit(value: Any) -> Any:
    return BUDGET.get().admit(value)


def _tick(value: Any) -> Any:
    BUDGET.get().tick()
    return value


HOOKS: dict[str, Callable[..., Any]] = {
    rewrite.ADMIT: _admit,
    # A macro keeps the variables around it alive, and may outlive their scope.
    rewrite.CLOSURE: lambda variables: BUDGET.get().spend((variables + 16) * SLOT_BYTES),
    rewrite.CONCAT: lambda *values: concat(map(authorship.as_text, values)),
    rewrite.ITEMS: operations.expect_items,
    rewrite.OUTPUT: _output,
    rewrite.SLICE: _slice,
    rewrite.SPREAD: _spread,
    rewrite.TICK: _tick,
}
