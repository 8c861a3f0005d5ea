"""The models that the benchmarks run, and their inputs."""

from dataclasses import dataclass
from enum import StrEnum
from pathlib import Path

import numpy as np
import onnx

import engine
from engine.examples import architecture_model
from engine.inputs import random_inputs
from engine.ir import Array, Graph

DATA = Path(__file__).resolve().parents[2] / "shared" / "data"
TOKENS = 64


class ModelGroup(StrEnum):
    FLOAT = "Float models"
    DEPLOYED = "Files as they are deployed"
    TFLITE = "TFLite models"
    OTHER = "Other models"


@dataclass(frozen=True)
class SuiteModel:
    group: ModelGroup
    file: str = ""  # in the folder of third-party models or in `repository`; none for one of onnx's architectures
    repository: str = ""  # on huggingface.co
    # The difference allowed from the reference, as a fraction of the largest output. A quantised model needs more,
    # since a sum that is rounded to the other step changes all that follows.
    tolerance: float = 1e-4


MINILM = "Xenova/all-MiniLM-L6-v2"
VOICE = "en/en_US/ljspeech/medium/en_US-ljspeech-medium.onnx"
MODELS = {
    "resnet50": SuiteModel(ModelGroup.FLOAT),
    "squeezenet": SuiteModel(ModelGroup.FLOAT),
    "yunet": SuiteModel(ModelGroup.FLOAT, "onnx/yunet_n_320.onnx"),
    "ultraface": SuiteModel(ModelGroup.FLOAT, "onnx/ultraface_rfb_320.onnx"),
    "minilm": SuiteModel(ModelGroup.FLOAT, "onnx/model.onnx", MINILM),
    "dinov2": SuiteModel(ModelGroup.FLOAT, "dinov2_small.onnx"),
    "whisper": SuiteModel(ModelGroup.FLOAT, "whisper_tiny_encoder.onnx", tolerance=1e-3),
    "yunet_qdq": SuiteModel(ModelGroup.DEPLOYED, "onnx/derived/yunet_n_320_qdq_int8.onnx", tolerance=0.1),
    "yunet_qoperator": SuiteModel(ModelGroup.DEPLOYED, "onnx/derived/yunet_n_320_qoperator_uint8.onnx", tolerance=0.1),
    "minilm_int8": SuiteModel(ModelGroup.DEPLOYED, "onnx/model_quantized.onnx", MINILM, tolerance=0.1),
    "squeezenet_float16": SuiteModel(ModelGroup.DEPLOYED, tolerance=1e-2),
    "piper": SuiteModel(ModelGroup.DEPLOYED, VOICE, "rhasspy/piper-voices", tolerance=1e-2),
    "silero": SuiteModel(ModelGroup.DEPLOYED, "onnx/silero_vad.onnx"),
    "hand_landmark": SuiteModel(ModelGroup.TFLITE, "tflite/mediapipe_hand_landmark_lite.tflite"),
    "mobilenet_v2_int8": SuiteModel(ModelGroup.TFLITE, "tflite/coral_tf2_mobilenet_v2_1.0_224_ptq.tflite"),
    "super_resolution": SuiteModel(ModelGroup.OTHER, "onnx/derived/super_resolution_core.onnx"),
}
SUITE = tuple(name for name, model in MODELS.items() if model.group is not ModelGroup.OTHER)


def model_of(name: str) -> SuiteModel:
    """Any other name is a file, or an architecture of the `onnx` package."""
    return MODELS.get(name, SuiteModel(ModelGroup.OTHER, str(Path(name).resolve()) if Path(name).suffix else ""))


def model_bytes(name: str, *folders: Path) -> bytes:
    model = model_of(name)
    if model.repository:
        from huggingface_hub import hf_hub_download

        return Path(hf_hub_download(model.repository, model.file)).read_bytes()
    if model.file:
        path = next((folder / model.file for folder in folders if (folder / model.file).exists()), None)
        if path is None:
            raise FileNotFoundError(f"{model.file} is not in {' or '.join(map(str, folders))}")
        return path.read_bytes() if path.suffix != ".onnx" else _with_constant_weights(onnx.load(path))
    architecture = architecture_model(name.removesuffix("_float16"), logits=True)
    if name.endswith("_float16"):
        from onnxruntime.transformers.float16 import convert_float_to_float16

        architecture = convert_float_to_float16(architecture, keep_io_types=True)
    return _with_constant_weights(architecture)


def _with_constant_weights(model: onnx.ModelProto) -> bytes:
    """Old exporters list the weights as inputs too. onnxruntime then folds and fuses nothing."""
    weights = {tensor.name for tensor in model.graph.initializer}
    inputs = [value for value in model.graph.input if value.name not in weights]
    del model.graph.input[:]
    model.graph.input.extend(inputs)
    model.ir_version = max(model.ir_version, 4)
    return bytes(model.SerializeToString())


def graph_and_inputs(name: str, model: bytes) -> tuple[Graph, dict[str, Array]]:
    if inputs := _real_inputs(name):
        return engine.load(model, {key: value.shape for key, value in inputs.items()}), inputs
    graph = engine.load(model)
    return graph, dict(random_inputs(graph))


def _real_inputs(name: str) -> dict[str, Array]:
    """For the models whose inputs cannot be just any numbers."""
    random = np.random.default_rng(0)
    if name.startswith("minilm") and name in MODELS:
        tokens = random.integers(1000, 30000, (1, TOKENS))
        return {"input_ids": tokens, "attention_mask": np.ones_like(tokens), "token_type_ids": np.zeros_like(tokens)}
    if name == "piper":
        without_noise = np.array([0, 1, 0], np.float32)
        phonemes = random.integers(3, 60, (1, TOKENS))
        return {"input": phonemes, "input_lengths": np.array([TOKENS]), "scales": without_noise}
    if name == "silero":
        sound = random.uniform(-0.5, 0.5, (1, 576)).astype(np.float32)
        return {"input": sound, "state": np.zeros((2, 1, 128), np.float32), "sr": np.array(16000)}
    return {}
