"""The exact search behind the planners `best` and `optimal`. Start reading at `packing.py`."""
