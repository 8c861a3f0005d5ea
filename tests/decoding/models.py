"""Tiny decoders in each form that exporters write, and other runtimes to judge them by."""

import numpy as np

from engine.formats.tflite.records import Model, Operator, Signature, Subgraph
from engine.formats.tflite.serialize import serialize
from tests.onnx_models import floats, model, oracle
from tests.tflite_models import FileTensor, constant, litert

VOCABULARY, WIDTH, HEAD, ROOM = 40, 32, 8, 256
IDS = "int64[batch, seq] input_ids, int64[batch, seq] position_ids"
GROWING = "float[batch, 2, past, 8]"
# Each form: its inputs beside the cache, the cache's type, and how `y` and the presents follow from q, k and v.
FORMS = {
    "written out": (
        f"{IDS}, int64[batch, total] attention_mask",
        GROWING,
        """present_k = Concat<axis=-2>(past_k, k4)  present_v = Concat<axis=-2>(past_v, v4)
        {repeated}  keys = Transpose<perm=[0,1,3,2]>(k_all)  scores = MatMul(q4, keys)
        length = Shape<start=2, end=3>(present_k)  end = Squeeze(length)  columns = Range(zero, end, one)
        rows = Unsqueeze(position_ids, axes13)  causal = LessOrEqual(columns, rows)
        real = Cast<to=9>(attention_mask)  seen = And(causal, real)  masked = Where(seen, scores, lowest)
        shares = Softmax(masked)  y4 = MatMul(shares, v_all)  {merged}""",
    ),
    "Attention": (
        IDS,
        GROWING,
        """y, present_k, present_v = Attention<q_num_heads=4, kv_num_heads=2, is_causal=1>
            (q, k, v, , past_k, past_v)""",
    ),
    "GroupQueryAttention": (
        f"{IDS}, int64[batch, total] attention_mask",
        GROWING,
        """sum = ReduceSum<keepdims=0>(attention_mask, axis1)  less = Sub(sum, one)  last = Cast<to=6>(less)
        shape = Shape(attention_mask)  length = Gather(shape, one)  total = Cast<to=6>(length)
        y, present_k, present_v = com.microsoft.GroupQueryAttention<num_heads=4, kv_num_heads=2>
            (q, k, v, past_k, past_v, last, total)""",
    ),
    "TensorScatter": (
        f"{IDS}, int64[batch] where, float[batch, 1, seq, 256] mask",
        "float[batch, 2, 256, 8]",
        """present_k = TensorScatter(past_k, k4, where)  present_v = TensorScatter(past_v, v4, where)
        y4 = Attention(q4, present_k, present_v, mask)  {merged}""",
    ),
    # The keys change on their way in and out, so no operation extends them in place.
    "negated keys": (
        IDS,
        GROWING,
        """old = Neg(past_k)  y, new, present_v = Attention<q_num_heads=4, kv_num_heads=2, is_causal=1>
            (q, k, v, , old, past_v)  present_k = Neg(new)""",
    ),
}
REPEATED = """{0}_5 = Unsqueeze(present_{0}, axis2)  {0}_wide = Expand({0}_5, twice)
    {0}_all = Reshape({0}_wide, four_heads)"""
MERGED = "y_rows = Transpose<perm=[0,2,1,3]>(y4)  y = Reshape(y_rows, flat)"


def onnx_decoder(form):
    inputs, cache, attention = FORMS[form]
    split = " ".join(f"{x}_rows = Reshape({x}, heads)  {x}4 = Transpose<perm=[0,2,1,3]>({x}_rows)" for x in "qkv")
    text = f"""({inputs}, {cache} past_k, {cache} past_v)
        => (float[batch, seq, 40] logits, float[?, ?, ?, ?] present_k, float[?, ?, ?, ?] present_v) {{
        words = Gather(embedding, input_ids)  places = Gather(positions, position_ids)  x = Add(words, places)
        q = MatMul(x, wq)  k = MatMul(x, wk)  v = MatMul(x, wv)  {split}
        {attention.format(repeated=" ".join(map(REPEATED.format, "kv")), merged=MERGED)}
        mixed = Add(x, y)  product = MatMul(mixed, head)  logits = Add(product, bias)
    }}"""
    weights = {"embedding": (VOCABULARY, WIDTH), "positions": (ROOM, WIDTH), "head": (WIDTH, VOCABULARY)}
    weights |= {"wq": (WIDTH, WIDTH), "wk": (WIDTH, 16), "wv": (WIDTH, 16), "bias": (VOCABULARY,)}
    numbers = {"zero": 0, "one": 1, "axis1": [1], "axis2": [2], "axes13": [1, 3], "lowest": np.float32(-1e30)}
    numbers |= {"heads": [0, 0, -1, HEAD], "flat": [0, 0, -1], "twice": [1, 1, 2, 1, 1], "four_heads": [0, 4, -1, HEAD]}
    values = {name: floats(*shape, seed=seed) / 3 for seed, (name, shape) in enumerate(weights.items())}
    return model(text, 24, **values, **numbers)


