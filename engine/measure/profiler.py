"""The profiler: it times units inside real runs, so that caches and queues are in their usual state."""

import math
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import replace

from engine.backends import DEFAULT, Backend, BackendChoice, resolve
from engine.backends.choose import with_host_backends
from engine.common.progress import Progress, portion, silent
from engine.decoding.decoder import Decoder, stage_graphs
from engine.decoding.graphs import stage_inputs
from engine.errors import GlassrunError
from engine.inputs import check_inputs, random_inputs
from engine.ir import Array, Graph, OperationIndex
from engine.measure.lengths import at_other_sizes
from engine.measure.measuring import measure_copies, profiling_turn, sample_plans
from engine.measure.records import records_of
from engine.measure.runnable import runnable_part
from engine.measure.samples import TOLERANCE, Samples
from engine.measure.vetting import Profile, slowdown, trusted, vet
from engine.plan.compiling import compile
from engine.plan.plan import Plan
from engine.plan.sized import SizedPlan
from engine.timing import ExecTime, Record, Source, stored_times
from engine.timing.costs import permute_key
from engine.timing.keys import operation_name
from engine.timing.store import store_times, with_devices

MOST_MIXED_PLANS = 6
MIXED_RETRIES = 2  # few, since each of the mixed plans may need them
CLOSE_ENOUGH = 0.02  # a mixed plan that takes this much longer than predicted counts as noise


def profile(
    graph: Graph | Decoder,
    backends: Iterable[BackendChoice] | None = None,
    progress: Progress = silent,
    *,
    inputs: Mapping[str, Array] | None = None,
    policy: str = "fusion",
    context: int | None = None,
) -> ExecTime:
    """Time every unit on every real backend that can run it, and the Permutes between them. Store the times.

    Returns all that is stored for these backends. Described and imported ones are never timed, but decide which
    operations fuse, as they and `policy` will in `compile`. `inputs` are for models that cannot run on random ones.
    The result's `notes` say if the machine was too busy, and whether earlier times were kept for that reason.
    Its `store_failures` say which times could not be stored.

    A bounded model is timed at several sizes. So are the two plans of a `Decoder`, on its own backends unless others
    are given. For a graph that is a decoder, those plans are timed too, up to `context`.
    """
    if isinstance(graph, Decoder):
        backends = graph.decode.options.backends if backends is None else backends
        graphs, policy = [graph.decode.model, graph.prefill.model], graph.decode.options.policy
    else:
        graphs = [graph, *_stages(graph, context, policy)]
    return profile_graphs(graphs, backends, progress, inputs, policy)


def _stages(graph: Graph, context: int | None, policy: str) -> list[Graph]:
    """Its decode and prefill graphs, if it has any. Whoever gives a context is told why it has none."""
    if not isinstance(graph, Graph) or (context is None and (graph.symbols or graph.caches)):
        return []
    try:
        return list(stage_graphs(graph, context, policy).values())
    except GlassrunError:
        if context is None:
            return []
        raise


def profile_graphs(
    graphs: Sequence[Graph],
    backends: Iterable[BackendChoice] | None,
    progress: Progress,
    inputs: Mapping[str, Array] | None,
    policy: str,
) -> ExecTime:
    """`inputs` are for the first graph. Where graphs have units in common, the times of the first one stand."""
    graphs = list(dict.fromkeys(graphs))
    chosen = backends if backends is None or isinstance(backends, str) else list(backends)
    result, notes, failures = ExecTime(), list[str](), list[str]()
    for done, graph in enumerate(reversed(graphs)):
        share = portion(progress, done / len(graphs), (done + 1) / len(graphs))
        times = _profile(graph, chosen, share, inputs if graph is graphs[0] else None, policy)
        result = result.merged(times)
        notes += (note for note in times.notes if note not in notes)
        failures += times.store_failures
    result.notes, result.store_failures = tuple(notes), tuple(dict.fromkeys(failures))
    progress(1.0, "Measured")
    return result


def _profile(
    graph: Graph,
    backends: Iterable[BackendChoice] | None,
    progress: Progress,
    inputs: Mapping[str, Array] | None,
    policy: str,
) -> ExecTime:
    whole = compile(graph, backends, ExecTime(), scheduler=DEFAULT, planner="best-fit", policy=policy)
    if graph.caches:
        given: Mapping[str, Array] = stage_inputs(graph)
    else:
        given = random_inputs(graph) if inputs is None else check_inputs(graph, inputs)
        whole = whole.fitting(given)
    if all(backend.emulated for backend in whole.options.backends):  # then only what falls back can be timed
        whole = whole.replan(backends=[DEFAULT, *whole.options.backends])
    real = [backend for backend in whole.options.backends if not backend.emulated]
    owners = with_host_backends(real)
    times = with_devices(ExecTime(_not_implemented(whole, real)), owners)
    part, given, notes = runnable_part(whole, given)
    if part is None:
        failures = store_times(times, owners)
    else:
        with profiling_turn(progress):  # until the times are stored, since the next profile is judged by them
            stored = stored_times(owners)
            accepted, warnings = vet(_measure(part, real, given, trusted(stored), progress), stored)
            times = times.merged(with_devices(accepted, owners))
            notes, failures = (*notes, *warnings), store_times(times, owners)

    result = stored_times(owners).merged(times)
    result.notes, result.store_failures = (*notes, *failures, *result.notes), failures
    return result


