"""Attention over padded sequences, trained as a DJL program would: managers, a collector, NDLists.

Each sequence hides one marked token, and the task is to name it. Java's camelCase is snake_case.
"""

import ndfuse as nd

TOKENS, LENGTH, WIDTH = 8, 12, 16


def get_batch(manager, size):
    tokens = manager.random_integer(0, TOKENS, (size, LENGTH))
    lengths = manager.random_integer(4, LENGTH + 1, (size,))
    places = manager.random_uniform(0, 1, (size,)).mul(lengths).floor().astype(nd.int64)
    index = nd.NDIndex("{}, {}", manager.arange(size), places)
    labels = tokens.get(index)
    tokens.set(index, lambda picked: picked.add(TOKENS))
    return nd.NDList(tokens, lengths, labels)


def init_parameters(manager):
    shapes = {"embedding": (2 * TOKENS, WIDTH), "query": (WIDTH, 1), "output": (WIDTH, TOKENS)}
    parameters = nd.NDList()
    for name, shape in shapes.items():
        parameter = manager.random_normal(0, 0.5, shape)
        parameter.name = name
        parameter.attach_gradient()
        parameters.append(parameter)
    return parameters


def forward(parameters, tokens, lengths):
    embedded = parameters.get("embedding").get(tokens)
    scores = embedded.matmul(parameters.get("query")).squeeze(-1).div(WIDTH**0.5)
    weights = scores.sequence_mask(lengths, -1e6).softmax(-1)
    pooled = weights.expand_dims(1).matmul(embedded).reshape(-1, WIDTH)
    return pooled.dot(parameters.get("output")).log_softmax(-1)


def loss_of(log_probabilities, labels):
    return log_probabilities.mul(nd.one_hot(labels, TOKENS, dtype=nd.float32)).sum(1).neg().mean()


def train(manager, parameters, steps, rate):
    for _ in range(steps):
        with manager.new_sub_manager() as step:
            tokens, lengths, labels = get_batch(step, 64)
            with nd.GradientCollector() as collector:
                loss = loss_of(forward(parameters, tokens, lengths), labels)
                collector.backward(loss)
            gradients = [parameter.gradient for parameter in parameters]
            norm = sum(g.square().sum() for g in gradients).sqrt().item()
            for parameter, gradient in zip(parameters, gradients, strict=True):
                parameter.subi(gradient.mul(rate / max(norm, 1)))


def main(steps=200):
    nd.random.seed(1111)
    with nd.NDManager() as manager:
        parameters = init_parameters(manager)
        train(manager, parameters, steps, rate=1.0)
        restored = manager.decode(parameters.encode())
        tokens, lengths, labels = get_batch(manager, 500)
        predicted = forward(restored, tokens, lengths)
        accuracy = predicted.argmax(1).eq(labels).astype(nd.float32).mean().item()
        print(f"accuracy {accuracy:.3f}; {manager}")
        print(predicted.get(":2, :4").exp().to_debug_string())
        return {
            "parameters": {x.name: x.numpy() for x in restored},
            "batch": [x.numpy() for x in (tokens, lengths, labels)],
            "predicted": predicted.numpy(),
            "accuracy": accuracy,
        }


if __name__ == "__main__":
    main()
