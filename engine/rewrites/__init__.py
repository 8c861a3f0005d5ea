"""Rewrites of a TFLite model. Each is a function from an `EditableModel` to a new one that lists the `Change`.

A rewrite that finds nothing to do returns the model that it was given. `engine.formats.tflite.editing` has the API.
"""
