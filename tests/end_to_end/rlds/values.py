"""The values from which TFDS itself wrote the folders in `tfds/`."""

import numpy as np

FRAMES = 6


def ramp(start, shape, dtype):
    return (start + np.arange(np.prod(shape)).reshape(shape) // 5).astype(dtype)


def step(number, frame):
    start = 10 * number + frame
    return {
        "observation": {
            "image": ramp(start, (16, 24, 3), "u1"),
            "wrist_image": np.full((16, 16, 3), start, "u1"),
            "depth": ramp(60_000 + start, (16, 24, 1), "u2"),
            "metres": ramp(start, (16, 24, 1), "f4") / 8,
            "state": ramp(start, (2, 3), "f8") / 3,
            "points": ramp(start, (1 + frame % 3, 3), "f4"),
            "grid": ramp(-start, (2 + frame % 2, 3), "i2"),
            "contacts": [-(2**40), 300, 1][: frame % 4],
            "ticks": np.uint64(2**63 + start),
        },
        "action": {"world_vector": np.float32([start, 0.5, -1]), "gripper": -(frame % 2)},
        "language_instruction": f"pousse le cube n°{number}" if frame else "",
        "reward": frame / 4,
        "is_last": frame == FRAMES + number - 1,
    }


def episode(number):
    return {
        "episode_metadata": {
            "file_path": f"runs/{number}.npy",
            "episode_id": 100 + number,
            "success": number % 2 == 0,
        },
        "calibration": ramp(number, (3, 4), "f8") / 7,
        "steps": [step(number, frame) for frame in range(FRAMES + number)],
    }


def scene(number):
    instances = [
        {
            "mass": 1.5 + index,
            "color": np.float32([index, 0.5, 1]),
            "shape_label": index,
            "positions": ramp(index, (FRAMES, 3), "f4"),
            "visibility": ramp(300 * index, (FRAMES,), "u2"),
            "bboxes": [[0.25, 0.25, 0.5, 0.75]] * index,
            "bbox_frames": list(range(1, index + 1)),
        }
        for index in range(2 + number)
    ]
    return {
        "metadata": {
            "video_name": f"{number:04}",
            "num_instances": len(instances),
            "depth_range": np.float32([2, 50 + number]),
        },
        "instances": instances,
        "camera": {"focal_length": 35.0, "positions": ramp(number, (FRAMES, 3), "f4")},
        "events": {"collisions": [{"instances": np.uint16([0, 65535]), "frame": 4}] * number},
        "video": ramp(number, (FRAMES, 16, 16, 3), "u1"),
        "segmentations": ramp(number, (FRAMES, 16, 16, 1), "u1") % 3,
        "forward_flow": ramp(16_200 + number, (FRAMES, 16, 16, 2), "u2"),
        "depth": ramp(40_000 + number, (FRAMES, 16, 16, 1), "u2"),
        "normal": ramp(50_000 + number, (FRAMES, 16, 16, 3), "u2"),
    }
