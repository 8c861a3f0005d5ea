"""Graphs and plans as pictures and tables. Nothing here imports Streamlit.

`dot` gives DOT and SVG, `figures` Plotly figures, `frames` DataFrames, and `scene` what the linked viewer draws.
"""
