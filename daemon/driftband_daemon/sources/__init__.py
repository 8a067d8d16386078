"""SQL sources: the worker pulls a stream's predictions and outcomes from the user's own tables."""
