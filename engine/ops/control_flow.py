"""How often an If, Loop, Scan or While runs its bodies, as far as the model says."""

from engine.ir import Graph, Node, Operand, OperandIndex


def trip_count(node: Node) -> int | None:
    """How many turns a loop takes, or at most takes. None if only a run can tell."""
    try:
        return TRIP_COUNTS[node.type](node) if node.type in TRIP_COUNTS else None
    except (LookupError, TypeError):  # the model is damaged, and its run will say how
        return None


def _limit(node: Node) -> int | None:
    trips = _integer(node.optional_input(0))
    return None if trips is None or trips >= 2**31 - 1 else max(trips, 0)  # exporters write "no limit" so


def _slices(node: Node) -> int | None:
    formal = len(node.inputs) - node.attributes.get("captured", 0)
    scanned = node.input(formal - node.attributes["num_scan_inputs"])
    extent = scanned.shape[node.attributes.get("scan_input_axes", (0,))[0]]
    return extent if extent >= 0 else None


def _counted_turns(node: Node) -> int | None:
    """Converters write a counted loop as `while i < n: i += step`, often joined with a second such test."""
    condition = node.attributes["cond"]
    tests, counts = [_definition(condition, condition.outputs[0])], []
    for test in filter(None, tests):  # the list grows during the loop
        if test.type == "And":
            tests += [_definition(condition, index) for index in test.operation.reads]
        elif test.type == "Less":
            (start, step), (limit, drift) = (_counter(node, operand) for operand in (test.input(0), test.input(1)))
            if start is not None and limit is not None and step and step > 0 and drift == 0:
                counts.append(max(-((start - limit) // step), 0))
    return min(counts, default=None)


def _counter(node: Node, operand: Operand) -> tuple[int | None, int | None]:
    """The first value of an operand of the condition, and what each turn adds to it."""
    condition, body = node.attributes["cond"], node.attributes["body"]
    if operand.index not in condition.inputs:
        return _integer(operand), 0
    position = condition.inputs.index(operand.index)
    first, before, after = _integer(node.input(position)), body.inputs[position], body.outputs[position]
    update = _definition(body, after)
    if update and update.type == "Add" and before in update.operation.reads:
        return first, _integer(update.input(1 - update.operation.inputs.index(before)))
    return first, 0 if after == before else None


def _definition(graph: Graph, index: OperandIndex) -> Node | None:
    return graph.node(graph.defs[index]) if index in graph.defs else None


def _integer(operand: Operand | None) -> int | None:
    if operand is None or not operand.constant or operand.data is None:
        return None
    return int(operand.data.item()) if operand.size == 1 and operand.dtype.kind in "iu" else None


TRIP_COUNTS = {"Loop": _limit, "Scan": _slices, "tflite.While": _counted_turns}
