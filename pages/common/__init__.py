"""The frame, widgets and linked viewer that the pages share."""
