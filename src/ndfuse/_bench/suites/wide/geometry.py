"""Geometry: meshes, boxes, terrain and gridded maps."""

import math

import numpy as np

from ndfuse._bench.case import Array, Data, Namespace, Suite

suite = Suite()


@suite.case(
    lambda data: [
        data.normal(data.rows(18), 3),
        data.integers(data.rows(18), data.rows(9), 3, dtype=np.int32),
    ],
    size=1_800_009,
    ties=1e-5,  # The normal of a face with no area is all rounding.
)
def mesh_normals(xp: Namespace, vertices: Array, faces: Array) -> Array:
    corners = vertices[faces]
    normals = xp.linalg.cross(corners[:, 1] - corners[:, 0], corners[:, 2] - corners[:, 0])
    lengths = xp.linalg.norm(normals, axis=1, keepdims=True)
    return normals / (lengths + 1e-3), lengths.sum() / 2


def _boxes(data: Data) -> list[Array]:
    corners = data.uniform(0, 90, data.side(), 2)
    return [np.concatenate([corners, corners + data.uniform(5, 30, data.side(), 2)], axis=1)]


@suite.case(_boxes, size=2_250_000, ties=1e-2)
def box_overlaps(xp: Namespace, boxes: Array) -> Array:
    low = xp.maximum(boxes[:, None, :2], boxes[None, :, :2])
    high = xp.minimum(boxes[:, None, 2:], boxes[None, :, 2:])
    sides = xp.maximum(high - low, 0)
    shared = sides[..., 0] * sides[..., 1]
    areas = (boxes[:, 2] - boxes[:, 0]) * (boxes[:, 3] - boxes[:, 1])
    overlap = shared / (areas[:, None] + areas[None, :] - shared)
    return overlap, (overlap > 0.5).sum(axis=1)


@suite.case(lambda data: [data.uniform(0, 40, data.side(), data.side() + 3)], size=4_004_001)
def hillshade(xp: Namespace, elevation: Array) -> Array:
    east = (elevation[1:-1, 2:] - elevation[1:-1, :-2]) / 60
    north = (elevation[2:, 1:-1] - elevation[:-2, 1:-1]) / 60
    slope = math.pi / 2 - xp.arctan(xp.sqrt(east**2 + north**2))
    aspect = xp.arctan2(-east, north)
    shade = 0.7 * xp.sin(slope) + 0.7 * xp.cos(slope) * xp.cos(2.36 - aspect)
    return xp.clip(shade, 0, 1)


@suite.case(
    lambda data: [data.uniform(0, 1, data.rows(90), 2), data.uniform(0, 1, 90, 3)],
    size=3_600_000,
    dtype=np.float64,
)
def inverse_distances(xp: Namespace, places: Array, stations: Array) -> Array:
    dx = places[:, 0, None] - stations[:, 0]
    dy = places[:, 1, None] - stations[:, 1]
    weights = 1 / (xp.hypot(dx, dy) ** 2 + 1e-9)
    return (weights * stations[:, 2]).sum(axis=1) / weights.sum(axis=1)


def _climate(data: Data) -> list[Array]:
    side = data.side(2, 2 * 360)
    return [data.normal(360, side, 2 * side), data.uniform(-90, 90, side)]


@suite.case(_climate, size=23_587_920)
def climate_anomalies(xp: Namespace, temperature: Array, latitude: Array) -> Array:
    by_year = temperature.reshape(-1, 12, *temperature.shape[1:])
    anomaly = by_year - by_year.mean(axis=0)
    area = xp.cos(latitude * (math.pi / 180))[:, None]
    series = (anomaly * area).mean(axis=(2, 3)) / area.mean()
    return series.reshape(-1), xp.max(anomaly, axis=(0, 1))
