"""Train LeNet with Gluon through a DataLoader, reading loss and accuracy back at each step."""

import digits
import executors
import harness
import numpy as np

MYPY = False
if MYPY:
    from typing import Any  # noqa: F401


def network(nn):
    # type: (Any) -> Any
    net = nn.HybridSequential()
    for width in (20, 50):
        net.add(nn.Conv2D(width, kernel_size=5, activation="relu"))
        net.add(nn.MaxPool2D(pool_size=2, strides=2))
    net.add(nn.Flatten())
    net.add(nn.Dense(500, activation="relu"))
    net.add(nn.Dense(10))
    return net


def build(run):
    # type: (harness.Trial) -> harness.Timed
    mx, gluon = run.mx, run.need("gluon")
    net = network(gluon.nn)
    net.initialize(mx.init.Xavier(), run.ctx)
    if run.params["hybridize"]:
        net.hybridize()
    trainer = gluon.Trainer(net.collect_params(), "sgd", {"learning_rate": 0.01})
    cross_entropy = gluon.loss.SoftmaxCrossEntropyLoss()

    def step(batch):
        # type: (Any) -> list[Any]
        pixels = batch[0].as_in_context(run.ctx)
        labels = batch[1].astype("float32").as_in_context(run.ctx)
        with mx.autograd.record():
            scores = net(pixels)
            loss = cross_entropy(scores, labels)
        loss.backward()
        trainer.step(run.params["batch_size"])
        values = scores.asnumpy()
        accuracy = np.mean(values.argmax(axis=1) == labels.asnumpy().ravel())
        return [loss.asnumpy().mean(), values if run.checking else accuracy]

    job = digits.job(run, step, per_sample=True)
    if run.checking:  # MXNet's random numbers differ by device
        net(job.fetch()[0].as_in_context(run.ctx))  # which gives the weights their shapes
        for _, weight in sorted(net.collect_params().items()):
            weight.data()[:] = executors.weights(run, weight.shape)
    return job


if __name__ == "__main__":
    harness.main("lenet", build)
