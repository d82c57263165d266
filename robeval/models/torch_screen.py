"""Lets through only TorchScript whose entries, code and pickles are all of known kinds. A screen, not a sandbox."""

import ast
import io
import pickletools
import re
import zipfile
from collections.abc import Iterator
from functools import cache

import torch

from robeval.spec import limits
from robeval.spec.errors import InputError, some

# torch finds an entry whatever its letter case.
_DATA = re.compile(
    r"(data|constants|traced_inputs|bytecode|\.data)/[^/]+|extra/.*|version|byteorder|.*/", re.IGNORECASE
)
_PICKLE = re.compile(r".*pkl", re.IGNORECASE)
_CODE = re.compile(r"code/.*\.py", re.IGNORECASE)

_GLOBALS = re.compile(
    r"__torch__[\w.]* \w+|collections OrderedDict|torch (\w+Storage|device|Size|per_\w+|q\w*int\d+\w*)"
    r"|torch\._utils _rebuild_(tensor_v[23]|tensor|qtensor|parameter|sparse_tensor)"
    r"|torch\.jit\._pickle (build_\w+|restore_type_tag)|builtins complex"
)
# Those that torch's own pickler writes, beside GLOBAL.
_OPCODES = re.compile(
    r"PROTO|STOP|MARK|NONE|NEW(TRUE|FALSE|OBJ)|BIN(INT[12]?|FLOAT|UNICODE|STRING|PERSID)|SHORT_BINSTRING|LONG1"
    r"|(LONG_)?BIN(PUT|GET)|EMPTY_(LIST|DICT|TUPLE)|TUPLE[123]?|APPENDS?|SETITEMS?|LIST|DICT|REDUCE|BUILD"
)

_NAMESPACES = {"aten", "quantized", "torchvision", "mkldnn", "mkldnn_prepacked", "prepacked", "profiler"}
_PRIMITIVES = re.compile(
    r"RaiseException|NumToTensor|Enum(Name|Value)|ModuleContainerIndex|TupleIndex|unchecked_\w+|is_\w+|mkldnn_convolution"
    r"|(Constant|Broadcast)MKLDNNTensors?|MKLDNN\w+|abs|data|device|dtype|grad|layout|max|min|requires_grad|tolist|type"
)
_CLASSES = {"quantized", "xnnpack", "mkldnn", "profiler", "rnn", "sparse"}  # of torch's own, which hold packed weights
_BUILT_INS = {
    "CONSTANTS", "__torch__", "abs", "annotate", "bool", "complex", "enumerate", "float", "fork", "getattr", "hasattr",
    "inf", "int", "isinstance", "len", "list", "max", "min", "nan", "print", "range", "str", "tuple",
    "unchecked_cast", "uninitialized", "zip",
}  # fmt: skip
# An operator can reach outside the process only through a text. These are options, or text that it works on.
_HARMLESS_TEXTS = {
    "UPLO", "a", "algorithm", "approximate", "args", "assert_msg", "attr", "b", "chars", "device_type", "dict",
    "driver", "el", "equation", "idx", "indexing", "input", "inputs", "interpolation", "item", "key", "l", "message",
    "mode", "name", "new", "norm", "old", "ord", "p", "pad_mode", "padding", "reduce", "rounding_mode", "s", "self",
    "separator", "side", "string", "substr", "t", "to_add", "type", "values",
}  # fmt: skip


def screen(content: bytes, path: str) -> None:
    with zipfile.ZipFile(io.BytesIO(content)) as archive:
        entries = [(entry.filename.partition("/")[2], entry) for entry in archive.infolist()]
        scripts = [
            (name, entry) for name, entry in entries if name and (_PICKLE.fullmatch(name) or not _DATA.fullmatch(name))
        ]
        limits.require_within(
            sum(entry.file_size for _, entry in scripts), limits.MODEL_BYTES, f"The code size of {path}"
        )
        found = {unknown for name, entry in scripts for unknown in _unknown_in(name, archive.read(entry))}
    if found:
        raise InputError(
            f"{path} does more than tensor operations ({some(sorted(found))}), so loading it could run any code. "
            "If you trust whoever made it, pass --trust-model."
        )


