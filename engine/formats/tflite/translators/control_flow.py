"""Operators that call subgraphs, and those on resource variables."""

from engine.formats.tflite.schema import camel_case
from engine.formats.tflite.site import Site, Translated, UntranslatableError, translates
from engine.formats.tflite.variables import first_values
from engine.ir import Graph


def _body(site: Site, option: str) -> Graph:
    return site.scope.translation.graph(site.option(option))


@translates("WHILE")
def _while(site: Site) -> Translated:
    return site.emit("tflite.While", cond=_body(site, "cond_subgraph_index"), body=_body(site, "body_subgraph_index"))


@translates("IF")
def _if(site: Site) -> Translated:
    branches = {f"{name}_branch": _body(site, f"{name}_subgraph_index") for name in ("then", "else")}
    return site.emit("If", captured=len(site.inputs) - 1, **branches)


@translates("STABLEHLO_COMPOSITE")
def _composite(site: Site) -> Translated:
    return site.emit("tflite.Call", body=_body(site, "decomposition_subgraph_index"))


@translates("CALL_ONCE")
def _call_once(site: Site) -> None:
    """It needs no operation, because the states already start with the values that it assigns."""
    if first_values(site.scope.translation.model, site.option("init_subgraph_index")) is None:
        raise UntranslatableError("it does more than give variables their first values")


@translates("VAR_HANDLE")
def _handle(site: Site) -> None:
    _require_state(site, site.operator.outputs[0])


@translates("READ_VARIABLE", "ASSIGN_VARIABLE")
def _access(site: Site) -> Translated:
    _require_state(site, site.operator.inputs[0])
    return site.emit(f"tflite.{camel_case(site.operator.type)}")


def _require_state(site: Site, handle: int) -> None:
    if handle not in site.scope.states:
        raise UntranslatableError("its variable has no first value, or is first named inside a loop or a branch")
