"""Graphs and plans as pictures and tables. Nothing here imports Streamlit.

`graph` lays out diagrams, `panels` and `inspector` build tables and charts from `parts`, and `viewer` shows them.
"""
