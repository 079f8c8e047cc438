"""The conventions by which models want their pixels."""

from typing import NamedTuple

USUAL_RANGE = "0..1"


class Scaling(NamedTuple):
    """A byte becomes (byte - zero) / unit, with one number for all channels or one for each."""

    zero: tuple[float, ...]
    unit: tuple[float, ...]
    blue_first: bool = False


SCALINGS = {
    "0..1": Scaling((0,), (255,)),
    "-1..1": Scaling((127.5,), (127.5,)),
    "0..255": Scaling((0,), (1,)),
    "imagenet": Scaling((123.675, 116.28, 103.53), (58.395, 57.12, 57.375)),
    "caffe": Scaling((103.939, 116.779, 123.68), (1,), blue_first=True),
}
