"""From pixels to the model's size and channels, as the user's own pipeline does it."""

import numpy as np
from PIL import Image

from robeval.data.opencv import opencv
from robeval.spec import limits
from robeval.spec.errors import InputError
from robeval.spec.images import Shape, from_levels
from robeval.spec.recipes import Resizing

_LUMA = np.array([0.299, 0.587, 0.114], np.float32)
_OPENCV_FILTERS = {"opencv": "INTER_LINEAR", "opencv-area": "INTER_AREA"}


def fit(image: np.ndarray, shape: Shape, resizing: Resizing) -> np.ndarray:
    """At the model's size, and still HWC. An 8-bit image stays 8-bit, as in a Pillow or torchvision pipeline."""
    image = _with_channels(image, shape.channels)
    if image.shape[:2] == shape[1:] and "x" not in resizing.resize:
        return image
    height, width = _size_before_crop(image.shape[0], image.shape[1], shape, resizing)
    limits.require_within(height * width, limits.PHOTO_PIXELS, "The pixel count of a resized image")
    resized = _resampled(image, height, width, resizing.resample)
    spare = height - shape.height, width - shape.width
    top, left = (round(side / 2) if resizing.crop_as == "torchvision" else side // 2 for side in spare)
    return resized[top : top + shape.height, left : left + shape.width].copy()


def as_pixels(image: np.ndarray, levels: int) -> np.ndarray:
    """CHW float32 in [0, 1]. A deep image keeps to its levels when it is resized, as an 8-bit one does."""
    if image.dtype == np.uint8:
        image = from_levels(image, 255)
    elif levels != 255:
        image = from_levels(np.rint(image * levels), levels)
    return image.transpose(2, 0, 1)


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


def _size_before_crop(height: int, width: int, shape: Shape, resizing: Resizing) -> tuple[int, int]:
    resize = resizing.resize
    if resize == "stretch":
        return shape.height, shape.width
    if "x" in resize:
        height, width = map(int, resize.split("x"))
    else:
        zoom = max(shape.height / height, shape.width / width) if resize == "crop" else int(resize) / min(height, width)
        height, width = (
            round(side * zoom) if resizing.crop_as == "paddle" else int(side * zoom + 1e-6) for side in (height, width)
        )
    if height < shape.height or width < shape.width:
        raise InputError(f"--resize {resize} makes images smaller than the model's {shape} input.")
    return height, width


def _resampled(image: np.ndarray, height: int, width: int, name: str) -> np.ndarray:
    if name in _OPENCV_FILTERS:
        cv2 = opencv(f"--resample {name}")
        interpolation = getattr(cv2, _OPENCV_FILTERS[name])
        return np.atleast_3d(cv2.resize(np.ascontiguousarray(image), (width, height), interpolation=interpolation))
    is_whole = image.dtype == np.uint8 and image.shape[2] == 3
    planes = [image] if is_whole else image.transpose(2, 0, 1)
    pictures = (Image.fromarray(plane).resize((width, height), Image.Resampling[name.upper()]) for plane in planes)
    resized = np.dstack([np.asarray(picture) for picture in pictures])
    return resized if image.dtype == np.uint8 else resized.clip(0, 1)  # sharp filters overshoot
