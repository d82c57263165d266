"""Cuts a run into blocks and jobs, has them worked out here or on Ray, and checks the result."""
