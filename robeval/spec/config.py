"""`robeval.toml`, and how it combines with flags."""

import tomllib
from contextlib import suppress
from pathlib import Path
from typing import Any

from robeval.spec.errors import InputError
from robeval.spec.settings import SHORT_FORMS, Settings, given

DEFAULT_FILE = Path("robeval.toml")
_NORMALISATION = ("preprocess", "scale", "mean", "std", "bgr")
_OF_THE_MODEL = (*_NORMALISATION, "size", "resize", "resample", "crop_as", "layout", "head", "threshold")
_PATHS = ("model", "data", "labels", "baseline", "junit", "out")
_TABLES = ("min", "max", "max_drop")


def load_settings(config: str | Path | None = None, **flags: Any) -> Settings:
    """Flags override the file, which overrides the defaults."""
    flags = given(flags)
    from_flags = Settings.checked(flags)
    path = Path(config or DEFAULT_FILE)
    if config is None and not path.exists():
        return from_flags
    stored = _read(path)

    # Naming the file with --config is the user's word that it applies to this model too.
    if config is None and _differs(flags.get("model"), stored.get("model")):
        if any(key in stored for key in _OF_THE_MODEL) and not any(key in flags for key in _NORMALISATION):
            raise InputError(
                f"{path} states the preprocessing of {stored['model']}, and this is another model. "
                f"If it takes the same input, add --config {path}; otherwise state its own, such as --preprocess unit."
            )
        stored = _without(stored, _OF_THE_MODEL)
    if _differs(flags.get("data"), stored.get("data")):
        stored = _without(stored, ("labels", "label_column", "split"))
    # A recipe and a set of threats are each one statement, so flags replace them whole.
    for group in (_NORMALISATION, ("threat", *SHORT_FORMS), ("bits", "window")):
        if any(key in flags for key in group):
            stored = _without(stored, group)
    tables = {key: getattr(Settings.checked(stored), key) | getattr(from_flags, key) for key in _TABLES}
    return Settings.checked(stored | flags | tables)


def of_any_model(options: dict[str, Any]) -> Settings:
    """For `images` and `time`, which are needed before the models are known."""
    return load_settings(options.get("config"), images=options.get("images"), time=options.get("time"))


def gate_paths(options: dict[str, Any]) -> dict[str, Path]:
    """`junit` and `out`, as far as they can be told even where other settings are faulty."""
    path, paths = Path(options.get("config") or DEFAULT_FILE), {}
    with suppress(InputError):
        paths = _with_paths(_document(path), path)
    paths |= given(options)
    return {key: Path(paths[key]) for key in ("junit", "out") if isinstance(paths.get(key), str | Path)}


def _document(path: Path) -> dict[str, Any]:
    try:
        document = tomllib.loads(path.read_text(encoding="utf-8-sig"))
    except OSError as error:
        raise InputError(f"Cannot read {path}: {error.strerror}.") from None
    except ValueError as error:
        raise InputError(f"{path} is not valid TOML in UTF-8: {error}.") from None
    stored = {key.lower().replace("-", "_"): value for key, value in document.items()}
    if len(stored) < len(document):
        raise InputError(f"{path} gives a setting twice, in two spellings.")
    return stored


def _read(path: Path) -> dict[str, Any]:
    stored = _with_paths(_document(path), path)
    if "trust_model" in stored:
        raise InputError(f"{path} cannot vouch for a model: pass --trust-model on the command line.")
    Settings.checked(stored, source=f"{path}: ")
    return stored


def _with_paths(stored: dict[str, Any], path: Path) -> dict[str, Any]:
    """They are relative to the file."""
    for key in _PATHS:
        if key in stored:
            stored[key] = path.parent / str(stored[key]).replace("\\", "/")
    if isinstance(stored.get("classes"), str) and "," not in stored["classes"]:
        stored["classes"] = path.parent / stored["classes"].replace("\\", "/")
    return stored


def _differs(flag: Any, stored: Path | None) -> bool:
    if flag is None or stored is None:
        return False
    return not isinstance(flag, str | Path) or Path(flag).resolve() != stored.resolve()


def _without(stored: dict[str, Any], keys: tuple[str, ...]) -> dict[str, Any]:
    return {key: value for key, value in stored.items() if key not in keys}
