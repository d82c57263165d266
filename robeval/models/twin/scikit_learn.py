"""The linear operators of `ai.onnx.ml`, in which scikit-learn's models are written."""

import math

import torch
import torch.nn.functional as F
from torch import Tensor

from robeval.models.twin.registry import OPERATORS, operator, require

OPERATORS.update(
    ArrayFeatureExtractor=lambda x, indices: torch.atleast_2d(x[..., indices.flatten()]),
    Binarizer=lambda x, threshold=0.0: (x > threshold).to(x.dtype),
    FeatureVectorizer=lambda *xs, inputdimensions: torch.cat([x.flatten(1).float() for x in xs], 1),
    Scaler=lambda x, offset=(0.0,), scale=(1.0,): (x - x.new_tensor(offset)) * x.new_tensor(scale),
)


@operator("LinearRegressor")
def linear_regressor(
    x: Tensor, coefficients: Tensor, intercepts: Tensor | None = None, targets: int = 1, post_transform: str = "NONE"
) -> Tensor:
    require(post_transform == "NONE", post_transform)
    rows = torch.atleast_2d(x).float()
    bias = None if intercepts is None else intercepts.to(rows.device)
    return F.linear(rows, coefficients.to(rows.device).reshape(-1, rows.shape[1]), bias)


@operator("LinearClassifier")
def linear_classifier(
    x: Tensor,
    coefficients: Tensor,
    intercepts: Tensor,
    classlabels_ints: list[int] | None = None,
    classlabels_strings: list[bytes] | None = None,
    multi_class: int = 0,
    post_transform: str = "NONE",
) -> tuple[Tensor, Tensor]:
    """The label is given as its place among the classes."""
    scores = linear_regressor(x, coefficients, intercepts, post_transform=post_transform)
    if scores.shape[1] == 1 and len(classlabels_ints or classlabels_strings or ()) == 2:
        scores = torch.cat([-scores, scores], 1)
    return scores.argmax(1), scores


@operator("Normalizer")
def normalizer(x: Tensor, norm: str = "MAX") -> Tensor:
    size = x.amax(-1, keepdim=True) if norm == "MAX" else torch.linalg.vector_norm(x, int(norm[1]), -1, keepdim=True)
    return x / torch.where(size == 0, 1, size)


@operator("Imputer")
def imputer(x: Tensor, imputed_value_floats: list[float], replaced_value_float: float = 0.0) -> Tensor:
    is_missing = x.isnan() if math.isnan(replaced_value_float) else x == replaced_value_float
    return torch.where(is_missing, x.new_tensor(imputed_value_floats), x)
