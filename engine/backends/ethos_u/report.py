"""Vela's answer for one model, by the indices of the file's own operators."""

import re
from collections import Counter
from collections.abc import Collection, Mapping, Sequence

from engine.backends.compilation import Compilation, Refused
from engine.backends.ethos_u import EthosU
from engine.backends.ethos_u.ini import SECTIONS
from engine.backends.ethos_u.memory import reported_memory
from engine.backends.ethos_u.running import VelaOutput, run_vela, vela_version
from engine.errors import FileFormatError
from engine.formats.tflite.offline_plan import with_subgraph_last
from engine.formats.tflite.parse import parse
from engine.formats.tflite.records import Operator, Subgraph

ON_CPU = "Passthrough"  # the type of a layer that Vela leaves as it is
WARNING = re.compile(r"^Warning \(supported operators\) operator: (\w+), ofm: '(.*)'\nReason: (.*)((?:\n.+)*)", re.M)
# Vela usually needs no layer for these.
FREE = ("RESHAPE", "SQUEEZE", "EXPAND_DIMS", "CONCATENATION", "SPLIT", "SPLIT_V", "SLICE", "STRIDED_SLICE", "PAD")


def ask_vela(data: bytes, digest: str, chip: EthosU, subgraph: int = 0, ignored: Collection[str] = ()) -> Compilation:
    """`digest` names the user's model that `data` came from. Vela must leave the `ignored` types on the CPU."""
    graphs = parse(data).subgraphs
    graph, whole = graphs[subgraph], run_vela(data, digest, chip, ignored)
    # Vela lists the layers of a file's last graph only, and compiles each graph by itself.
    own = whole
    if subgraph != len(graphs) - 1:
        own = run_vela(with_subgraph_last(data, subgraph), digest, chip, ignored)
    sources = {row["id"]: int(row["ext_key"]) for row in own.sources}
    on_cpu = sorted({sources[source] for source, type, _, _ in own.layers if type == ON_CPU and source in sources})
    warnings = WARNING.findall(whole.log)
    settings, clock_hz = {name: whole.summary[name] for name in SECTIONS}, float(whole.summary["core_clock"])
    if clock_hz <= 1:  # Vela's default
        raise FileFormatError(
            f"[System_Config.{settings['system_config']}] of the .ini file has no core_clock. Give it in Hz, as 500e6."
        )
    return Compilation(
        chip.compiler,
        vela_version(),
        f"{settings['system_config']} at {clock_hz / 1e6:g} MHz with {settings['memory_mode']}",
        settings,
        clock_hz,
        {number: _refused(graph, graph.operators[number], warnings, ignored) for number in on_cpu},
        _cycles(own, sources, graph, set(on_cpu)),
        int(whole.summary["cycles_total"]),
        reported_memory(whole, graph, chip),
        whole.model,
    )


def _refused(
    graph: Subgraph, operator: Operator, warnings: Sequence[Sequence[str]], ignored: Collection[str]
) -> Refused:
    """A warning names an operator by its type and its output. Names may repeat, and then any of them may apply."""
    if operator.type in ignored:
        return Refused(operator.type, f"a pin keeps {operator.type} on the CPU")
    type = "CUSTOM" if operator.custom else operator.type.replace("_", "")
    names = {graph.tensors[number].name or "<unnamed>" for number in operator.outputs}
    of_type = [warning for warning in warnings if warning[0].replace("_", "") == type]
    named = [warning for warning in warnings if warning[1] in names]
    own = [warning for warning in of_type if warning in named] or of_type or named
    # The name in brackets is dropped, so that operators which are refused for one cause are listed together.
    rules = {re.sub(r"(DataType \w+) \(.*\)$", r"\1", reason).rstrip("."): rule.strip() for _, _, reason, rule in own}
    if not rules:
        return Refused(operator.type, f"Vela leaves {operator.type} on the CPU, and gives no reason")
    reasons = " or ".join(f"“{reason}”" for reason in rules)
    return Refused(operator.type, f"Vela says of {operator.type} {reasons}", "\n".join(rules.values()))


def _cycles(output: VelaOutput, sources: Mapping[str, int], graph: Subgraph, on_cpu: set[int]) -> dict[int, int]:
    """Some layers that Vela makes have no source. A run of them ends with the output of the operator that they do."""
    on_npu = [number for number in range(len(graph.operators)) if number not in on_cpu]
    writers = {graph.tensors[tensor].name: n for n in on_npu for tensor in graph.operators[n].outputs}
    listed = {sources.get(source) for source, *_ in output.layers}
    unlisted = [n for n in on_npu if n not in listed and graph.operators[n].type not in FREE]
    cycles: Counter[int] = Counter()
    previous, waiting = -1, 0

    def settle(neighbour: int | None) -> None:
        """Without names, the run goes to the next operator that has no layers, or else to its neighbour."""
        owner = next((n for n in unlisted if n > previous and n not in cycles), neighbour)
        if waiting and owner in on_npu:
            cycles[owner] += waiting

    for source, type, name, count in output.layers:
        if source in sources:
            settle(previous if type == ON_CPU else sources[source])
            previous, waiting = sources[source], 0
            cycles[previous] += count
        elif name and name in writers:
            cycles[writers[name]] += waiting + count
            waiting = 0
        else:
            waiting += count
    settle(previous)
    return {number: count for number, count in cycles.items() if count}
