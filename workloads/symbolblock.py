"""Make a Gluon SymbolBlock from a long chain of operators with many outputs."""

import harness

MYPY = False
if MYPY:
    from typing import Any, Callable  # noqa: F401


def maker(run, operators, outputs):
    # type: (harness.Trial, int, int) -> Callable[[], Any]
    block, sym = run.need("gluon.SymbolBlock"), run.mx.sym
    chain = [sym.Variable("data")]
    for index in range(operators):
        chain.append(sym.Activation(chain[-1], act_type="tanh", name="link%d" % index))
    ends = sym.Group([chain[operators * (index + 1) // outputs] for index in range(outputs)])
    return lambda: block(ends, [chain[0]])


def build(run):
    # type: (harness.Trial) -> harness.Timed
    operators, outputs = run.params["operators"], run.params["outputs"]
    if outputs > operators:
        raise harness.BadInput("%d operators can't have %d outputs." % (operators, outputs))
    make, make_small = maker(run, operators, outputs), maker(run, 10, 2)

    def first(_):
        # type: (None) -> Any
        """Warm up on a short chain, as slow builds take seconds over the long one, and run it."""
        block = make_small()
        return [] if run.steps_only else block(run.mx.nd.ones((1, 4), run.ctx))

    def step(_):
        # type: (None) -> Any
        make()
        return []

    return harness.Timed(step, first=first)


if __name__ == "__main__":
    harness.main("symbolblock", build)
