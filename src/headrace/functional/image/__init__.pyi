from .codecs import decode as decode, encode as encode
from .colours import (
    adjust_contrast as adjust_contrast,
    adjust_hue as adjust_hue,
    adjust_saturation as adjust_saturation,
    hsv_to_rgb as hsv_to_rgb,
    rgb_to_grayscale as rgb_to_grayscale,
    rgb_to_hsv as rgb_to_hsv,
)
from .interpolation import resize as resize
from .nms import (
    combined_non_max_suppression as combined_non_max_suppression,
    non_max_suppression as non_max_suppression,
)
from .warping import (
    crop_and_resize as crop_and_resize,
    draw_boxes as draw_boxes,
    transform as transform,
)
