"""The operators of `ai.onnx.ml` and the text operators, against onnxruntime."""

import numpy as np
import pytest
from onnx import TensorProto, helper, numpy_helper

import engine
from engine.backends.numpy import dispatch, evaluate
from engine.backends.numpy.ml import forest
from engine.backends.numpy.units import BOOKKEEPING_BYTES
from engine.errors import GraphError, RunError
from engine.timing import work
from tests.backends.numpy.oracle import Constant, assert_agrees, normal, peak_bytes, plan_of, single, whole
from tests.onnx_models import oracle

ML = "ai.onnx.ml."
X = normal(40, 5).round(1)  # rounded, so that many features equal a threshold
WITH_GAPS = np.where(normal(40, 5, seed=1) > 1, np.nan, X)
WORDS = np.array([["b", "z"], ["a", ""]], object)
TRANSFORMS = ["NONE", "LOGISTIC", "SOFTMAX", "SOFTMAX_ZERO"]


def numbers(count, seed=0):
    return normal(count, seed=seed).tolist()


def trees(prefix, columns, count=6, depth=3, least=-1.0):
    """Full random trees, whose node ids have gaps. Each leaf has a weight for each of `columns`."""
    random, branches = np.random.default_rng(0), 2**depth - 1
    nodes = [(tree, node) for tree in range(count) for node in range(2 * branches + 1)]
    weights = [(tree, 3 * node, column) for tree, node in nodes if node >= branches for column in columns]
    modes = list(forest.TESTS)[:6]
    return {
        "nodes_treeids": [tree for tree, _ in nodes],
        "nodes_nodeids": [3 * node for _, node in nodes],
        "nodes_modes": [random.choice(modes) if node < branches else "LEAF" for _, node in nodes],
        "nodes_truenodeids": [3 * (2 * node + 1) * (node < branches) for _, node in nodes],
        "nodes_falsenodeids": [3 * (2 * node + 2) * (node < branches) for _, node in nodes],
        "nodes_featureids": random.integers(0, 5, len(nodes)).tolist(),
        "nodes_values": random.normal(size=len(nodes)).round(1).tolist(),
        "nodes_missing_value_tracks_true": random.integers(0, 2, len(nodes)).tolist(),
        **dict(
            zip((f"{prefix}_treeids", f"{prefix}_nodeids", f"{prefix}_ids"), zip(*weights, strict=True), strict=True)
        ),
        f"{prefix}_weights": (random.uniform(least, 1, len(weights)) / count).tolist(),
    }


def stump(weights, columns=(0, 0), leaves=(1, 2), **changes):
    """One branch: the first feature is below 0, or it is not."""
    lists = {
        "nodes_treeids": [0, 0, 0],
        "nodes_nodeids": [0, 1, 2],
        "nodes_modes": ["BRANCH_LT", "LEAF", "LEAF"],
        "nodes_truenodeids": [1, 0, 0],
        "nodes_falsenodeids": [2, 0, 0],
        "nodes_featureids": [0, 0, 0],
        "nodes_values": [0.0] * 3,
        "classlabels_int64s": [4, 9],
    }
    lists |= {"class_treeids": [0] * len(leaves), "class_nodeids": leaves, "class_ids": columns} | changes
    return single(ML + "TreeEnsembleClassifier", [np.float32([[-1], [1]])], 2, class_weights=weights, **lists)


def run(model, feeds):
    return list(plan_of(model).run(feeds).values())


def test_a_binary_forest_with_a_negative_weight_gives_margins():
    labels, scores = run(*stump([-0.25, 0.375]))
    assert (labels.tolist(), scores.tolist()) == ([4, 9], [[0.25, -0.25], [-0.375, 0.375]])


def test_a_binary_forest_with_two_columns_picks_the_higher_score():
    # onnxruntime would give the label 1, which is not even a class, for both rows.
    labels, scores = run(*stump([0.75, 0.25, 0.25, 0.75], [0, 1, 0, 1], [1, 1, 2, 2]))
    assert (labels.tolist(), scores.tolist()) == ([4, 9], [[0.75, 0.25], [0.25, 0.75]])


