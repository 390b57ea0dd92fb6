"""What a stream's values are, and which stream of a clip a bank's stream belongs to, by name."""

import re

from cliplake.catalog.recipe import Quantity

_NAMES: dict[Quantity, tuple[str, ...]] = {
    "points_3d": ("points_3d", "points3d", "tracks_3d", "points_world"),
    "points_2d": ("points_2d", "points2d", "tracks_2d", "points_uv"),
    "intrinsics": ("intrinsics", "intrinsic", "intrinsic_cv", "camera_intrinsics", "K"),
    "extrinsics": ("extrinsics", "extrinsic", "extrinsic_cv", "world_to_camera", "w2c"),
    "image_positions": ("image_positions",),
    "camera_positions": ("camera_positions",),
    "camera_quaternions": ("camera_quaternions",),
    "positions": ("positions",),
    "cube": ("cube",),
    "cube_frac": ("cube_frac",),
}
_PHYSICAL = re.compile(
    r"(position|velocit(y|ie)|quaternion|rotation|orientation|state|action|inertia|force|torque)s?"
    r"|mass(es)?|pos|vel|quat|yaw|qpos|qvel|tcp|cube"
)
_OF_THE_RENDER = re.compile(r"cam(era)?s?|views?|images?|pixels?|screen|light|2d|uv|px|frac")


def guess_quantity(name: str) -> Quantity | None:
    for quantity, names in _NAMES.items():
        if name in names:
            return quantity
    words = re.findall(r"[a-z0-9]+", name.lower())
    is_physical = any(map(_PHYSICAL.fullmatch, words))
    return "state" if is_physical and not any(map(_OF_THE_RENDER.fullmatch, words)) else None


def guess_continued(bank_stream: str) -> str:
    return "rgb" if bank_stream == "observation" else bank_stream.removeprefix("observed_")
