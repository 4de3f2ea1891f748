"""Matrix factorisation as an MXNet program would do it: a batch split over devices, row-sparse
gradients, a KVStore that holds the optimiser, and a checkpoint in MXNet's format.
"""

import tempfile

import ndfuse as nd

USERS, ITEMS, RANK = 120, 80, 4


def make_ratings(count):
    tastes, traits = nd.random.normal(0, 1, (USERS, RANK)), nd.random.normal(0, 1, (ITEMS, RANK))
    users, items = nd.random.randint(0, USERS, count), nd.random.randint(0, ITEMS, count)
    scores = nd.sum(nd.take(tastes, users, 0) * nd.take(traits, items, 0), axis=1)
    return users, items, scores + nd.random.normal(0, 0.1, count)


def split_and_load(data, contexts):
    size = data.shape[0] // len(contexts)
    return [data.slice(i * size, (i + 1) * size).to_device(c) for i, c in enumerate(contexts)]


def predict(parameters, users, items):
    return nd.sum(parameters["user"][users] * parameters["item"][items], axis=1)


def fit(ratings, contexts, epochs, batch_size=500):
    shapes = {"user": (USERS, RANK), "item": (ITEMS, RANK)}
    store = nd.distributed.KVStore("local")
    for key, shape in shapes.items():
        store.init(key, nd.random.normal(0, 0.01, shape))
    store.set_optimizer(nd.optim.Adam, lr=0.1)
    replicas = [{k: nd.zeros(shape, device=c) for k, shape in shapes.items()} for c in contexts]
    for replica in replicas:
        for parameter in replica.values():
            parameter.attach_gradient("row_sparse")

    for epoch in range(epochs):
        store.lr = 0.1 if epoch < epochs - 3 else 0.02
        nd.random.shuffle(*ratings)
        for start in range(0, len(ratings[0]), batch_size):
            shards = [split_and_load(x.slice(start, start + batch_size), contexts) for x in ratings]
            for key in shapes:
                store.pull(key, out=[replica[key] for replica in replicas])
            with nd.GradientCollector() as collector:
                losses = [
                    nd.square(predict(replica, users, items) - scores)
                    for replica, users, items, scores in zip(replicas, *shards, strict=True)
                ]
                for loss in losses:
                    collector.backward(loss)
            for key in shapes:
                store.push(key, [replica[key].gradient / batch_size for replica in replicas])
    return {key: store.pull(key) for key in shapes}


def main(epochs=15):
    nd.random.seed(42)
    contexts = [nd.gpu(i) for i in range(nd.num_gpus())] or [nd.cpu(), nd.cpu()]
    ratings = make_ratings(6000)
    parameters = fit([x.slice(0, 5000) for x in ratings], contexts, epochs)
    with tempfile.TemporaryDirectory() as folder:
        nd.save(f"{folder}/factors-0001.params", {f"arg:{k}": x for k, x in parameters.items()})
        saved = nd.load(f"{folder}/factors-0001.params")
    parameters = {key.split(":", 1)[1]: x for key, x in saved.items()}
    users, items, scores = (x.slice(5000, 6000) for x in ratings)
    error = nd.sqrt(nd.mean((predict(parameters, users, items) - scores) ** 2)).item()
    favourites = nd.topk(nd.dot(parameters["user"], parameters["item"].T), 3)[1]
    print(f"held-out error {error:.3f}; user 0 would like items {favourites[0].tolist()}")
    return {
        "parameters": parameters,
        "held_out": (users, items, scores),
        "error": error,
        "favourites": favourites,
    }


if __name__ == "__main__":
    main()
