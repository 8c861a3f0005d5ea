"""Language models: a decoder's two plans, the cache that they share, and text in and out."""
