"""The pieces that all views share: colours, wording, sheets, charts and tables."""
