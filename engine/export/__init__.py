"""Files for other tools: TFLite Micro models and Chrome traces."""
