"""Every figure in a reason is checked against a plan that was really made that way."""

import pytest

import engine
from engine.backends import resolve
from engine.errors import OptionError
from engine.reasons import (
    advise,
    compare_plans,
    compare_schedulers,
    critical_path,
    explain,
    onert_map,
    placement_reasons,
    summarize,
)

GPU = resolve("gpu")
PICKY = GPU.replace(name="chip", operations={"Conv": {}, "Relu": {}, "Pad": {"attributes": {"mode": ["constant"]}}})


@pytest.fixture(scope="module")
def padded():
    """A stem, four times a reflect Pad and a Conv+Relu, and a last Conv. The chip refuses the Pads."""
    return engine.compile(engine.example("reflect_padding"), ["numpy", PICKY], scheduler="delegate")


def frozen(plan):
    return {int(index): plan.lowered.backends[index].name for index in plan.lowered.units}


def test_a_refusal_names_the_attribute(padded):
    reason = explain(padded, 1)
    numpy, chip = reason.options
    assert (reason.label, reason.backend, numpy.chosen, numpy.time.source) == ("Pad", "numpy", True, "estimated")
    assert (chip.time, chip.changes) == (None, None)
    assert "mode constant, not reflect" in chip.refusal
    assert chip.refusal in reason.sentence


@pytest.mark.parametrize("executor", ["linear", "dataflow"])
def test_the_price_of_a_move_is_what_planning_it_gives(executor):
    plan = engine.compile(engine.example("branching_cnn"), ["numpy", GPU], scheduler="fastest", executor=executor)
    rivals = [(index, option) for index in plan.lowered.units for option in explain(plan, index).options if option.time]
    assert len(rivals) > len(plan.lowered.units)
    for index, option in rivals:
        moved = plan.replan(pins={**frozen(plan), int(index): option.backend})
        assert option.change_us == pytest.approx(moved.predicted_us - plan.predicted_us, abs=1e-6)


def test_under_the_parallel_executor_a_move_off_the_critical_path_is_free():
    net = engine.GraphBuilder()
    x = net.input("x", (1, 64, 64, 64))
    graph = net.finish(net.conv(x, 512), net.op("Relu", net.input("y", (1, 4))))
    plan = engine.compile(graph, ["numpy", GPU.replace(link_us=0)], executor="parallel", pins={0: "gpu", 1: "gpu"})
    numpy = explain(plan, 1).options[0]
    assert numpy.change_us == pytest.approx(
        plan.replan(**numpy.changes).predicted_us - plan.predicted_us, abs=numpy.time.us
    )
    assert "total work" in placement_reasons(plan)[1]


def test_a_fused_member_is_explained_by_its_unit_and_can_be_pinned_from_there(padded):
    reason = explain(padded, 3)
    assert (reason.index, reason.label, reason.backend) == (2, "Conv+Relu", "chip")
    moved = padded.replan(**reason.options[0].changes)
    assert explain(moved, 3).sentence.startswith("Pinned to numpy")
    with pytest.raises(OptionError, match="no operation @999"):
        explain(padded, 999)


def test_a_permute_says_what_it_moves_and_who_caused_it(padded):
    first, second = (explain(padded, index) for index in padded.lowered.permutes[:2])
    assert (first.producer, first.users, first.nbytes, first.kind) == (None, (0,), 3 * 64 * 64 * 4, "NCHW→NHWC")
    assert (second.producer, second.users, second.source, second.destination) == (0, (1,), "chip", "numpy")
    assert "@1 cannot be on chip" in second.sentence
    assert explain(padded, padded.lowered.permutes[-1]).is_output


def test_every_operation_of_the_dict_has_its_reason(padded):
    for operation in padded.to_dict()["operations"]:
        assert operation["reason"] == explain(padded, operation["id"]).sentence
        assert operation["time_source"] in operation["reason"]


def test_a_pin_that_fell_back_says_so(padded):
    assert "chip refused its pin" in explain(padded.replan(pins={"Pad": "chip"}), 1).sentence


def test_the_summary_accounts_for_all_the_time(padded):
    summary = summarize(padded)
    assert sum(summary.compute_us.values()) + summary.transfer_us == pytest.approx(padded.predicted_us)
    assert summary.baseline_us == pytest.approx(engine.compile(padded.model, ["numpy"]).predicted_us)
    assert summary.lower_bound_us == pytest.approx(padded.replan(scheduler="best").predicted_us)
    assert [fallback.units for fallback in summary.fallbacks] == [(1, 4, 7, 10)]
    assert summary.sources == ("described", "estimated")
    slow_link = padded.replan(backends=["numpy", PICKY.replace(link_gbps=0.01)])
    assert "times as slow" in " ".join(summarize(slow_link).sentences)