@pytest.mark.parametrize("transform", TRANSFORMS)
@pytest.mark.parametrize("least", [0, -1])
@pytest.mark.parametrize("base", [None, [0.05]])
def test_binary_forests(transform, least, base):
    options = {"classlabels_strings": ["no", "yes"], "post_transform": transform, "base_values": base}
    assert_agrees(ML + "TreeEnsembleClassifier", WITH_GAPS, outputs=2, **trees("class", [0], least=least), **options)


@pytest.mark.parametrize("transform", TRANSFORMS)
@pytest.mark.parametrize(("columns", "base"), [([0, 1, 2], [0.1, 0.0, -0.1]), ([0, 2], None)])
def test_forests_of_many_classes(transform, columns, base):
    options = {"classlabels_int64s": [5, 6, 7], "post_transform": transform, "base_values": base, "ml_version": 1}
    assert_agrees(ML + "TreeEnsembleClassifier", WITH_GAPS, outputs=2, **trees("class", columns), **options)


@pytest.mark.parametrize("aggregate", ["SUM", "AVERAGE", "MIN", "MAX"])
@pytest.mark.parametrize(("columns", "targets"), [([0], 1), ([0, 0], 1), ([0, 2], 3)])
def test_regression_forests(aggregate, columns, targets, monkeypatch):
    monkeypatch.setattr(forest, "WALKS_AT_ONCE", 100)
    options = {"n_targets": targets, "aggregate_function": aggregate, "base_values": [0.5, 0.0, -1.0][:targets]}
    assert_agrees(ML + "TreeEnsembleRegressor", WITH_GAPS, **trees("target", columns), **options)


def test_a_forest_takes_float64_and_gives_normal_quantiles():
    x = X.astype(np.float64)
    assert_agrees(
        ML + "TreeEnsembleRegressor", x, **trees("target", [0], least=0), n_targets=1, post_transform="PROBIT"
    )


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_the_newest_form_of_forest_tests_membership(dtype):
    def tensor(values, dtype=dtype):
        return numpy_helper.from_array(np.array(values, dtype))

    lists = {
        "tree_roots": [0, 2],
        "nodes_modes": tensor([0, 6, 6], np.uint8),
        "nodes_featureids": [0, 1, 0],
        "nodes_splits": tensor([1, 0, 0]),
        "nodes_truenodeids": [0, 1, 3],
        "nodes_trueleafs": [1, 1, 1],
        "nodes_falsenodeids": [1, 2, 4],
        "nodes_falseleafs": [0, 1, 1],
        "membership_values": tensor([1, 3, np.nan, 2, np.nan]),
        "leaf_targetids": [0, 1, 0, 1, 1],
        "leaf_weights": tensor([1, 10, 100, 1000, 0.5]),
    }
    x = whole(30, 2, low=0, high=5).astype(dtype)
    assert_agrees(ML + "TreeEnsemble", x, ml_version=5, n_targets=2, **lists)


@pytest.mark.parametrize(
    ("change", "error", "cause"),
    [
        ({"nodes_truenodeids": [0, 0, 0]}, RunError, "its trees have a cycle"),
        ({"nodes_truenodeids": [7, 0, 0]}, RunError, "a node that they do not list"),
        ({"class_ids": [0, 5]}, RunError, "do not fit 1 features and 2 scores"),
        ({"nodes_featureids": [3, 0, 0]}, GraphError, "at least 4 features, not 1"),
    ],
)
def test_a_damaged_forest_is_refused(change, error, cause):
    with pytest.raises(error, match=cause):
        run(*stump([1.0, 2.0], **change))


def test_a_larger_forest_is_estimated_to_take_longer_and_its_signature_stays_short():
    def unit(count):
        model, _ = single(ML + "TreeEnsembleRegressor", [X], n_targets=1, **trees("target", [0], count))
        (only,) = plan_of(model).lowered.units.values()
        return only

    assert work(unit(100)).flops == 10 * work(unit(10)).flops
    assert len(unit(100).signature) < 1000


@pytest.mark.parametrize("transform", TRANSFORMS)
@pytest.mark.parametrize("scores", [1, 3])
def test_linear_models(transform, scores):
    options = {"coefficients": numbers(5 * scores), "intercepts": numbers(scores), "post_transform": transform}
    assert_agrees(ML + "LinearRegressor", X, targets=scores, **options)
    assert_agrees(ML + "LinearClassifier", X, outputs=2, classlabels_ints=[4, 9, 2][: max(scores, 2)], **options)