class OnnxruntimeDecoder:
    def __init__(self, source, graph):
        self.run, self.inputs = oracle(source), [graph.operands[index] for index in graph.inputs]
        self.reset()

    def reset(self):
        caches = [x for x in self.inputs if x.name.startswith("past")]
        rows = {x.name: 0 if isinstance(x.signature[2], str) else ROOM for x in caches}
        self.past = {x.name: np.zeros((1, 2, rows[x.name], x.shape[3]), np.float32) for x in caches}
        self.length = 0

    def feed(self, ids):
        start, self.length = self.length, self.length + len(ids)
        positions = np.arange(start, self.length)
        given = {
            "input_ids": np.array([ids]),
            "position_ids": positions[None],
            "attention_mask": np.ones((1, self.length), np.int64),
            "where": np.array([start]),
            "mask": np.where(np.arange(ROOM) <= positions[:, None], 0, -1e30).astype(np.float32)[None, None],
            **self.past,
        }
        outputs = self.run({x.name: given[x.name] for x in self.inputs})
        self.past = {
            name: outputs[name.replace("past_key_values", "past").replace("past", "present")] for name in self.past
        }
        return outputs["logits"][0, -1]


TFLITE_ROOM = 48


def tflite_decoder(variable=False):
    """As ai-edge-torch writes one: a static cache that two signatures update, of which only decode gives logits."""
    shapes = {"embedding": (VOCABULARY, HEAD), "mix": (HEAD, HEAD), "head": (VOCABULARY, HEAD)}
    weights = {name: constant(floats(*shape) / 2, np.float32) for name, shape in shapes.items()}
    parts = [
        _signature(number, *each, weights, variable) for number, each in enumerate([("prefill_8", 8), ("decode", 1)])
    ]
    subgraphs, signatures = [subgraph for subgraph, _ in parts], tuple(signature for _, signature in parts)
    if variable:
        cache = [FileTensor("", (), np.dtype(object)), constant(np.zeros((1, TFLITE_ROOM, HEAD)), np.float32)]
        setting = [Operator("VAR_HANDLE", (), (0,), HANDLE), Operator("ASSIGN_VARIABLE", (0, 1), ())]
        subgraphs.append(Subgraph("initialiser", cache, setting))
    return serialize(Model(subgraphs, signatures=signatures))


HANDLE = {"container": "", "shared_name": "cache"}


def _signature(number, name, length, weights, variable):
    graph = Subgraph(name)

    def tensor(shape, dtype=np.float32):
        return graph.add(FileTensor(f"{name}_{len(graph.tensors)}:0", shape, np.dtype(dtype)))

    def op(type, inputs, shape, dtype=np.float32, **options):
        inputs = tuple(x if isinstance(x, int) else graph.add(x) for x in inputs)
        graph.operators.append(Operator(type, inputs, (tensor(shape, dtype),), options))
        return graph.operators[-1].outputs[0]

    rows, whole, scores = (1, length, HEAD), (1, TFLITE_ROOM, HEAD), (1, length, TFLITE_ROOM)
    inputs = {"tokens": tensor((1, length), np.int32), "input_pos": tensor((length,), np.int32), "mask": tensor(scores)}
    if variable:
        graph.operators.append(Operator("CALL_ONCE", (), (), {"init_subgraph_index": 2}))
        handle = op("VAR_HANDLE", [], (), object, **HANDLE)
        past = op("READ_VARIABLE", [handle], whole)
    else:
        past = inputs["kv_cache_0"] = tensor(whole)
    x = op("GATHER", [weights["embedding"], inputs["tokens"]], rows)
    new = op("FULLY_CONNECTED", [x, weights["mix"]], rows, keep_num_dims=True)
    first = op("SLICE", [inputs["input_pos"], constant([0]), constant([1])], (1,), np.int32)
    starts = op("CONCATENATION", [constant([0]), first, constant([0])], (3,), np.int32, axis=0)
    present = op("DYNAMIC_UPDATE_SLICE", [past, new, starts], whole)
    outputs = {"kv_cache_0": present}
    if variable:
        graph.operators.append(Operator("ASSIGN_VARIABLE", (handle, present), ()))
        outputs = {"written": first}
    if name == "decode":
        masked = op("ADD", [op("BATCH_MATMUL", [x, present], scores, adj_y=True), inputs["mask"]], scores)
        mixed = op("BATCH_MATMUL", [op("SOFTMAX", [masked], scores, beta=1.0), present], rows)
        outputs["logits"] = op("FULLY_CONNECTED", [mixed, weights["head"]], (1, 1, VOCABULARY), keep_num_dims=True)
    graph.inputs, graph.outputs = tuple(inputs.values()), tuple(outputs.values())
    return graph, Signature(name, number, outputs, inputs)


class LitertDecoder:
    """It takes every token through the decode signature."""

    def __init__(self):
        self.interpreter = litert(tflite_decoder())
        self.run = self.interpreter.get_signature_runner("decode")
        self.reset()

    def reset(self):
        self.cache, self.length = np.zeros((1, TFLITE_ROOM, HEAD), np.float32), 0

    def feed(self, ids):
        for token in ids:
            mask = np.where(np.arange(TFLITE_ROOM) <= self.length, 0, -1e30).astype(np.float32)[None, None]
            position = np.int32([self.length])
            outputs = self.run(tokens=np.int32([[token]]), input_pos=position, mask=mask, kv_cache_0=self.cache)
            self.cache, self.length = outputs["kv_cache_0"], self.length + 1
        return outputs["logits"][0, 0]
