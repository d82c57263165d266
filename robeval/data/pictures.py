"""From a picture file to pixels."""

import io
import re
import warnings
from collections.abc import Sequence
from pathlib import Path
from typing import IO

import numpy as np
from PIL import Image, ImageOps, ImageSequence, TiffImagePlugin

from robeval.data.depth import DEEPEST, Picture, Stored, picture_of
from robeval.data.dicom import is_dicom, read_dicom
from robeval.data.opencv import opencv
from robeval.spec import limits
from robeval.spec.errors import QUOTE, ImageError, InputError, cause
from robeval.spec.recipes import Reading

SUFFIXES = {
    ".png", ".jpg", ".jpeg", ".jfif", ".bmp", ".gif", ".tif", ".tiff", ".webp", ".ppm", ".pgm", ".avif", ".jp2", ".dcm",
    ".dicom",
}  # fmt: skip
# Pillow's other formats are not pictures, have no signature to know them by, or start another program.
_FORMATS = ("JPEG", "PNG", "BMP", "GIF", "TIFF", "WEBP", "PPM", "AVIF", "JPEG2000")
_THUMBNAIL = 254  # the TIFF tag whose lowest bit marks a smaller copy of another page

warnings.filterwarnings("ignore", category=Image.DecompressionBombWarning)  # robeval states its own limit


def is_picture(path: Path) -> bool:
    """By its suffix, so that a damaged picture is an error; else by its content."""
    if path.suffix.lower() in SUFFIXES:
        return True
    try:
        with path.open("rb") as file:
            return is_dicom(file.read(132)) or bool(_opened(file))
    except Image.DecompressionBombError:
        return True
    except (OSError, ValueError):
        return False


def decode(content: bytes, name: str, reading: Reading) -> Picture:
    try:
        return picture_of(read_dicom(content, reading) if is_dicom(content) else _stored(content, reading), reading)
    except Image.UnidentifiedImageError:
        raise ImageError(f"Cannot read the image {QUOTE}: it is not a picture, or it is damaged.", name) from None
    except (InputError, OSError, EOFError, ValueError, SyntaxError, Image.DecompressionBombError) as error:
        raise ImageError(f"Cannot read the image {QUOTE}: {cause(error).replace(QUOTE, '')}", name) from None


def _opened(file: IO[bytes]) -> Image.Image:
    Image.init()
    return Image.open(file, formats=[name for name in _FORMATS if name in Image.OPEN])


def _stored(content: bytes, reading: Reading) -> Stored:
    picture = _opened(io.BytesIO(content))
    frames = _frames(picture)
    picture.seek(frame := frames[reading.frame_among(len(frames))])
    limits.require_within(picture.width * picture.height, limits.PHOTO_PIXELS, "Its pixel count")
    white, is_grey = _white(picture, content), picture.mode.startswith(("I", "F"))
    if white > 255 and not is_grey:
        return Stored(_deep_colour(content, frame, reading), 0, white)
    if reading.exif:
        ImageOps.exif_transpose(picture, in_place=True)
    stored = stored_of(picture)
    if not is_grey:
        return stored
    if isinstance(picture, TiffImagePlugin.TiffImageFile):  # Pillow inverts only those of 8 bits
        is_inverted = picture.tag_v2.get(TiffImagePlugin.PHOTOMETRIC_INTERPRETATION) == 0
        return stored._replace(white=min(white, stored.white), is_inverted=is_inverted)
    # Pillow stretches the other formats to 16 bits.
    stretch = DEEPEST / white if picture.format == "PPM" else (DEEPEST + 1) / (white + 1)
    return stored if white >= DEEPEST or not stored.step else Stored(np.rint(stored.values / stretch), 0, white)


def stored_of(picture: Image.Image) -> Stored:
    if picture.mode == "F":
        return Stored(_values(picture), 0, 1, step=0)
    if picture.mode.startswith("I"):
        return Stored(_values(picture), 0, DEEPEST)
    mode = "L" if picture.mode in ("1", "L", "LA") else "RGBA" if picture.has_transparency_data else "RGB"
    return Stored(_values(picture if picture.mode == mode else picture.convert(mode)), 0, 255)


def _values(picture: Image.Image) -> np.ndarray:
    return np.atleast_3d(np.asarray(picture))


def _frames(picture: Image.Image) -> Sequence[int]:
    """A camera's previews and gain maps, and a TIFF's smaller copies, are not further pictures."""
    frames = range(1 if picture.format == "MPO" else getattr(picture, "n_frames", 1))
    if not isinstance(picture, TiffImagePlugin.TiffImageFile):
        return frames
    pages = enumerate(ImageSequence.Iterator(picture))
    return [frame for frame, _ in pages if not picture.tag_v2.get(_THUMBNAIL, 0) & 1] or [0]


def _white(picture: Image.Image, content: bytes) -> int:
    """The greatest value, as the file declares it. Pillow cuts colour to 8 bits without a word."""
    if isinstance(picture, TiffImagePlugin.TiffImageFile):
        return 2 ** int(np.max(picture.tag_v2.get(TiffImagePlugin.BITSPERSAMPLE, 8))) - 1
    if picture.format == "PNG":
        return 2 ** content[24] - 1  # in the header, after the width and the height
    if picture.format == "JPEG2000":
        return 2 ** (1 + content[content.index(b"\xff\x4f\xff\x51") + 42] % 128) - 1  # Ssiz, in the SIZ segment
    if picture.format == "PPM" and picture.mode not in ("1", "F"):
        return int(re.sub(rb"#.*", b"", content[:65536]).split(maxsplit=4)[3])
    return 255


def _deep_colour(content: bytes, frame: int, reading: Reading) -> np.ndarray:
    cv2 = opencv("16-bit colour")
    flags = cv2.IMREAD_ANYDEPTH | cv2.IMREAD_COLOR | (0 if reading.exif else cv2.IMREAD_IGNORE_ORIENTATION)
    is_read, frames = cv2.imdecodemulti(np.frombuffer(content, np.uint8), flags, range=(frame, frame + 1))
    if not is_read:
        raise ValueError("it is damaged")
    return frames[0][..., ::-1]