def svm(kernel, vectors):
    return {"kernel_type": kernel, "kernel_params": [0.2, 0.5, 3.0], "support_vectors": numbers(5 * vectors)}


def svm_classifier(kernel, classes, calibrated):
    pairs, counts = classes * (classes - 1) // 2, [3, 1, 4, 2][:classes]
    options = {"prob_a": [-1.5] * pairs, "prob_b": numbers(pairs, 2)} if calibrated else {}
    options |= {"vectors_per_class": counts, "coefficients": numbers(sum(counts) * (classes - 1), 1)}
    return options | svm(kernel, sum(counts)) | {"rho": numbers(pairs), "classlabels_ints": [7, 3, 5, 1][:classes]}


@pytest.mark.parametrize("kernel", ["LINEAR", "POLY", "RBF", "SIGMOID"])
def test_support_vector_machines(kernel):
    for classes, calibrated in [(2, False), (2, True), (4, False), (4, True)]:
        assert_agrees(ML + "SVMClassifier", X, outputs=2, **svm_classifier(kernel, classes, calibrated))
    for one_class in (0, 1):
        options = {"n_supports": 6, "coefficients": numbers(6), "rho": [0.1], "one_class": one_class}
        assert_agrees(ML + "SVMRegressor", X, **svm(kernel, 6), **options)


def test_the_max_normalizer_divides_by_the_greatest_value():
    (y,) = run(*single(ML + "Normalizer", [np.float32([[-3, 1], [2, 4], [0, 0]])], norm="MAX"))
    assert y.tolist() == [[-3, 1], [0.5, 1], [0, 0]]


INTEGERS = whole(4, 3, dtype=np.int64, low=0, high=4)
CATEGORIES = {"cats_strings": ["a", "b"], "cats_int64s": [3, 1]}
TEXTS = np.array(["The cat, the hat", "", "a  b;cd é"], object)
GRAMS = {"min_gram_length": 1, "max_gram_length": 2, "ngram_counts": [0, 2], "ngram_indexes": [3, 1, 0, 2]}
GRAMS |= {"pool_int64s": [1, 2, 1, 2, 0, 0], "weights": [0.5, 2.0, 3.0, 4.0]}
TOKENS = {"mark": 0, "mincharnum": 2, "pad_value": "#"}


@pytest.mark.parametrize(
    ("type", "inputs", "attributes"),
    [
        *[(ML + "Normalizer", [x], {"norm": norm}) for norm in ("MAX", "L1", "L2") for x in (X, X[0], INTEGERS)],
        (ML + "Scaler", [X], {"offset": numbers(5), "scale": numbers(5, 1)}),
        (ML + "Scaler", [INTEGERS], {"offset": [0.5], "scale": [2.5]}),
        (ML + "Binarizer", [X], {"threshold": 0.3}),
        (ML + "Imputer", [WITH_GAPS], {"imputed_value_floats": numbers(5), "replaced_value_float": np.nan}),
        (ML + "Imputer", [INTEGERS], {"imputed_value_int64s": [9], "replaced_value_int64": 2}),
        (ML + "ArrayFeatureExtractor", [X, Constant([[4], [0]])], {}),
        (ML + "ArrayFeatureExtractor", [Constant(["a", "b", "c", "d"], object), INTEGERS], {}),
        (ML + "FeatureVectorizer", [X, X[:, :2]], {"inputdimensions": [4, 3]}),
        (ML + "OneHotEncoder", [WORDS], {"cats_strings": ["a", "b"]}),
        (ML + "OneHotEncoder", [INTEGERS.astype(np.float32)], {"cats_int64s": [3, 0, 1]}),
        (ML + "CategoryMapper", [WORDS], CATEGORIES | {"default_int64": 7}),
        (ML + "CategoryMapper", [INTEGERS], CATEGORIES),
        (ML + "LabelEncoder", [WORDS], {"classes_strings": ["a", "b"], "ml_version": 1}),
        (ML + "LabelEncoder", [INTEGERS], {"classes_strings": ["a", "b"], "ml_version": 1}),
        (ML + "LabelEncoder", [WORDS], {"keys_strings": ["a", "b"], "values_floats": [1.0, 2.0]}),
        (ML + "LabelEncoder", [WITH_GAPS], {"keys_floats": [0.1, np.nan], "values_int64s": [1, 2], "ml_version": 4}),
        (ML + "LabelEncoder", [INTEGERS], {"keys_int64s": range(1, 99), "values_strings": map(str, range(98))}),
        ("com.microsoft.CDist", [X, X[:3] + 1], {"metric": "euclidean"}),
        ("com.microsoft.Tokenizer", [TEXTS], TOKENS | {"tokenexp": r"\w+"}),
        ("com.microsoft.Tokenizer", [TEXTS], TOKENS | {"tokenexp": r"\w\w|\w+"}),
        ("com.microsoft.Tokenizer", [TEXTS], TOKENS | {"separators": [" ", "[,;]"], "mark": 1}),
        ("com.microsoft.Tokenizer", [TEXTS], TOKENS | {"tokenexp": ".", "mincharnum": 1}),
        ("StringNormalizer", [TEXTS[:2]], {"case_change_action": "LOWER", "locale": "C"}),
        ("StringNormalizer", [WORDS[:1]], {"stopwords": ["B", "z"], "locale": "C"}),
        *[
            ("TfIdfVectorizer", [whole(3, 9, dtype=np.int64, high=3, low=0)], GRAMS | {"mode": m, "max_skip_count": n})
            for m, n in [("TF", 0), ("IDF", 1), ("TFIDF", 2)]
        ],
    ],
)
def test_the_steps_around_a_model(type, inputs, attributes):
    assert_agrees(type, *inputs, **attributes)


