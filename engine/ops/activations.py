"""The activation functions that an operation can name in an attribute, and then applies itself."""

from typing import NamedTuple


class Activation(NamedTuple):
    parameters: tuple[str, ...] = ()  # in the order in which a model lists their values
    bounds: tuple[int, int | None] | None = None  # if it only clamps: the least value, and the greatest if any
    tflite_code: int | None = None  # its number in TFLite's ActivationFunctionType


ACTIVATIONS = {
    "Relu": Activation(bounds=(0, None), tflite_code=1),
    "ReluN1To1": Activation(bounds=(-1, 1), tflite_code=2),
    "Relu6": Activation(bounds=(0, 6), tflite_code=3),
    "Tanh": Activation(tflite_code=4),
    # Only ONNX's recurrent layers and ONNX Runtime's FusedConv and FusedGemm name the rest.
    "Affine": Activation(("alpha", "beta")),
    "Clip": Activation(("min", "max")),
    "Elu": Activation(("alpha",)),
    "HardSigmoid": Activation(("alpha", "beta")),
    "LeakyRelu": Activation(("alpha",)),
    "ScaledTanh": Activation(("alpha", "beta")),
    "Sigmoid": Activation(),
    "Softplus": Activation(),
    "Softsign": Activation(),
    "ThresholdedRelu": Activation(("alpha",)),
}
CLAMPS = {name: activation.bounds for name, activation in ACTIVATIONS.items() if activation.bounds}
# Those that any operation may have as its `activation` attribute, by their TFLite code.
FUSED_ACTIVATIONS = {activation.tflite_code: name for name, activation in ACTIVATIONS.items() if activation.tflite_code}
