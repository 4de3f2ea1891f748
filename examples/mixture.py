"""Fit a mixture of three Gaussians by gradient, with attached gradients and a collector."""

import math

import ndfuse as nd

rng = nd.random.Generator(0)
clusters = [([-4.0, 0.0], 1.0, 5000), ([0.0, 3.0], 0.5, 3000), ([3.0, -1.0], 1.5, 2000)]
points = nd.concat([rng.normal(centre, scale, (count, 2)) for centre, scale, count in clusters])

means = nd.asarray([[-1.0, 0.0], [0.0, 1.0], [1.0, 0.0]])
log_scales, logits = nd.zeros((3, 2)), nd.zeros(3)
for parameter in (means, log_scales, logits):
    parameter.attach_gradient()
optimizer = nd.optim.Adam([means, log_scales, logits], lr=0.05)


def log_likelihood():
    scaled = (points[:, None, :] - means) * nd.exp(-log_scales)
    densities = -(0.5 * scaled**2 + log_scales + 0.5 * math.log(2 * math.pi)).sum(axis=2)
    return nd.logsumexp(densities + nd.log_softmax(logits), axis=1).mean()


@nd.jit
def improve():
    with nd.GradientCollector() as collector:
        collector.backward(-log_likelihood())
    optimizer.step()


for _ in range(500):
    improve()

weights, scales = nd.softmax(logits), nd.exp(log_scales)
print(f"mean log-likelihood {log_likelihood():.4f}")
for weight, mean, scale in zip(weights, means, scales, strict=True):
    print(f"weight {weight:.2f}, mean {mean.numpy().round(2)}, scale {scale.numpy().round(2)}")
