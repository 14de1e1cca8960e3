"""Which spaces are images, in which order their axes come, and keeping that known when a connector changes them."""

from typing import Any

from gymnasium import spaces

from rl.env.spaces import is_image

MOST_COLOURS = 4


class Image(spaces.Box):
    """A Box that is known to be an image, whatever its dtype and size would suggest."""

    is_known_image = True

    def __init__(self, box: spaces.Box, channels_first: bool | None = None) -> None:
        super().__init__(box.low, box.high, box.shape, box.low.dtype.type)
        self.channels_first = channels_first


def is_image_stack(leaf: Any) -> bool:
    """Several colour or grey images along a first axis, as Gymnasium's `FrameStackObservation` gives them."""
    if not isinstance(leaf, spaces.Box) or len(leaf.shape) != 4:
        return False
    return isinstance(leaf, Image) or (min(leaf.shape[1], leaf.shape[3]) <= MOST_COLOURS and is_image(frame_of(leaf)))


def frame_of(stack: spaces.Box) -> spaces.Box:
    return spaces.Box(stack.low[0], stack.high[0], dtype=stack.low.dtype.type)


def shows_images(leaf: Any) -> bool:
    return is_image(leaf) or is_image_stack(leaf)


def keeping_images(before: Any, after: Any) -> Any:
    """`after`, in which a Box is still an image if it has the place and the shape of one in `before`."""
    if isinstance(before, spaces.Dict) and isinstance(after, spaces.Dict):
        parts = [(key, keeping_images(before.spaces.get(key), part)) for key, part in after.items()]
        return after if all(part is after[key] for key, part in parts) else spaces.Dict(parts)
    if isinstance(before, spaces.Tuple) and isinstance(after, spaces.Tuple) and len(before) == len(after):
        return spaces.Tuple(map(keeping_images, before, after))
    if shows_images(before) and type(after) is spaces.Box and after.shape == before.shape:
        return Image(after, getattr(before, "channels_first", None))
    return after
