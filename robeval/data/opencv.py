"""OpenCV is optional. Where it is needed, nothing else gives the same pixels."""

from typing import Any

from robeval.spec.errors import InputError


def opencv(purpose: str) -> Any:
    try:
        import cv2
    except ImportError:
        raise InputError(f"{purpose} needs OpenCV: pip install opencv-python-headless") from None
    return cv2
