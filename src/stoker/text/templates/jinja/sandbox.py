"""A Jinja environment that renders as transformers does, within a budget."""

import operator
from collections.abc import Callable, Iterator
from contextvars import ContextVar
from datetime import date, datetime, timedelta
from functools import partial, wraps
from itertools import islice
from types import BuiltinMethodType, FunctionType, MethodType
from typing import Any, NoReturn

import jinja2
from jinja2 import ext, nodes, utils
from jinja2.parser import Parser
from jinja2.runtime import Context, Macro
from jinja2.sandbox import ImmutableSandboxedEnvironment, safe_range

from stoker.errors import TemplateError
from stoker.text.templates.jinja import hooks, operations, rewrite
from stoker.text.templates.jinja.budget import BUDGET, ITEM_SIZE, MAX_DEPTH, SLOT_BYTES, LimitError

MAX_SOURCE_LENGTH = 300_000
MAX_SOURCE_TOKENS = 25_000
_MAX_ATTRIBUTES = 256
FIXED_DAY: ContextVar[date | None] = ContextVar("fixed_day", default=None)  # what templates take for today
_MAX_DATE_FORMAT = 200
_MAX_MESSAGE = 500


def compile_template(source: str) -> jinja2.Template:
    """The template may be rendered only while BUDGET is set."""
    if len(source) > MAX_SOURCE_LENGTH:
        raise LimitError(f"it has more than {MAX_SOURCE_LENGTH:,} characters")
    environment = _Environment()
    tokens = (kind for _, kind, _ in environment.lex(source) if kind != "whitespace")
    if any(islice(tokens, MAX_SOURCE_TOKENS, None)):
        raise LimitError(f"it has more than {MAX_SOURCE_TOKENS:,} words and signs")
    tree = environment.parse(source)
    rewriter = rewrite.Rewriter(tree)
    rewriter.visit(tree)
    environment.filters[rewrite.LITERAL] = partial(operator.getitem, rewriter.literals)
    return environment.from_string(tree.set_environment(environment))  # type: ignore[arg-type]


class _GenerationTag(ext.Extension):
    """Marks the assistant's text for training. Here it only renders its body."""

    tags = {"generation"}  # noqa: RUF012

    def parse(self, parser: Parser) -> nodes.Node:
        line = next(parser.stream).lineno
        return nodes.Scope(parser.parse_statements(("name:endgeneration",), drop_needle=True), lineno=line)


class _Namespace(utils.Namespace):
    """The one mutable value. Its size cannot be known in advance, so it never prints its contents."""

    def __init__(self, /, *args: Any, **kwargs: Any) -> None:
        super().__init__()
        BUDGET.get().hold(self, _MAX_ATTRIBUTES * SLOT_BYTES)
        for name, value in dict(*args, **kwargs).items():
            self[name] = value

    def __setitem__(self, name: str, value: Any) -> None:
        super().__setitem__(name, value)
        if len(self._Namespace__attrs) > _MAX_ATTRIBUTES:
            raise LimitError(f"a namespace has more than {_MAX_ATTRIBUTES} attributes")

    def __repr__(self) -> str:
        return "<Namespace>"


