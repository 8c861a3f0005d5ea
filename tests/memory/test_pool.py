import numpy as np
import pytest

from engine.errors import PoolError
from engine.memory import Buffer, Lifespan, TensorPool

UNMANAGED = Lifespan.UNMANAGED


@pytest.fixture
def pool():
    pool = TensorPool()
    pool.create("source", (2, 8), [0])
    pool.placeholder("outside", (16,))
    return pool


def snapshot(pool):
    return {name: (pool.source(name), pool.execution_orders(name), pool.lifespan(name)) for name in pool}


def test_extending_a_source(pool):
    pool.extend("source", [1], Lifespan.CALC_GRAD)
    assert (pool.execution_orders("source"), pool.lifespan("source")) == ((0, 1), Lifespan.FORWARD_GRAD)


def test_extending_a_view_extends_its_source(pool):
    pool.view("view", "source", (16,), [1])
    pool.extend("view", [2])
    assert pool.execution_orders("source") == pool.execution_orders("view") == (0, 1, 2)
    assert pool.buffers() == (Buffer("source", 64, 0, 3),)


def test_a_placeholder_can_be_extended_and_stays_unmanaged(pool):
    pool.extend("outside", [2], Lifespan.MAX)
    assert (pool.execution_orders("outside"), pool.lifespan("outside")) == ((2,), UNMANAGED)
    assert [buffer.id for buffer in pool.buffers()] == ["source"]


def test_so_can_a_view_of_one(pool):
    pool.view("view", "outside", (16,), [1])
    pool.extend("view", [2])
    assert (pool.execution_orders("outside"), pool.lifespan("view")) == ((1, 2), UNMANAGED)


def test_a_source_created_unmanaged_is_extended_like_a_placeholder(pool):
    pool.create("t0", (4,), [0], UNMANAGED)
    pool.extend("t0", [1])
    assert (pool.execution_orders("t0"), pool.lifespan("t0")) == ((0, 1), UNMANAGED)
    assert pool.finalize().size == 64


def test_growing_never_shortens_a_life(pool):
    pool.create("kept", (1,), [3], Lifespan.FORWARD_INFER)
    pool.extend("kept", [4], Lifespan.FORWARD_FUNC)
    assert pool.buffers(0, 9)[1] == Buffer("kept", 4, 0, 10)


def test_offsets_of_views_of_views_add_up(pool):
    pool.view("half", "source", (8,), [0], offset=8)
    pool.view("pair", "half", (2,), [0], offset=3)
    pool.finalize()
    pool.allocate()
    pool.tensor("pair")[:] = 1
    assert np.argwhere(pool.tensor("source")).tolist() == [[1, 3], [1, 4]]
    assert pool.offset("pair") - pool.offset("source") == 11 * 4


def test_request_or_extend(pool):
    for order in (5, 7):
        pool.request_or_extend("shared", (3,), [order])
    assert pool.execution_orders("shared") == (5, 7)


def test_a_reidentified_source_brings_its_views_and_uses(pool):
    pool.view("tail", "source", (4,), [1], offset=12)
    pool.create("whole", (64,), [2], Lifespan.CALC_DERIV)
    pool.view("upper", "whole", (32,), [2], offset=32)
    pool.reidentify_source("tail", "upper", offset=8)
    pool.finalize()
    assert pool.buffers() == (Buffer("whole", 256, 0, 3),)
    assert (pool.offset("source"), pool.offset("tail")) == (40 * 4, 52 * 4)
    assert (pool.source("tail"), pool.lifespan("whole")) == ("whole", Lifespan.FORWARD_DERIV)


def test_a_filled_placeholder_is_the_callers_memory(pool):
    pool.view("end", "outside", (2,), [0], offset=14)
    mine = np.arange(20, dtype=np.float32)
    pool.fill_placeholder("outside", mine)
    pool.tensor("end")[0] = -1
    assert (mine[14], pool.tensor("end")[1]) == (-1, 15)
    pool.fill_placeholder("outside", None)
    with pytest.raises(PoolError, match=r"'end' has no memory\. Call fill_placeholder"):
        pool.tensor("end")


