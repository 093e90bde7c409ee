"""Joining a result to the autograd graph of the tensor that it was computed from."""

from collections.abc import Callable
from functools import cache
from typing import Any

import numpy as np


def attach(X: Any, result: Any, slope: np.ndarray | None, action: str, has_gaps: bool) -> Any:
    """`result` is X @ slope plus a constant. With no slope, a backward pass raises an error."""
    if not result.is_floating_point():
        return result
    return _function().apply(X, lambda: result, slope, action, has_gaps)


@cache
def _function() -> Any:
    import torch

    class Affine(torch.autograd.Function):
        @staticmethod
        def forward(
            context: Any, X: Any, result: Callable[[], Any], slope: Any, action: str, has_gaps: bool
        ) -> Any:
            # A copy, since the user may edit the model before the backward pass.
            context.slope, context.action = None if slope is None else torch.tensor(slope), action
            context.gaps = X.isnan().to_dense() if has_gaps else None
            return result()

        @staticmethod
        def backward(context: Any, gradient: Any) -> tuple[Any, ...]:
            if context.slope is None:
                raise RuntimeError(
                    f"This model's {context.action} is not linear, and passes no gradient. Call it "
                    "on X.detach(), or build the loss from a linear model's transform."
                )
            back = gradient @ context.slope.to(gradient).mT
            return back if context.gaps is None else back * ~context.gaps, None, None, None, None

    return Affine