def test_the_critical_path_takes_the_slower_branch():
    net = engine.GraphBuilder()
    x = net.input("x", (1, 16, 32, 32))
    graph = net.finish(net.op("Concat", net.op("Relu", x), net.conv(x, 64), axis=1))
    assert critical_path(engine.compile(graph, ["numpy"])) == (1, 2)


def test_advice_is_ranked_and_does_what_it_says(padded):
    plan = padded.replan(pins={0: "numpy"})
    advice = advise(plan)
    settings = [item for item in advice if not item.needs_another_chip]
    chips = [item for item in advice if item.needs_another_chip]
    assert list(advice) == settings + chips
    assert chips[0].sentence.startswith("If chip ran reflect Pad, 8 partitions would become 2 and")
    assert {"support", "link", "scheduler"} <= {item.kind for item in advice}
    for group in (settings, chips):
        assert [item.saved_us for item in group] == sorted((item.saved_us for item in group), reverse=True)
    for item in advice:
        assert plan.replan(**item.changes).predicted_us == item.predicted_us < plan.predicted_us


def test_gaps_that_only_pay_when_all_are_closed_are_advised_together():
    net = engine.GraphBuilder()
    graph = net.finish(net.conv(net.op("Softsign", net.op("Elu", net.conv(net.input("x", (1, 64, 64, 64)), 64))), 64))
    assert advise(engine.compile(graph, ["numpy", GPU]))[0].sentence.startswith(
        "If gpu ran Elu and Softsign, 3 partitions"
    )


def test_a_costly_pin_is_advised_against_and_a_plain_cpu_plan_has_no_advice():
    plan = engine.compile(engine.example("diamond"), ["numpy", GPU], pins={1: "gpu"})
    assert (advise(plan)[0].kind, advise(plan)[0].changes) == ("pin", {"pins": {}})
    assert advise(engine.compile(plan.model, ["numpy"])) == ()


@pytest.mark.parametrize("executor", ["linear", "parallel"])
def test_schedulers_side_by_side(padded, executor):
    plan = padded.replan(executor=executor)
    contenders = compare_schedulers(plan)
    assert [found.scheduler for found in contenders if found.chosen] == ["delegate"]
    for found in contenders:
        other = plan.replan(scheduler=found.scheduler)
        assert (found.predicted_us, found.permutes) == (pytest.approx(other.predicted_us), len(other.lowered.permutes))
        assert found.lower_bound_us <= found.predicted_us + 1e-6


def test_two_plans_are_compared_by_the_files_operations(padded):
    after = padded.replan(backends=["numpy", PICKY.supporting(padded.model.node(1))], policy="debug")
    difference = compare_plans(padded, after)
    assert [(move.operation.index, move.before, move.after) for move in difference.moved] == [
        (index, "numpy", "chip") for index in (1, 4, 7, 10)
    ]
    assert (difference.permutes, difference.partitions[0]) == ((10, 2), 9)
    assert (len(difference.permutes_lost), difference.permutes_gained) == (8, ())
    assert sum(size for _, size in difference.arena_bytes.values()) == after.arena_bytes
    assert compare_plans(padded, padded).sentence.startswith("0 operations moved; 0 Permutes gained and 0 lost.")


def test_the_onert_map_names_the_files_operations_even_those_folded_away():
    graph = engine.example("residual_block")  # its batch-norms are folded into the convolutions
    plan = engine.compile(graph, ["numpy", GPU.replace(name="acl_cl")], scheduler="numpy", pins={0: "acl_cl"})
    assert onert_map(plan) == "0=acl_cl;1=acl_cl;2=acl_cl;3=cpu;4=cpu;5=cpu;6=cpu"


@pytest.mark.parametrize("executor", ["linear", "parallel"])
def test_a_model_that_only_hands_its_input_back_has_reasons_too(executor):
    net = engine.GraphBuilder()
    plan = engine.compile(net.finish(net.input("x", (4,))), ["numpy", GPU], executor=executor)
    assert summarize(plan).baseline_us == plan.predicted_us
    assert (advise(plan), onert_map(plan)) == ((), "")
    assert all(found.optimal for found in compare_schedulers(plan))


def test_with_an_imported_table_the_baseline_is_the_devices_own_cpu():
    times = engine.ExecTime()
    for backend, us in (("cpu", 900), ("acl_cl", 10)):
        for operation in ("Relu", "Sigmoid", "Tanh", "Mul"):
            times.record(backend, operation, 2048, us)
    summary = summarize(engine.compile(engine.example("diamond"), ["cpu", "acl_cl"], times, policy="debug"))
    assert (summary.baseline, summary.baseline_us, summary.compute_us) == ("cpu", 3600, {"acl_cl": pytest.approx(40)})
