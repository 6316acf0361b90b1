"""Rewrites a template's syntax tree so that the steps that Jinja's sandbox leaves alone call a hook.

Hooks are filters, under names that template syntax cannot spell.
"""

from jinja2 import nodes
from jinja2.exceptions import TemplateSyntaxError
from jinja2.visitor import NodeTransformer

from stoker.text.templates.jinja import authorship
from stoker.text.templates.jinja.budget import MAX_INTEGER_BITS, LimitError

ADMIT = "<admit>"
CLOSURE = "<closure>"
CONCAT = "<concat>"
ITEMS = "<items>"
LITERAL = "<literal>"
OUTPUT = "<output>"
SLICE = "<slice>"
SPREAD = "<spread>"
TICK = "<tick>"

_MAX_SCOPES = 16  # Jinja's compiler walks a scope's whole body again for each scope around it.
_SCOPES = (nodes.CallBlock, nodes.For, nodes.Macro)
_REFUSED: dict[type[nodes.Node], str] = {
    nodes.Block: "block",
    nodes.Extends: "extends",
    nodes.FromImport: "from",
    nodes.Import: "import",
    nodes.Include: "include",
    nodes.ScopedEvalContextModifier: "autoescape",
}


class Rewriter(NodeTransformer):
    def __init__(self, tree: nodes.Template) -> None:
        self._variables = sum(name.ctx != "load" for name in tree.find_all(nodes.Name))
        self._scopes = 0
        self.literals: list[str] = []

    def visit(self, node: nodes.Node, *args: object, **kwargs: object) -> nodes.Node | list[nodes.Node]:
        if type(node) in _REFUSED:
            raise TemplateSyntaxError(f"the tag {_REFUSED[type(node)]!r} is not available", node.lineno)
        opens_scope = isinstance(node, _SCOPES)
        self._scopes += opens_scope
        if self._scopes > _MAX_SCOPES:
            raise LimitError(f"its loops and macros are nested more than {_MAX_SCOPES} deep")
        self.generic_visit(node)
        self._scopes -= opens_scope
        match node:
            case nodes.Const(value=str(text)) | nodes.TemplateData(data=text):
                self.literals.append(authorship.written(text))
                return _hook(LITERAL, nodes.Const(len(self.literals) - 1, lineno=node.lineno))
            case nodes.Const(value=int(number)) if number.bit_length() > MAX_INTEGER_BITS:
                raise TemplateSyntaxError(f"a number has more than {MAX_INTEGER_BITS} bits", node.lineno)
            case nodes.List() | nodes.Dict() | nodes.Tuple(ctx="load"):
                return _hook(ADMIT, node)
            case nodes.Concat():
                return _hook(CONCAT, *node.nodes)
            case nodes.Getitem(arg=nodes.Slice() as cut):
                bounds = (bound or nodes.Const(None) for bound in (cut.start, cut.stop, cut.step))
                return _hook(SLICE, node.node, *bounds)
            case nodes.Output():
                node.nodes = [_hook(OUTPUT, child) for child in node.nodes]
            case nodes.Operand():
                node.expr = _hook(TICK, node.expr)
            case nodes.Pair():
                node.key = _hook(TICK, node.key)
            case nodes.For():
                _break_once_idle(node)
                node.body.insert(0, nodes.ExprStmt(_hook(TICK, nodes.Const(None)), lineno=node.lineno))
                if node.test:  # The length of such a loop is found by listing its items.
                    node.test, node.iter = _hook(TICK, node.test), _hook(ITEMS, node.iter)
            case nodes.Call() | nodes.Filter() | nodes.Test():
                node.dyn_args = node.dyn_args and _hook(SPREAD, node.dyn_args)
                node.dyn_kwargs = node.dyn_kwargs and _hook(SPREAD, node.dyn_kwargs)
        if isinstance(node, nodes.Macro | nodes.CallBlock) or (
            isinstance(node, nodes.For) and node.recursive
        ):
            return [nodes.ExprStmt(_hook(CLOSURE, nodes.Const(self._variables)), lineno=node.lineno), node]
        return node


def _break_once_idle(loop: nodes.For) -> None:
    """Templates for engines without `break` set a flag and idle through the rest of a range.

    Gemma 4's does so for each message, which is quadratic. An idle turn changes nothing, the flag
    included, so all that follow are idle too.
    """
    match loop:
        case nodes.For(
            target=nodes.Name(name=counter),
            iter=nodes.Call(node=nodes.Name(name="range")),
            body=[nodes.If() as gate],
            else_=[],
            test=None,
        ):
            match gate:
                case nodes.If(test=nodes.Getattr(node=nodes.Name(name=holder)), body=[]):
                    idle = gate.body
                case nodes.If(
                    test=nodes.Not(node=nodes.Getattr(node=nodes.Name(name=holder))), elif_=[], else_=[]
                ):
                    idle = gate.else_
                case _:
                    return
            if holder not in (counter, "loop"):
                idle.append(nodes.Break(lineno=gate.lineno))


def _hook(name: str, value: nodes.Node, *arguments: nodes.Node) -> nodes.Filter:
    return nodes.Filter(value, name, list(arguments), [], None, None, lineno=value.lineno or 1)
