"""Questions about a model that need more planning: trade-offs and training memory."""