def test_an_unknown_category_is_an_error_if_the_model_says_so():
    with pytest.raises(RunError, match="'z' is not one of its categories"):
        run(*single(ML + "OneHotEncoder", [WORDS], cats_strings=["a", "b"], zeros=0))


@pytest.mark.parametrize("labels", [{"classlabels_int64s": [5, 1, 2, 3, 4]}, {"classlabels_strings": list("abcde")}])
def test_zip_map_gives_a_dict_for_each_row(labels):
    model, feeds = single(ML + "ZipMap", [X], **labels)
    assert run(model, feeds) == list(oracle(model)(feeds).values())


@pytest.mark.parametrize(
    ("type", "entries", "attributes"),
    [
        ("DictVectorizer", {"c": 1.5, "z": 2.0}, {"string_vocabulary": ["a", "c"]}),
        ("CastMap", {3: 1.5, 1: 2.5}, {}),
        ("CastMap", {3: 1.5, 1: 2.5}, {"cast_to": "TO_INT64", "map_form": "SPARSE", "max_map": 5}),
    ],
)
def test_a_map_as_an_input(type, entries, attributes):
    model, _ = single(ML + type, [X], **attributes)
    keys = TensorProto.STRING if "c" in entries else TensorProto.INT64
    values = helper.make_tensor_type_proto(TensorProto.FLOAT, None)
    model.graph.input[0].type.CopyFrom(helper.make_map_type_proto(keys, values))
    np.testing.assert_array_equal(run(model, {"x0": entries})[0], oracle(model)({"x0": entries})["y0"], strict=True)


@pytest.mark.parametrize(
    ("type", "outputs", "attributes"),
    [
        ("TreeEnsembleClassifier", 2, trees("class", [0, 1, 2]) | {"classlabels_int64s": [0, 1, 2]}),
        ("TreeEnsembleRegressor", 1, trees("target", [0]) | {"n_targets": 1}),
        ("SVMClassifier", 2, svm_classifier("RBF", 4, calibrated=True)),
        ("LabelEncoder", 1, {"keys_floats": [0.1], "values_int64s": [1]}),
        ("Normalizer", 1, {"norm": "L2"}),
    ],
)
def test_the_declared_scratch_is_enough(type, outputs, attributes):
    x = normal(8000, 5)
    (node,) = engine.load(single(ML + type, [x], outputs, **attributes)[0]).nodes()
    assert peak_bytes(lambda: evaluate(node, [x])) <= dispatch.prepare(node).scratch_bytes + BOOKKEEPING_BYTES
