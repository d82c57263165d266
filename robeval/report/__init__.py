"""Tables, plots, pages and CI files, made from a run folder alone."""
