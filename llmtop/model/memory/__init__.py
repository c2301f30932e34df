"""The sizes of a model's weights and caches."""
