"""`hr.image`: functions over images, laid out as [batch, height, width, channels]."""

from headrace.functional.image.codecs import decode, encode
from headrace.functional.image.colours import (
    adjust_contrast,
    adjust_hue,
    adjust_saturation,
    hsv_to_rgb,
    rgb_to_grayscale,
    rgb_to_hsv,
)
from headrace.functional.image.interpolation import resize
from headrace.functional.image.nms import combined_non_max_suppression, non_max_suppression
from headrace.functional.image.warping import crop_and_resize, draw_boxes, transform

__all__ = [
    "adjust_contrast",
    "adjust_hue",
    "adjust_saturation",
    "combined_non_max_suppression",
    "crop_and_resize",
    "decode",
    "draw_boxes",
    "encode",
    "hsv_to_rgb",
    "non_max_suppression",
    "resize",
    "rgb_to_grayscale",
    "rgb_to_hsv",
    "transform",
]