def _unknown_in(entry: str, content: bytes) -> Iterator[str]:
    try:
        if _PICKLE.fullmatch(entry):
            yield from _unknown_in_pickle(content)
        elif _CODE.fullmatch(entry):
            yield from _unknown_in_code(ast.parse(content.decode()))
        else:
            yield f"an entry named {entry}"
    except (ValueError, SyntaxError, RecursionError, MemoryError):
        yield f"unreadable {entry}"


def _unknown_in_pickle(content: bytes) -> Iterator[str]:
    for opcode, argument, _ in pickletools.genops(content):
        if opcode.name == "GLOBAL" and not _GLOBALS.fullmatch(str(argument)):
            yield str(argument).replace(" ", ".")
        elif opcode.name != "GLOBAL" and not _OPCODES.fullmatch(opcode.name):
            yield f"pickle opcode {opcode.name}"


def _unknown_in_code(tree: ast.AST) -> Iterator[str]:
    nodes = list(ast.walk(tree))
    variables = {id(name) for node in nodes if isinstance(node, ast.FunctionDef) for name in _variables(node)}
    inner = {id(node.value) for node in nodes if isinstance(node, ast.Attribute)}
    for node in nodes:
        if isinstance(node, ast.Name | ast.Attribute) and id(node) not in inner:
            is_variable = isinstance(node, ast.Name) and (id(node) in variables or isinstance(node.ctx, ast.Store))
            if not is_variable and not _is_known(parts := _dotted(node)):
                yield ".".join(parts).strip(".")
        elif isinstance(node, ast.Call):
            if isinstance(node.func, ast.Name) and node.func.id not in _BUILT_INS and id(node.func) not in variables:
                yield node.func.id
            # A method of a tensor or of a text is the operator of that name.
            texts = [part.value for part in node.args[1:] if isinstance(part, ast.Constant)]
            if _dotted(node.func) == ["getattr"] and not (texts and _is_known(["", str(texts[0])])):
                yield ast.unparse(node)[:40]


def _variables(function: ast.FunctionDef) -> list[ast.Name]:
    """Each use of a name that the function sets. It may be `ops`, where a model has layers of that name."""
    names = [node for node in ast.walk(function) if isinstance(node, ast.Name)]
    own = {name.id for name in names if isinstance(name.ctx, ast.Store)} | {part.arg for part in function.args.args}
    return [name for name in names if name.id in own]


def _dotted(node: ast.AST) -> list[str]:
    """The first part is empty where the attributes are those of an expression."""
    if isinstance(node, ast.Attribute):
        return [*_dotted(node.value), node.attr]
    return [node.id if isinstance(node, ast.Name) else ""]


def _is_known(parts: list[str]) -> bool:
    match parts:
        case ["torch", name]:
            return _operators().get(f"aten::{name}", False)
        case ["ops", "prim", name]:
            return bool(_PRIMITIVES.fullmatch(name))
        case ["ops", namespace, name]:
            # One that is not registered, as torchvision's may not be, fails to load with a message that names it.
            return namespace in _NAMESPACES and _operators().get(f"{namespace}::{name}", True)
        case ["torch" | "ops", *_] | ["__torch__"] | ["__torch__", "torch"]:
            return False
        case ["__torch__", "torch", "classes", *rest]:
            return len(rest) >= 2 and rest[0] in _CLASSES
        case ["__torch__", *_]:  # the file's own types and functions
            return True
    return all(_operators().get(f"aten::{name}", True) for name in parts[1:])


@cache
def _operators() -> dict[str, bool]:
    """Every operator of this torch, and whether all the texts that it takes are harmless."""
    harmless: dict[str, bool] = {}
    for schema in torch._C._jit_get_all_schemas():
        texts = {argument.name for argument in schema.arguments if "str" in str(argument.type)}
        harmless[schema.name] = harmless.get(schema.name, True) and texts <= _HARMLESS_TEXTS
    return harmless
