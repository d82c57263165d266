"""The run folder, and everything that is derived from it without the model, the data or torch."""
