"""Says why a run is slow: rules over the model, and the life of what they find."""
