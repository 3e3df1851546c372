"""Train Inception-ResNet-v2 with Module, on a constant batch or on decoded images."""

import executors
import harness
import loaders

MYPY = False
if MYPY:
    from typing import Any  # noqa: F401

CLASSES = 128


def network(sym, depth, side=299, dropout=True):
    # type: (Any, tuple[int, ...], int, bool) -> Any
    def conv(width, kernel=1, stride=1, pad=0, relu=True):
        # type: (int, Any, int, Any, bool) -> Any
        kernel, pad = (n if isinstance(n, tuple) else (n, n) for n in (kernel, pad))

        def layer(x):
            # type: (Any) -> Any
            x = sym.Convolution(
                data=x, num_filter=width, kernel=kernel, stride=(stride, stride), pad=pad
            )
            x = sym.BatchNorm(data=x)
            return sym.Activation(data=x, act_type="relu") if relu else x

        return layer

    def pool(kind, kernel, stride, pad=0):
        # type: (str, int, int, int) -> Any
        shape = {"kernel": (kernel, kernel), "stride": (stride, stride), "pad": (pad, pad)}
        return lambda x: sym.Pooling(data=x, pool_type=kind, **shape)

    def chain(x, layers):
        # type: (Any, list[Any]) -> Any
        for layer in layers:
            x = layer(x)
        return x

    def join(*branches):
        # type: (list[Any]) -> Any
        return lambda x: sym.Concat(*[chain(x, branch) for branch in branches])

    def residual(branches, width, scale, relu=True):
        # type: (Any, int, float, bool) -> Any
        def layer(x):
            # type: (Any) -> Any
            x = x + conv(width, relu=False)(branches(x)) * scale
            return sym.Activation(data=x, act_type="relu") if relu else x

        return layer

    halve = pool("max", 3, 2)
    stem = [conv(32, 3, 2), conv(32, 3), conv(64, 3, pad=1), halve, conv(80), conv(192, 3), halve]
    mixed = join(
        [conv(96)],
        [conv(48), conv(64, 5, pad=2)],
        [conv(64), conv(96, 3, pad=1), conv(96, 3, pad=1)],
        [pool("avg", 3, 1, 1), conv(64)],
    )
    a = join(
        [conv(32)],
        [conv(32), conv(32, 3, pad=1)],
        [conv(32), conv(48, 3, pad=1), conv(64, 3, pad=1)],
    )
    to_1088 = join([conv(384, 3, 2)], [conv(256), conv(256, 3, pad=1), conv(384, 3, 2)], [halve])
    b = join([conv(192)], [conv(129), conv(160, (1, 7), pad=(1, 2)), conv(192, (7, 1), pad=(2, 1))])
    to_2080 = join(
        [conv(256), conv(384, 3, 2)],
        [conv(256), conv(288, 3, 2)],
        [conv(256), conv(288, 3, pad=1), conv(320, 3, 2)],
        [halve],
    )
    c = join([conv(192)], [conv(192), conv(224, (1, 3), pad=(0, 1)), conv(256, (3, 1), pad=(1, 0))])

    layers = stem + [mixed] + [residual(a, 320, 0.17)] * depth[0]
    layers += [to_1088] + [residual(b, 1088, 0.1)] * depth[1]
    layers += [to_2080] + [residual(c, 2080, 0.2)] * depth[2] + [residual(c, 2080, 1.0, False)]
    x = chain(sym.Variable("data"), layers + [conv(1536), pool("avg", (side - 43) // 32, 1)])
    x = sym.Flatten(data=x)
    if dropout:
        x = sym.Dropout(data=x, p=0.5)
    return sym.SoftmaxOutput(data=sym.FullyConnected(data=x, num_hidden=CLASSES), name="softmax")


def build(run):
    # type: (harness.Trial) -> harness.Timed
    mx, size, store = run.mx, run.params["batch_size"], run.params["kvstore"]
    side = run.params["side"]
    symbol = network(mx.sym, run.params["depth"], side, dropout=not run.checking)
    module = run.need("mod.Module")(symbol, context=run.ctx)
    module.bind([("data", (size, 3, side, side))], [("softmax_label", (size,))])
    module.init_params(initializer=mx.init.Xavier())
    if run.checking:  # MXNet's random numbers differ by device
        arguments, states = module.get_params()
        for name in sorted(name for name in arguments if name.endswith("weight")):
            arguments[name] = mx.nd.array(executors.weights(run, arguments[name].shape))
        module.set_params(arguments, states)
    # Given only a name, Module makes no store for a single device.
    module.init_optimizer(
        kvstore=None if store == "none" else mx.kv.create(store),
        optimizer="sgd",
        optimizer_params={"learning_rate": 0.001, "momentum": 0.9, "wd": 0.0001},
    )

    def step(batch):
        # type: (tuple[Any, Any]) -> Any
        module.forward(mx.io.DataBatch([batch[0]], [batch[1]], pad=0, index=None), is_train=True)
        module.backward()
        module.update()
        return module.get_outputs()

    return loaders.job(run, step, side, CLASSES)


if __name__ == "__main__":
    harness.main("irv2", build)