def _not_implemented(plan: Plan, backends: list[Backend]) -> Iterator[Record]:
    """Only the refusal of a whole type is recorded, not that of one dtype, rank or attribute."""
    units = plan.candidates.units
    for node in units.source.nodes():
        for backend in backends:
            refusal = units.support[node.index].refusals.get(backend.name)
            if refusal and refusal.whole_type:
                yield Record(backend.name, operation_name(node), 0, None, node.quantized, Source.MEASURED)


def _measure(
    plan: Plan, backends: list[Backend], inputs: Mapping[str, Array], earlier: ExecTime, progress: Progress
) -> Profile:
    devices = [backend for backend in backends if not backend.on_host]
    # The default backend's own plan comes last: its times replace those of the fallbacks in the other plans.
    names = sorted((backend.name for backend in backends), key=DEFAULT.__eq__)
    if plan.model.symbols or plan.model.caches:
        plan = SizedPlan(plan)
    plans = [plan.replan(scheduler=name) for name in names]
    sampled = sample_plans(
        at_other_sizes(plans, inputs, portion(progress, 0, 0.2)) | dict.fromkeys(plans, inputs),
        f"Timing {' and '.join(names)}",
        portion(progress, 0.2 if plan.model.symbols else 0, 0.7 if devices else 1),
        surprising=lambda samples: slowdown(records_of(samples), earlier) > TOLERANCE,
    )
    singles = sampled[-len(plans) :]
    by_name = {name: [each for each in sampled if each.plan.options.scheduler == name] for name in names}
    by_plan = {name: records_of(*own) for name, own in by_name.items()}
    disturbances = {name: sign for name, own in by_name.items() for each in own if (sign := each.disturbance)}
    times = ExecTime().merged(*by_plan.values())
    if devices:
        copies = ExecTime(_copies(plan, devices, portion(progress, 0.7, 0.75)))
        fastest = min(singles, key=lambda samples: samples.latency_us).plan
        times, sign = _with_switches(fastest, backends, times, copies, inputs, portion(progress, 0.75, 1.0))
        if sign and not disturbances:
            disturbances[" with ".join(names)] = sign
    return Profile(times, disturbances, by_plan)


def _copies(plan: Plan, devices: list[Backend], progress: Progress) -> Iterator[Record]:
    """The bare Permute, both ways, of every kind of tensor that could cross to a device."""
    host, units = resolve(DEFAULT), plan.candidates.units
    for device in devices:
        crossing = {
            permute_key(operand, device.name): operand.exact
            for index, unit in units.by_index.items()
            if device in units.support[index].able
            for operand in (*unit.inputs, *unit.outputs)
            if operand and not operand.exact.constant and operand.exact.nbytes
        }
        for done, operand in enumerate(crossing.values()):
            progress(done / len(crossing), f"Timing Permutes to and from {device.name}")
            there, back = measure_copies(operand, host, device)
            yield permute_key(operand, device.name).record(host.name, there, Source.MEASURED)
            yield permute_key(operand, host.name).record(device.name, back, Source.MEASURED)


def _with_switches(
    single: Plan,
    backends: list[Backend],
    times: ExecTime,
    copies: ExecTime,
    inputs: Mapping[str, Array],
    progress: Progress,
) -> tuple[ExecTime, str | None]:
    """Add to the bare Permutes what a switch of backend costs besides the copy. Also returns any sign of disturbance.

    The queue drains, caches go cold, and one backend's idle threads spin while the other's work. Only a mixed plan
    shows that. So the best plan runs in turns with the `single` backend's plan, and its time beyond the prediction is
    added to the Permutes, until the prediction holds. The Permutes in `times` were timed in place and include it.
    """
    switch_us, disturbance = 0.0, None
    result = copies.merged(times)
    for done in range(MOST_MIXED_PLANS):
        best = single.replan(backends=backends, times=result, scheduler="best")
        switches = sum(not _has_permute(times, best, index) for index in best.lowered.permutes)
        if not switches:
            break
        doing = portion(progress, done / MOST_MIXED_PLANS, (done + 1) / MOST_MIXED_PLANS)
        single_us = best.replan(scheduler=single.options.scheduler).predicted_us
        both = dict.fromkeys((best, single), inputs)
        mixed, alone = sample_plans(both, "Timing a mixed plan", doing, retries=MIXED_RETRIES)
        # A mixed plan is uneven by nature, so the steady plan beside it tells whether the machine was busy.
        disturbance = disturbance or alone.disturbance
        excess_us = single_us * _worst_ratio(mixed, alone) - best.predicted_us
        if excess_us < CLOSE_ENOUGH * best.predicted_us:
            break
        switch_us += math.ceil(excess_us / switches)
        charged = (replace(copy, us=(copy.us or 0) + switch_us, switch_us=switch_us) for copy in copies)
        result = ExecTime(charged).merged(times)
    return result, disturbance


def _worst_ratio(mixed: Samples, single: Samples) -> float:
    """The mixed plan's latency in its worst round over the single plan's. A gain in only some rounds may be luck.

    Slow rounds are left out, unless the single plan is steady. Then the mixed plan itself is the cause.
    """
    rounds = mixed.rounds if mixed.disturbance and not single.disturbance else mixed.kept
    return max(each.plain.us for each in rounds) / single.latency_us


def _has_permute(times: ExecTime, plan: Plan, index: OperationIndex) -> bool:
    operand, source, destination = plan.lowered.ends(index)
    key = permute_key(operand, destination.name)
    return times.exact(source.name, key.operation, key.signature, quantized=key.quantized) is not None