def test_finalize_plans_only_its_window_and_changes_no_order(pool):
    pool.create("late", (4,), [9, 2, 4])
    pool.create("never used", (4,), [])
    assert pool.buffers(1, 5) == (Buffer("late", 16, 2, 6),)
    assert pool.finalize(first=1, last=5, alignment=1).size == 16
    assert pool.execution_orders("late") == (9, 2, 4)
    with pytest.raises(PoolError, match="'source' is not in the plan"):
        pool.offset("source")


def test_a_tensor_used_before_and_after_the_window_lives_through_it(pool):
    pool.extend("source", [9])
    assert pool.buffers(3, 5) == (Buffer("source", 64, 3, 6),)


def test_tensors_share_bytes_only_when_they_do_not_meet(pool):
    pool.create("next", (16,), [0, 1])
    pool.create("last", (16,), [1, 2])
    assert (pool.finalize().size, pool.allocation.lower_bound) == (128, 128)
    pool.allocate()
    assert not pool.tensor("source").any()
    assert np.shares_memory(pool.tensor("source"), pool.tensor("last"))
    assert not np.shares_memory(pool.tensor("source"), pool.tensor("next"))


def test_the_life_cycle(pool):
    pool.finalize()
    pool.extend("source", [1])
    with pytest.raises(PoolError, match="Call finalize first"):
        pool.allocate()
    pool.finalize()
    pool.allocate()
    for call in (pool.allocate, pool.finalize, lambda: pool.extend("source", [2])):
        with pytest.raises(PoolError, match=r"is allocated\. Call deallocate"):
            call()
    pool.deallocate()
    assert not pool.is_allocated
    with pytest.raises(PoolError, match="'source' has no memory"):
        pool.tensor("source")


@pytest.mark.parametrize(
    ("method", "arguments", "words"),
    [
        ("create", ("source", (1,), [1]), "already has a tensor called 'source'"),
        ("create", ("", (1,), [1]), "cannot be empty"),
        ("create", ("new", (3, 0), [1]), "every extent must be positive"),
        ("extend", ("t1", [1]), "no tensor called 't1'"),
        ("extend", ("source", [1], UNMANAGED), "cannot be given an unmanaged lifespan"),
        ("view", ("outside", "source", (1,), [7]), "already has a tensor called 'outside'"),
        ("view", ("new", "t1", (1,), [7]), "no tensor called 't1'"),
        ("view", ("new", "source", (8,), [7], Lifespan.MAX, 9), r"elements \[9, 17\) of 'source', which has 16"),
        ("view", ("new", "source", (8,), [7], Lifespan.MAX, -1), "cannot be negative"),
        ("view", ("new", "source", (8,), [7], UNMANAGED), "cannot be given an unmanaged lifespan"),
        ("request_or_extend", ("source", (16,), [7]), r"is float32 \(2, 8\), but was asked for again as float32"),
        ("request_or_extend", ("new", (16,), [7], UNMANAGED), "Make it a placeholder"),
        ("reidentify_source", ("source", "outside", 1), r"elements \[1, 17\) of 'outside'"),
        ("reidentify_source", ("outside", "source"), "cannot be given an unmanaged lifespan"),
        ("reidentify_source", ("source", "source"), "already share"),
        ("fill_placeholder", ("source", np.zeros(16, np.float32)), "Only a placeholder"),
        ("fill_placeholder", ("outside", np.zeros(15, np.float32)), "needs 16 elements of float32"),
        ("fill_placeholder", ("outside", np.zeros(16)), "has 16 of float64"),
        ("fill_placeholder", ("outside", np.zeros(32, np.float32)[::2]), "not contiguous"),
    ],
)
def test_a_refused_call_says_why_and_changes_nothing(pool, method, arguments, words):
    before = snapshot(pool)
    with pytest.raises(PoolError, match=words):
        getattr(pool, method)(*arguments)
    assert snapshot(pool) == before
