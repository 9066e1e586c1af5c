"""Annotations that declare when a change to a learner's setting can take effect.

`steps: PerTask[Count] = 300` declares the scope, and has the value validated against `Count`.
A setting without one of these annotations is not validated, and may change at any time.
"""

type Fixed[T] = T
"""The first task fixes the value. Only `fit` can apply another one."""

type PerTask[T] = T
"""Used to train on each task. A new value applies from the next `partial_fit` or `fit`."""

type AtScoring[T] = T
"""Not part of the learned state. A new value applies to the next prediction."""
