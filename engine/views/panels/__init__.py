"""The panels that the app's pages lay out."""
