"""The twin: a fast, differentiable torch copy of the model, which attacks search on and nothing is judged by."""