class _Environment(ImmutableSandboxedEnvironment):
    intercepted_binops = frozenset(ImmutableSandboxedEnvironment.default_binop_table)
    concat = staticmethod(hooks.concat)

    def __init__(self) -> None:
        # The optimizer would run a template's arithmetic while compiling it, outside any budget.
        super().__init__(
            trim_blocks=True,
            lstrip_blocks=True,
            optimized=False,
            extensions=[_GenerationTag, ext.loopcontrols],
        )
        builtin = self.filters
        self.filters = {
            **{name: _guarded(builtin[name]) for name in operations.SCALAR_FILTERS},
            **{name: _guarded(builtin[name], iterates=True) for name in operations.SEQUENCE_FILTERS},
            **{name: _guarded(function) for name, function in operations.OWN_FILTERS.items()},
            **hooks.HOOKS,
        }
        self.tests = {name: _ticking(test) for name, test in self.tests.items()}
        self.tests["divisibleby"] = lambda value, num: self._binary("%", value, num) == 0
        self.tests["even"] = lambda value: self._binary("%", value, 2) == 0
        self.tests["odd"] = lambda value: self._binary("%", value, 2) == 1
        self.globals = {
            "cycler": lambda *items: BUDGET.get().hold(utils.Cycler(*items), len(items) * SLOT_BYTES),
            "dict": lambda *args, **kwargs: dict(*args, **kwargs),
            "joiner": utils.Joiner,
            "namespace": _Namespace,
            "raise_exception": _raise_exception,
            "range": _range,
            "strftime_now": _strftime_now,
        }

    def call_binop(self, context: Context, operator: str, left: Any, right: Any) -> Any:
        return self._binary(operator, left, right)

    def getattr(self, obj: Any, attribute: str) -> Any:
        return _fetched(super().getattr(obj, attribute))

    def getitem(self, obj: Any, argument: Any) -> Any:
        return _fetched(super().getitem(obj, argument))

    def call(self, context: Context, function: Any, /, *args: Any, **kwargs: Any) -> Any:
        budget = BUDGET.get()
        for scope in ("_loop_vars", "_block_vars"):  # Jinja's own, for callables that we do not offer.
            kwargs.pop(scope, None)
        # Jinja hands out `str.format` inside a wrapper.
        method = vars(function).get("__wrapped__") if type(function) is FunctionType else function
        if isinstance(method, BuiltinMethodType | MethodType) and (
            isinstance(method, BuiltinMethodType) or isinstance(method.__self__, str | type)
        ):
            return _run(operations.call_method, self, method.__self__, method.__name__, *args, **kwargs)
        if isinstance(function, Macro) and (function.catch_varargs or function.catch_kwargs):
            budget.size((args, kwargs))  # The macro gets them as a new value.
        budget.tick()
        budget.call_depth += 1
        try:
            if budget.call_depth > MAX_DEPTH:
                raise LimitError(f"it nests calls more than {MAX_DEPTH} deep")
            return budget.admit(super().call(context, function, *args, **kwargs))
        finally:
            budget.call_depth -= 1

    def _binary(self, symbol: str, left: Any, right: Any) -> Any:
        return BUDGET.get().admit(operations.binary(symbol, self.binop_table[symbol], left, right))


def _run(operation: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any:
    budget = BUDGET.get()
    outer, budget.fetched = budget.fetched, 0
    try:
        result = operation(*args, **kwargs)
        if isinstance(result, Iterator):
            # Run now, or chains of lazy filters would work unseen. It stays an iterator, as in Jinja.
            items = []
            size = 0
            for item in result:
                size += ITEM_SIZE + budget.size(budget.admit(item))
                budget.expect(size)
                items.append(item)
            return iter(budget.admit(items))
        if isinstance(result, list | tuple) and result and isinstance(result[0], str):
            for item in result:  # The parts of a split are new strings.
                budget.admit(item)
        return budget.admit(result)
    finally:
        budget.fetched = outer


def _fetched(value: Any) -> Any:
    """A filter or a format may copy what it reads from a namespace, whose size is not known."""
    budget = BUDGET.get()
    budget.tick()
    if budget.fetched is not None:
        budget.fetched += 1 + budget.size(value)
        budget.expect(budget.fetched)
    return value


def _guarded(function: Callable[..., Any], *, iterates: bool = False) -> Callable[..., Any]:
    value_at = int(hasattr(function, "jinja_pass_arg"))

    @wraps(function)
    def guarded(*args: Any, **kwargs: Any) -> Any:
        if iterates:
            operations.expect_items(args[value_at])
        return _run(function, *args, **kwargs)

    return guarded


def _ticking(test: Any) -> Callable[..., Any]:
    @wraps(test)
    def ticking(*args: Any, **kwargs: Any) -> Any:
        BUDGET.get().tick()
        return test(*args, **kwargs)

    return ticking


def _raise_exception(message: Any) -> NoReturn:
    raise TemplateError(f"The chat template refuses these messages: {str(message)[:_MAX_MESSAGE]}")


def _range(*bounds: int) -> range:
    # Larger numbers can be chosen to share one hash, which makes a mapping of them quadratic.
    if any(abs(bound) >= 2**32 for bound in bounds):
        raise LimitError("it counts past 2**32")
    return safe_range(*bounds)


def _strftime_now(format: str, days_later: int = 0) -> str:
    """Only the templates that are translated from Ollama's ask for another day."""
    if len(format) > _MAX_DATE_FORMAT:
        raise LimitError(f"a date format has more than {_MAX_DATE_FORMAT} characters")
    return ((FIXED_DAY.get() or datetime.now()) + timedelta(days_later)).strftime(format)
