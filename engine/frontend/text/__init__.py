"""A small graph as text, for people to edit.

    input image: float32[1,3,32,32]
    features = Conv(image, random[8,3,3,3], pads=[1,1,1,1])    # ONNX's operators and attributes
    left, right = Split(features, axis=1, num_outputs=2)
    y = Add(left, right)
    output y

The right-hand sides borrow Python's grammar. They are only parsed, and never run.
"""

from engine.frontend.text.parsing import parse
from engine.frontend.text.printing import to_text
