"""The profiler: it times units inside real runs, so that caches and queues are in their usual state."""

import math
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import replace
from statistics import fmean

from engine.backends import DEFAULT, Backend, BackendChoice, resolve
from engine.backends.choose import with_host_backends
from engine.common.progress import Progress, portion, silent
from engine.inputs import check_inputs, random_inputs
from engine.ir import Array, Graph, OperationIndex
from engine.measure.measuring import measure_copies, profiling_turn, sample_plans
from engine.measure.runnable import runnable_part
from engine.measure.samples import TOLERANCE, Samples
from engine.measure.vetting import Profile, slowdown, trusted, vet
from engine.plan.compiling import compile
from engine.plan.plan import Plan
from engine.timing import ExecTime, Record, Source, stored_times
from engine.timing.costs import permute_key
from engine.timing.keys import TimingKey, operation_name, timing_key
from engine.timing.store import store_times, with_devices

MOST_MIXED_PLANS = 6
MIXED_RETRIES = 2  # few, since each of the mixed plans may need them
CLOSE_ENOUGH = 0.02  # a mixed plan that takes this much longer than predicted counts as noise


def profile(
    graph: Graph,
    backends: Iterable[BackendChoice] | None = None,
    progress: Progress = silent,
    *,
    inputs: Mapping[str, Array] | None = None,
    policy: str = "fusion",
) -> ExecTime:
    """Time every unit on every real backend that can run it, and the Permutes between them. Store the times.

    Returns all that is stored for these backends. Described and imported ones are never timed, but decide which
    operations fuse, as they and `policy` will in `compile`. `inputs` are for models that cannot run on random ones.
    The result's `notes` say if the machine was too busy, and whether earlier times were kept for that reason.
    Its `store_failures` say which times could not be stored.
    """
    whole = compile(graph, backends, ExecTime(), scheduler=DEFAULT, planner="best-fit", policy=policy)
    given: Mapping[str, Array] = random_inputs(graph) if inputs is None else check_inputs(graph, inputs)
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
    progress(1.0, "Measured")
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
    plans = [plan.replan(scheduler=name) for name in names]
    singles = sample_plans(
        plans,
        inputs,
        f"Timing {' and '.join(names)}",
        portion(progress, 0, 0.7 if devices else 1),
        surprising=lambda samples: slowdown(_records(samples), earlier) > TOLERANCE,
    )
    by_plan = dict(zip(names, map(_records, singles), strict=True))
    disturbances = {name: sign for name, samples in zip(names, singles, strict=True) if (sign := samples.disturbance)}
    times = ExecTime().merged(*by_plan.values())
    if devices:
        copies = ExecTime(_copies(plan, devices, portion(progress, 0.7, 0.75)))
        fastest = min(singles, key=lambda samples: samples.latency_us).plan
        times, sign = _with_switches(fastest, backends, times, copies, inputs, portion(progress, 0.75, 1.0))
        if sign and not disturbances:
            disturbances[" with ".join(names)] = sign
    return Profile(times, disturbances, by_plan)


def _records(samples: Samples) -> ExecTime:
    """Operations with one signature share a record: their mean in each run is one sample."""
    lowered = samples.plan.lowered
    alike: dict[tuple[str, TimingKey], list[list[float]]] = defaultdict(list)
    for index, taken in samples.by_operation().items():
        if index in lowered.units:
            involved, key = [lowered.backends[index]], timing_key(lowered.units[index])
        else:
            operand, *involved = lowered.ends(index)
            key = permute_key(operand, involved[1].name)
        if not any(backend.emulated or backend.runs_user_functions for backend in involved):
            alike[involved[0].name, key].append(taken)
    return ExecTime(
        key.record(backend, list(map(fmean, zip(*taken, strict=True))), Source.MEASURED)
        for (backend, key), taken in alike.items()
    )


def _copies(plan: Plan, devices: list[Backend], progress: Progress) -> Iterator[Record]:
    """The bare Permute, both ways, of every kind of tensor that could cross to a device."""
    host, units = resolve(DEFAULT), plan.candidates.units
    for device in devices:
        crossing = {
            permute_key(operand, device.name): operand
            for index, unit in units.by_index.items()
            if device in units.support[index].able
            for operand in (*unit.inputs, *unit.outputs)
            if operand and not operand.constant and operand.nbytes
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
        mixed, alone = sample_plans([best, single], inputs, "Timing a mixed plan", doing, retries=MIXED_RETRIES)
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
