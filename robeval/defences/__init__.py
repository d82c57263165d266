"""Ways to harden a model file, and the layer and loss behind them for users' own training code."""
