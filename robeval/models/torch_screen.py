"""Refuses TorchScript whose code or pickles reach beyond tensor operations. A screen, not a sandbox."""

import io
import pickletools
import re
import zipfile
from collections.abc import Iterator

from robeval.spec import limits
from robeval.spec.errors import InputError, some

_SAFE_GLOBAL = re.compile(
    r"__torch__[\w.]* \w+|collections OrderedDict|torch (\w+Storage|device|Size|per_\w+|q\w*int\d+\w*)"
    r"|torch\._utils _rebuild_(tensor_v[23]|tensor|qtensor|parameter|sparse_tensor)"
    r"|torch\.jit\._pickle (build_\w+|restore_type_tag)|builtins complex"
)
_SAFE_NAMESPACES = {"aten", "prim", "quantized", "torchvision", "mkldnn", "prepacked", "profiler"}
# The Python package that one of the file's own types came from, such as torchvision.ops, is only a name.
_OWN_PACKAGE = re.compile(r"\b__torch__\.(?!torch\b)(?:\w+\.)+")
_NAMESPACE = re.compile(r"\bops\s*\.\s*(\w+)")
_UNSAFE_CODE = re.compile(
    r"\.\s*(save|load|from_file|PythonOp|AddStatValue|rpc_\w+)\b(?=\s*\()|\^\w+\s*\(|\bclasses\s*\.\s*(?!quantized|xnnpack)\w+"
)


def screen(content: bytes, path: str) -> None:
    with zipfile.ZipFile(io.BytesIO(content)) as archive:
        scripts = [entry for entry in archive.infolist() if entry.filename.endswith((".py", "pkl"))]
        limits.require_within(sum(entry.file_size for entry in scripts), limits.MODEL_BYTES, f"The code size of {path}")
        found = {name for entry in scripts for name in _unsafe_names(entry.filename, archive.read(entry))}
    if found:
        raise InputError(
            f"{path} does more than tensor operations ({some(sorted(found))}), so loading it could run any code. "
            "If you trust whoever made it, pass --trust-model."
        )


def _unsafe_names(entry: str, content: bytes) -> Iterator[str]:
    if entry.endswith(".py"):
        code = _OWN_PACKAGE.sub("__torch__.", content.decode(errors="replace"))
        yield from (f"ops.{name}" for name in _NAMESPACE.findall(code) if name not in _SAFE_NAMESPACES)
        yield from (match.group().strip(". ") for match in _UNSAFE_CODE.finditer(code))
        return
    try:
        for opcode, argument, _ in pickletools.genops(content):
            if opcode.name in ("STACK_GLOBAL", "INST", "EXT1", "EXT2", "EXT4"):
                yield f"pickle opcode {opcode.name}"
            elif opcode.name == "GLOBAL" and not _SAFE_GLOBAL.fullmatch(str(argument)):
                yield str(argument).replace(" ", ".")
    except ValueError:
        yield f"unreadable pickle {entry}"
