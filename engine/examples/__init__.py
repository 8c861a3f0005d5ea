"""Models that need no file: teaching graphs, two int8 TFLite models, and full-size architectures."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from importlib import import_module

from engine.errors import OptionError
from engine.examples import teaching
from engine.examples.architectures import architecture, architecture_model
from engine.examples.decoder import decoder
from engine.examples.teaching import transformer
from engine.frontend.loading import load
from engine.ir import Graph

__all__ = ["DEFAULT", "EXAMPLES", "Example", "architecture", "architecture_model", "example", "transformer"]

DEFAULT = "keyword_spotter"


@dataclass(frozen=True)
class Example:
    title: str
    description: str
    build: Callable[[], Graph]
    # The model as a file, for the exports that write a copy of one.
    file: Callable[[], bytes] | None = None


def _tflite(name: str, module: str, title: str, description: str) -> Example:
    def file() -> bytes:
        return import_module(f"engine.examples.{module}").model_bytes()

    def build() -> Graph:
        graph = load(file())
        return graph.replace(name=name, notes=(*teaching.NOTES, *graph.notes))

    return Example(title, description, build, file)


def _full_size(name: str, title: str, description: str) -> Example:
    return Example(f"{title} (random weights)", description, partial(architecture, name))


EXAMPLES = {
    "keyword_spotter": Example(
        "Keyword spotter",
        "An accelerator that takes all it can spends most of the time on copies, and a better scheduler avoids them.",
        teaching.keyword_spotter,
    ),
    "branching_cnn": Example(
        "Branching CNN",
        "Two branches of convolutions and a light ending: work for two backends, with Permutes between them.",
        teaching.branching_cnn,
    ),
    "diamond": Example("Diamond", "Four operations, and one operand with two uses.", teaching.diamond),
    "residual_block": Example(
        "Residual block",
        "Batch-norm folds into the convolutions, and the skip keeps the input alive throughout.",
        teaching.residual_block,
    ),
    "reflect_padding": Example(
        "Reflect padding",
        "One attribute that an accelerator lacks cuts a chain of convolutions into pieces.",
        teaching.reflect_padding,
    ),
    "small_unet": Example("Small U-Net", "Long skips, whose lifespans decide the arena.", teaching.small_unet),
    "transformer": Example(
        "Small transformer",
        "Two alike layers, each with an attention and an MLP module, that share one mask.",
        transformer,
    ),
    "decoder": Example(
        "Tiny language model",
        "Two Llama layers over single letters. Each run extends a cache of keys and values by the new tokens.",
        decoder,
    ),
    "mobilenet_int8": _tflite(
        "mobilenet_int8",
        "tflite_mobilenet",
        "int8 MobileNet (TFLite)",
        "A quantised model with an operation that a small NPU refuses, and a greedy arena that is not the smallest.",
    ),
    "keypoints_int8": _tflite(
        "keypoints_int8",
        "tflite_keypoints",
        "int8 keypoints (TFLite)",
        "Arm's Ethos-U55 leaves its input cast, a large resize and its decoding on the CPU, until it is rewritten.",
    ),
    "squeezenet": _full_size("squeezenet", "SqueezeNet", "Fire modules: a squeeze, two expansions and a Concat."),
    "shufflenet": _full_size("shufflenet", "ShuffleNet", "Grouped and depthwise convolutions with channel shuffles."),
    "resnet50": _full_size("resnet50", "ResNet-50", "53 convolutions in bottleneck blocks with residual sums."),
    "inception_v1": _full_size("inception_v1", "Inception v1", "Nine modules of four parallel branches."),
    "inception_v2": _full_size("inception_v2", "Inception v2", "Parallel branches with batch normalisation."),
    "densenet121": _full_size("densenet121", "DenseNet-121", "Each layer reads all those before it in its block."),
    "alexnet": _full_size("alexnet", "AlexNet", "Five convolutions and three large dense layers; 244 MB."),
    "zfnet512": _full_size("zfnet512", "ZFNet-512", "AlexNet's successor, with wider convolutions; 349 MB."),
    "vgg19": _full_size("vgg19", "VGG-19", "One chain of 3×3 convolutions and dense layers; 575 MB."),
}


def example(name: str) -> Graph:
    if name not in EXAMPLES:
        raise OptionError(f"There is no example called {name!r}. Choose from {', '.join(EXAMPLES)}.")
    return EXAMPLES[name].build()
