"""Whitening and k-means as an ND4J program would do them: F order, views along dimensions, row
vectors applied in place, BLAS, scatter updates, and a workspace for each iteration.
"""

import ndfuse as nd

CLUSTERS, FEATURES = 5, 6


def make_data(rng, rows):
    means = nd.repeat(rng.uniform(-10, 10, (CLUSTERS, FEATURES)), rows // CLUSTERS, 0)
    data = nd.empty(means.shape, order="f")
    data.fill(rng.truncated_normal(means, 0.5))
    labels = nd.arange(CLUSTERS).repeat(rows // CLUSTERS)
    rng.shuffle(data, labels)
    for row in range(0, rows, 97):
        data.set(row, row % FEATURES, nd.nan)
    return data, labels


def impute_and_scale(data):
    for column in data.tensors_along(0):
        missing = column.isnan()
        column.set(missing, column.get(missing.logical_not()).mean())
    return data.subi(data.mean(0)).divi(data.std(0, correction=1))


def whiten(data, ridge=0.5):
    covariance = nd.blas.gemm(1 / (len(data) - 1), data.T, data).addi(nd.eye(FEATURES).mul(ridge))
    return nd.blas.trsm(1.0, nd.linalg.cholesky(covariance), data.T, lower=True).T


def distances(points, centres):
    return points.expand_dims(1).sub(centres).square().sum(2)


def furthest_first(points):
    centres = points.slice(0)
    while len(centres) < CLUSTERS:
        centres = nd.vstack([centres, points[distances(points, centres).min(1).argmax()]])
    return centres


def cluster(points, iterations=20):
    centres = furthest_first(points)
    workspace = nd.Workspace("iteration", max_bytes=64 << 20)
    for _ in range(iterations):
        with workspace:
            nearest = distances(points, centres).argmin(1)
            sums = nd.scatter_update(centres.zeros_like(), nearest, points, op="add")
            counts = nd.scatter_update(nd.zeros(CLUSTERS), nearest, 1.0, op="add")
            moved = nd.blas.nrm2(sums.divi(counts[:, None]).sub(centres).ravel("f")).item()
            centres.fill(sums)
            nearest.detach()
        if moved < 1e-12:
            break
    return centres, nearest


def main(rows=20_000):
    data, labels = make_data(nd.random.Generator(119), rows)
    raw = data.copy("f")
    with nd.profile() as profile:
        points = whiten(impute_and_scale(data))
        centres, nearest = cluster(points)
    spreads = distances(points, centres).min(1).sqrt().sort(descending=True)
    print(f"{data.order}-ordered data with strides {nd.strides_for(data.shape, 'f')}")
    print(f"furthest point at {spreads.item(0):.3f}; {len(profile.events)} operations profiled")
    return {"raw": raw, "labels": labels, "points": points, "centres": centres, "nearest": nearest}


if __name__ == "__main__":
    main()
