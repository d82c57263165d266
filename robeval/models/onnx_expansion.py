"""The same ONNX model in smaller steps."""

from collections.abc import Collection
from contextlib import suppress

import onnx
import onnx.inliner
import onnx.version_converter
from onnx import helper

from robeval.models.onnx_graph import opset_of

_POST_TRANSFORMS = {b"SOFTMAX": "Softmax", b"LOGISTIC": "Sigmoid"}
_DEEPEST_FUNCTION = 4
_FIRST_WITH_DEFINITIONS = 18  # the opset in which older operators, such as Shrink, got theirs


def with_steps_exposed(model: onnx.ModelProto) -> onnx.ModelProto:
    """So that its logits have a name: the file's own functions inlined, and linear classifiers' softmaxes split off."""
    if model.functions:
        model = onnx.inliner.inline_local_functions(model)
    if not any(map(_post_transform, model.graph.node)):
        return model
    exposed = onnx.ModelProto()
    exposed.CopyFrom(model)
    if not any(entry.domain in ("", "ai.onnx") for entry in model.opset_import):
        exposed.opset_import.append(helper.make_opsetid("", 13))
    for place, node in reversed(list(enumerate(exposed.graph.node))):
        if attribute := _post_transform(node):
            scores, logits = node.output[1], f"{node.output[1]}/logits"
            exposed.graph.node.insert(place + 1, helper.make_node(_POST_TRANSFORMS[attribute.s], [logits], [scores]))
            node.output[1], attribute.s = logits, b"NONE"
    return exposed


def _post_transform(node: onnx.NodeProto) -> onnx.AttributeProto | None:
    if node.op_type != "LinearClassifier":
        return None
    attributes = {attribute.name: attribute for attribute in node.attribute}
    transform = attributes.get("post_transform")
    # With one row of weights, the transform also makes up the second class.
    has_every_class = "intercepts" in attributes and len(attributes["intercepts"].floats) > 1
    return transform if transform and transform.s in _POST_TRANSFORMS and has_every_class else None


def with_functions_expanded(model: onnx.ModelProto, known: Collection[str]) -> onnx.ModelProto:
    """Operators that are not `known` give way to their definitions, where ONNX defines them through others."""
    for attempt in range(_DEEPEST_FUNCTION):
        functions = {(node.domain, node.op_type) for node in model.graph.node if node.op_type not in known}
        if not (functions := {function for function in functions if _is_function(*function)}):
            break
        # Where this fails, the operator stays unknown.
        with suppress(
            RuntimeError, ValueError, onnx.shape_inference.InferenceError, onnx.version_converter.ConvertError
        ):
            if attempt and opset_of(model) < _FIRST_WITH_DEFINITIONS:
                model = onnx.version_converter.convert_version(model, _FIRST_WITH_DEFINITIONS)
            typed = onnx.shape_inference.infer_shapes(model)  # some definitions depend on their inputs' types
            model = onnx.inliner.inline_selected_functions(typed, sorted(functions), inline_schema_functions=True)
    return model


def _is_function(domain: str, name: str) -> bool:
    if not onnx.defs.has(name, domain):
        return False
    schema = onnx.defs.get_schema(name, domain)
    return schema.has_function or schema.has_context_dependent_function  # type: ignore[attr-defined]
