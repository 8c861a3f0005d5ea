"""A picture as a model's input."""

import io
import warnings
from dataclasses import dataclass
from typing import TYPE_CHECKING

import numpy as np

from engine.errors import InputError, OptionError
from engine.inputs.checking import is_floating
from engine.ir import Array, Layout, Operand

if TYPE_CHECKING:
    from PIL.Image import Image as Picture

FORMATS = ("BMP", "GIF", "JPEG", "PNG", "PPM", "TIFF", "WEBP")
MODES = {1: "L", 3: "RGB", 4: "RGBA"}  # by number of channels
GUESS = "a guess, as the model does not say"
LIGHT = 200  # of 255: a drawing that is lighter would hardly show on white


@dataclass(frozen=True)
class Scaling:
    """(pixel - mean) / deviation, for pixels from 0 to 255."""

    mean: tuple[float, ...]
    deviation: tuple[float, ...]
    description: str


SCALINGS = {
    "unit": Scaling((0,), (255,), "scaled to 0..1"),
    "signed": Scaling((127.5,), (127.5,), "scaled to -1..1"),
    "imagenet": Scaling(
        (123.675, 116.28, 103.53), (58.395, 57.12, 57.375), "normalised by ImageNet's mean and deviation"
    ),
    "raw": Scaling((0,), (1,), "kept at 0..255"),
}


def image_layout(operand: Operand) -> Layout | None:
    """Where the operand has its channels, if it could be a picture or a batch of them."""
    if len(operand.shape) not in (3, 4) or operand.dtype.hasobject or min(operand.shape) < 1:
        return None
    extents = {Layout.NCHW: operand.shape[-3], Layout.NHWC: operand.shape[-1]}
    possible = [layout for layout, channels in extents.items() if channels in MODES]
    return operand.layout if operand.layout in possible else next(iter(possible), None)


def read_image(data: bytes, name: str, operand: Operand, scaling: str | None) -> tuple[Array, str]:
    """The tensor, and what was done to make it."""
    if scaling is not None and scaling not in SCALINGS:
        raise OptionError(f"There is no scaling called {scaling!r}. Choose from {', '.join(SCALINGS)}.")
    layout = image_layout(operand)
    if layout is None:
        raise InputError(f"{name} is a picture, but {operand.name!r} is {operand.type_text}. Give a .npy file for it.")
    if layout is Layout.NCHW:
        channels, height, width = operand.shape[-3:]
    else:
        height, width, channels = operand.shape[-3:]
    pixels, original, colours = _pixels(data, name, MODES[channels], (width, height))
    values, scaled = _scaled(pixels.reshape(height, width, channels), operand, scaling)
    values = values.transpose(2, 0, 1) if layout is Layout.NCHW else values
    resized = " resized to ".join(f"{w}×{h}" for w, h in dict.fromkeys([original, (width, height)]))
    return np.broadcast_to(values, operand.shape).copy(), f"{resized}, {colours}, {scaled}, {layout}"


def is_image(data: bytes) -> bool:
    from PIL import Image

    try:
        with warnings.catch_warnings(action="ignore"):
            Image.open(io.BytesIO(data), formats=FORMATS)
    except Image.DecompressionBombError:
        return True
    except (OSError, ValueError):
        return False
    return True


def _pixels(data: bytes, name: str, mode: str, size: tuple[int, int]) -> tuple[Array, tuple[int, int], str]:
    """The pixels, the picture's own size, and its colours in words."""
    from PIL import Image, ImageOps

    try:
        image = ImageOps.exif_transpose(Image.open(io.BytesIO(data), formats=FORMATS))
        if image.mode.startswith("I;16"):  # converting would clip at 255
            image = Image.fromarray((np.asarray(image) >> 8).astype(np.uint8))
        colours = mode
        if mode != "RGBA" and image.has_transparency_data:
            image, background = _on_a_background(image.convert("RGBA"))
            colours = f"{mode} on {background}" if background else mode
        return np.asarray(image.convert(mode).resize(size, Image.Resampling.BILINEAR)), image.size, colours
    except (OSError, ValueError, SyntaxError, Image.DecompressionBombError) as error:
        raise InputError(f"The picture {name} cannot be read: {error}. Save it again as PNG or JPEG.") from error


def _on_a_background(image: "Picture") -> tuple["Picture", str | None]:
    """Transparent pixels hold any colour, often the drawing's own. The background is one that the drawing shows on."""
    from PIL import Image, ImageStat

    alpha = image.getchannel("A")
    if alpha.getextrema()[0] == 255:
        return image, None
    is_light = alpha.getbbox() and ImageStat.Stat(image.convert("L"), alpha).mean[0] > LIGHT
    background = "black" if is_light else "white"
    return Image.alpha_composite(Image.new("RGBA", image.size, background), image), background


def _scaled(pixels: Array, operand: Operand, scaling: str | None) -> tuple[Array, str]:
    dtype, quantization = operand.dtype, operand.quantization
    if not is_floating(dtype) and (scaling is None or quantization is None):
        # An 8-bit input is calibrated so that its range is the pixels' range.
        if dtype == np.int8:
            return (pixels.astype(np.int16) - 128).astype(dtype), "shifted to -128..127"
        if quantization is None or dtype == np.uint8:
            return pixels.astype(dtype), SCALINGS["raw"].description
    chosen = SCALINGS[scaling or "unit"]
    if len(chosen.mean) not in (1, pixels.shape[-1]):
        raise OptionError(f"The scaling {scaling!r} is for RGB, but {operand.name!r} is {operand.type_text}.")
    real = (pixels - np.array(chosen.mean)) / np.array(chosen.deviation)
    guess = "" if scaling else f" ({GUESS})"
    if quantization is None or is_floating(dtype):
        return real.astype(dtype), chosen.description + guess
    steps = np.rint(real / quantization.scale[0]) + quantization.zero_point[0]
    stored = steps.clip(np.iinfo(dtype).min, np.iinfo(dtype).max).astype(dtype)
    return stored, f"{chosen.description}{guess} and quantised"
