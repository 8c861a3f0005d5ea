"""A tiny language model of Llama's form, with its attention written out as PyTorch exports it."""

import json

import numpy as np

from engine.examples.teaching import NOTES
from engine.frontend.builder import GraphBuilder
from engine.ir import Graph, Operand

LETTERS = " abcdefghijklmnopqrstuvwxyz.,!?"
WIDTH, HEADS, KV_HEADS, HEAD = 64, 4, 2, 16
PAST, NEW = "past_sequence_length", "sequence_length"


def decoder(layers: int = 2) -> Graph:
    net = GraphBuilder("decoder")
    ids, positions = (net.input(name, (1, NEW), np.int64) for name in ("input_ids", "position_ids"))
    pasts = [
        [net.input(f"past_key_values.{layer}.{part}", (1, KV_HEADS, PAST, HEAD)) for part in ("key", "value")]
        for layer in range(layers)
    ]
    with net.module("embedding", "Embedding"):
        x = net.op("Gather", net.weights(len(LETTERS) + 1, WIDTH), ids)
    with net.module("positions", "Positions"):
        column = net.op("Unsqueeze", positions, [1, 3])
        speeds = np.tile(10000 ** -np.linspace(0, 1, HEAD // 2, endpoint=False), 2).astype(np.float32)
        angles = net.op("Mul", net.op("Cast", column, to=1), speeds)
        turn = net.op("Cos", angles), net.op("Sin", angles)
        total = net.op("Add", net.op("Shape", pasts[0][0], start=2, end=3), net.op("Shape", ids, start=1))
        keys = net.op("Range", np.int64(0), net.op("Squeeze", total, [0]), np.int64(1))
        mask = net.op("Where", net.op("LessOrEqual", keys, column), 0.0, -1e9, name="mask")
    presents = []
    for layer, past in enumerate(pasts):
        with net.module(f"layers.{layer}", "Layer"):
            with net.module("attention", "Attention"):
                mixed, present = _attention(net, _normalised(net, x), past, turn, mask)
            x = net.op("Add", x, mixed)
            with net.module("mlp", "MLP"):
                mixed = _mlp(net, _normalised(net, x))
            x = net.op("Add", x, mixed)
        presents += present
    with net.module("head", "Linear"):
        logits = net.op("MatMul", _normalised(net, x), net.weights(WIDTH, len(LETTERS) + 1), name="logits")
    return net.finish(logits, *presents, shapes={NEW: 8, PAST: 24}, notes=NOTES).replace(tokenizer=_tokenizer())


def _normalised(net: GraphBuilder, x: Operand) -> Operand:
    return net.op("RMSNormalization", x, net.weights(WIDTH, positive=True))


def _attention(
    net: GraphBuilder, x: Operand, past: list[Operand], turn: tuple[Operand, Operand], mask: Operand
) -> tuple[Operand, list[Operand]]:
    def heads(count: int) -> Operand:
        rows = net.op("Reshape", net.op("MatMul", x, net.weights(WIDTH, count * HEAD)), [1, -1, count, HEAD])
        return net.op("Transpose", rows, perm=(0, 2, 1, 3))

    def rotated(rows: Operand) -> Operand:
        low, high = (net.op("Slice", rows, [start], [start + HEAD // 2], [3]) for start in (0, HEAD // 2))
        swapped = net.op("Concat", net.op("Neg", high), low, axis=3)
        return net.op("Add", net.op("Mul", rows, turn[0]), net.op("Mul", swapped, turn[1]))

    def extended(cache: Operand, rows: Operand) -> Operand:
        return net.op("Concat", cache, rows, axis=2, name=cache.name.replace("past_key_values", "present"))

    # The queries that share a head of the cache form a group, so the cache is broadcast and never repeated.
    queries = net.op("Reshape", rotated(heads(HEADS)), [1, KV_HEADS, HEADS // KV_HEADS, -1, HEAD])
    keys, values = extended(past[0], rotated(heads(KV_HEADS))), extended(past[1], heads(KV_HEADS))
    columns = net.op("Transpose", net.op("Unsqueeze", keys, [2]), perm=(0, 1, 2, 4, 3))
    scores = net.op("Add", net.op("Mul", net.op("MatMul", queries, columns), HEAD**-0.5), mask)
    mixed = net.op("MatMul", net.op("Softmax", scores, axis=-1), net.op("Unsqueeze", values, [2]))
    rows = net.op("Reshape", net.op("Transpose", mixed, perm=(0, 3, 1, 2, 4)), [1, -1, WIDTH])
    return net.op("MatMul", rows, net.weights(WIDTH, WIDTH)), [keys, values]


def _mlp(net: GraphBuilder, x: Operand) -> Operand:
    gate, up = (net.op("MatMul", x, net.weights(WIDTH, 2 * WIDTH)) for _ in range(2))
    hidden = net.op("Mul", net.op("Mul", gate, net.op("Sigmoid", gate)), up)
    return net.op("MatMul", hidden, net.weights(2 * WIDTH, WIDTH))


def _tokenizer() -> str:
    """One token for each letter, in the format of `tokenizer.json`."""
    vocabulary = {letter: number for number, letter in enumerate(LETTERS + "_")}
    model = {"type": "BPE", "vocab": vocabulary, "merges": [], "unk_token": "_"}
    return json.dumps({"normalizer": {"type": "Lowercase"}, "model": model, "decoder": {"type": "Fuse"}})
