"""The outer loops. Each takes an `Objective` and a `Monitor`, and returns an `Outcome`."""
