"""The fitted model that a plot is of, which may be a step of a pipeline."""

from collections.abc import Sequence
from numbers import Integral
from typing import Any, NamedTuple

import numpy as np
from sklearn.pipeline import Pipeline
from sklearn.utils.validation import check_is_fitted

from gpupca.plot.common import literal


class Subject(NamedTuple):
    model: Any
    before: list[Any]  # the pipeline's earlier steps

    @staticmethod
    def of(given: Any, attribute: str, lack: str) -> "Subject":
        """The last step that has `attribute`. `lack` ends the sentence that says that none has."""
        steps = _steps(given)
        for place, step in reversed(list(enumerate(steps))):
            if hasattr(step, attribute):
                return Subject(step, steps[:place])
        check_is_fitted(given)
        raise TypeError(f"{type(given).__name__} {lack}")

    def rows(self, X: Any) -> Any:
        """X as the model sees it."""
        for step in self.before:
            X = step.transform(X)
        return X

    def chosen(self, components: Sequence[int], counts: Sequence[int] = ()) -> list[int]:
        chosen, available = list(components), self.n_components
        if counts and len(chosen) not in counts:
            wanted = " or ".join(map(str, counts))
            raise ValueError(f"components must list {wanted} components, not {len(chosen)}.")
        if not chosen or not all(isinstance(i, Integral) and 0 <= i < available for i in chosen):
            raise ValueError(
                f"components={tuple(chosen)} must be indices from 0 to {available - 1}. "
                "To see more, fit with a larger n_components."
            )
        return chosen

    @property
    def n_components(self) -> int:
        model = self.model
        return len(model.components_) if hasattr(model, "components_") else model.n_components_

    def component_name(self, index: int) -> str:
        return f"{getattr(self.model, '_prefix', 'PC')}{index + 1}"

    def component_label(self, index: int) -> str:
        ratios, name = getattr(self.model, "explained_variance_ratio_", None), self.component_name
        return name(index) if ratios is None else f"{name(index)} ({ratios[index]:.1%})"

    def feature_labels(self, indices: np.ndarray) -> list[str]:
        model = self.model
        names = getattr(model, "feature_names_in_", getattr(model, "_labels", None))
        if names is None and all(hasattr(step, "get_feature_names_out") for step in self.before):
            for step in self.before:
                names = step.get_feature_names_out(names)
        return [f"x{index}" if names is None else literal(names[index]) for index in indices]


def _steps(given: Any) -> list[Any]:
    if isinstance(given, Pipeline):
        return [step for _, part in given.steps for step in _steps(part)]
    return [] if given is None or isinstance(given, str) else [given]
