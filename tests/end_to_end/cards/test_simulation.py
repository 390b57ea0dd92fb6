import numpy as np
import pytest

from cliplake import UsageError
from cliplake.demo import render_clip
from cliplake.demo.camera import room_camera
from cliplake.demo.physics import HALF_WIDTH, scatter, simulate
from cliplake.demo.render import ball_bodies, floor_texture, render


@pytest.mark.parametrize("seed", range(4))
def test_collisions_conserve_energy_and_are_all_recorded(seed):
    balls = scatter(np.random.default_rng(seed), 5)
    rollout = simulate(balls, 96)
    position, velocity = rollout.position[0], rollout.velocity[0]
    energy = (balls.mass * (velocity**2).sum(-1)).sum(-1)
    np.testing.assert_allclose(energy, energy[0])
    assert np.abs(position[..., :2]).max() < HALF_WIDTH

    events = rollout.collisions()
    assert (events["object_b"] >= 0).any() and (events["object_b"] < 0).any()
    struck = {
        (frame, ball)
        for side in ("object_a", "object_b")
        for frame, ball in zip(events["frame"], events[side], strict=True)
        if ball >= 0
    }
    assert struck == {(t + 1, k) for t, k in np.argwhere(np.diff(velocity, axis=0).any(-1))}


@pytest.mark.parametrize("boxes", [False, True])
def test_depth_unprojects_onto_the_floor_and_the_bodies(boxes):
    balls = scatter(np.random.default_rng(0), 4)
    bodies = ball_bodies(simulate(balls, 6).position[0], balls.radius, seed=0, boxes=boxes)
    camera = room_camera(1.0, sweep=0.7, frames=6, size=(40, 56))
    image = render(bodies, camera, floor_texture(0, "flat"), look="flat")
    assert set(np.unique(image.segmentation)) == set(range(5))

    rows, columns = np.mgrid[:40, :56] + 0.5
    rays = np.stack([columns, rows, np.ones_like(rows)], -1) @ np.linalg.inv(camera.intrinsics).T
    for frame, pose in enumerate(camera.extrinsics):
        world = (rays * image.depth[frame, ..., None] - pose[:, 3]) @ pose[:, :3]
        labels = image.segmentation[frame]
        np.testing.assert_allclose(world[labels == 0][:, 2], 0, atol=1e-3)
        for body in range(4):
            x, y, z = (world[labels == body + 1] - bodies.position[frame, body]).T
            level = (x + 1j * y) * np.exp(-1j * bodies.yaw[frame, body])
            local = np.stack([level.real, level.imag, z], -1) / bodies.half_size[body]
            norm = np.linalg.norm(local, np.inf if boxes else 2, axis=-1)
            np.testing.assert_allclose(norm, 1, atol=2e-3)


def test_a_clip_is_a_function_of_its_arguments():
    def clip(seed, **options):
        return render_clip(seed, size=(24, 32), frames=5, **options)

    first = clip(1, look="noisy", camera="moving")
    assert first.rgb.shape == (5, 24, 32, 3)
    np.testing.assert_array_equal(first.rgb, clip(1, look="noisy", camera="moving").rgb)
    assert not np.array_equal(first.rgb, clip(2, look="noisy", camera="moving").rgb)
    np.testing.assert_array_equal(first.depth, clip(1, look="flat", camera="moving").depth)
    with pytest.raises(UsageError, match="textured"):
        clip(1, look="shiny")
