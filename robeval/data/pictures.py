"""From a picture file to pixels, and from pixels to the model's size."""

import io
import warnings

import numpy as np
from PIL import Image, ImageOps

from robeval.spec import limits
from robeval.spec.errors import QUOTE, ImageError, InputError, cause
from robeval.spec.images import Shape, from_bytes

SUFFIXES = {".png", ".jpg", ".jpeg", ".jfif", ".bmp", ".gif", ".tif", ".tiff", ".webp", ".ppm", ".pgm", ".avif", ".jp2"}
_LUMA = np.array([0.299, 0.587, 0.114], np.float32)

warnings.filterwarnings("ignore", category=Image.DecompressionBombWarning)  # robeval states its own limit


def decode(content: bytes, name: str) -> np.ndarray:
    """HWC: uint8, or float32 in [0, 1] for deeper pictures."""
    try:
        picture = Image.open(io.BytesIO(content))
        limits.require_within(picture.width * picture.height, limits.PHOTO_PIXELS, "Its pixel count")
        ImageOps.exif_transpose(picture, in_place=True)
        if picture.mode.startswith(("I", "F")):
            values = np.asarray(picture, np.float32)[..., None] / (1 if picture.mode == "F" else 65535)
            if not (values.min() >= 0 and values.max() <= 1):
                raise ValueError("its values are neither 16-bit levels nor numbers from 0 to 1")
            return values
        mode = "L" if picture.mode in ("1", "L", "LA") else "RGBA" if picture.has_transparency_data else "RGB"
        return np.atleast_3d(np.asarray(picture if picture.mode == mode else picture.convert(mode)))
    except Image.UnidentifiedImageError:
        raise ImageError(f"Cannot read the image {QUOTE}: it is not a picture, or it is damaged.", name) from None
    except (InputError, OSError, ValueError, SyntaxError, Image.DecompressionBombError) as error:
        raise ImageError(f"Cannot read the image {QUOTE}: {cause(error).replace(QUOTE, '')}", name) from None


def fit(image: np.ndarray, shape: Shape, resize: str) -> np.ndarray:
    """At the model's size, and still HWC. An 8-bit image stays 8-bit, as in a Pillow or torchvision pipeline."""
    image = _with_channels(image, shape.channels)
    return image if image.shape[:2] == shape[1:] else _resized(image, shape, resize)


def as_pixels(image: np.ndarray) -> np.ndarray:
    """CHW float32 in [0, 1]."""
    return (from_bytes(image) if image.dtype == np.uint8 else image).transpose(2, 0, 1)


def _with_channels(image: np.ndarray, channels: int) -> np.ndarray:
    """Grey stays one channel here: it is repeated last, after the costly resize."""
    has = image.shape[2]
    if has in (1, channels):
        return image
    if has not in (3, 4) or channels not in (1, 3):
        raise InputError(f"The model takes {channels} channels, but the images have {has}.")
    colour = image[..., :3]
    if channels == 3:
        return colour
    grey = np.asarray(Image.fromarray(colour).convert("L")) if image.dtype == np.uint8 else (colour @ _LUMA).clip(0, 1)
    return grey[..., None]


def _resized(image: np.ndarray, shape: Shape, resize: str) -> np.ndarray:
    height, width = shape[1:]
    if resize != "stretch":
        cover = max(shape.height / image.shape[0], shape.width / image.shape[1])
        zoom = cover if resize == "crop" else int(resize) / min(image.shape[:2])
        if zoom < cover - 1e-9:
            raise InputError(f"--resize {resize} makes images smaller than the model's {shape} input.")
        height, width = (int(side * zoom + 1e-6) for side in image.shape[:2])
        limits.require_within(height * width, limits.PHOTO_PIXELS, "The pixel count of a resized image")
    whole = image.dtype == np.uint8 and image.shape[2] == 3
    planes = [image] if whole else image.transpose(2, 0, 1)
    pictures = (Image.fromarray(plane).resize((width, height), Image.Resampling.BILINEAR) for plane in planes)
    resized = np.dstack([np.asarray(picture) for picture in pictures])
    top, left = round((height - shape.height) / 2), round((width - shape.width) / 2)
    return resized[top : top + shape.height, left : left + shape.width].copy()
