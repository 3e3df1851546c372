"""The queues in which a Python program's work may still be after its calls have returned."""

import sys

MYPY = False
if MYPY:
    from typing import Any, Callable  # noqa: F401

_CUDA_STATEMENTS = (
    ("torch", "torch.cuda.synchronize()"),
    ("cupy", "cupy.cuda.Device().synchronize()"),
    ("numba", "numba.cuda.synchronize()"),
    ("tensorflow", "tf.test.experimental.sync_devices()"),
)


class Queue(object):
    """`wait()` returns once it is empty. A user would write `statement` for that."""

    def __init__(self, owner, statement, wait):
        # type: (str, str, Callable[[], Any]) -> None
        self.owner, self.statement, self.wait = owner, statement, wait


class Queues(object):
    """Those of what was loaded at the last `look()`, each before the one that it feeds."""

    def __init__(self):
        # type: () -> None
        self._found = [None, None, None]  # type: list[Queue | None]
        self.known = []  # type: list[Queue]

    def look(self):
        # type: () -> None
        self._found = [old or find() for old, find in zip(self._found, (_mxnet, _jax, _cuda))]
        self.known = [queue for queue in self._found if queue]

    def wait(self):
        # type: () -> None
        for queue in self.known:
            queue.wait()


def _imported(name):
    # type: (str) -> Any
    module = sys.modules.get(name)
    return None if getattr(getattr(module, "__spec__", None), "_initializing", False) else module


def _mxnet():
    # type: () -> Queue | None
    wait = getattr(getattr(_imported("mxnet"), "nd", None), "waitall", None)
    return Queue("MXNet", "mx.nd.waitall()", wait) if wait else None


def _jax():
    # type: () -> Queue | None
    """JAX queues work on the processor too. It has no call that waits for all of it, but a device
    computes in order, so a trifle at the back of each one's queue does."""
    jax, bridge = _imported("jax"), sys.modules.get("jax._src.xla_bridge")
    if not (jax and getattr(bridge, "_backends", None)):  # asking for devices would start them
        return None
    with jax.ensure_compile_time_eval(), jax.transfer_guard("allow"):
        zeros = [jax.device_put(0, device) for device in jax.local_devices()]
    trifles = [(jax.jit(lambda x: x + 1).lower(zero).compile(), zero) for zero in zeros]

    def wait():
        # type: () -> None
        for trifle, zero in trifles:
            trifle(zero).block_until_ready()

    return Queue("JAX", "jax.block_until_ready(result)", wait)


def _cuda():
    # type: () -> Queue | None
    """Every framework goes through the driver, so that is asked, and only if it is loaded."""
    with open("/proc/self/maps", "rb") as maps:
        if b"/libcuda.so" not in maps.read():
            return None
    statements = [statement for name, statement in _CUDA_STATEMENTS if name in sys.modules]
    return Queue("the GPU", (statements + ["cudaDeviceSynchronize()"])[0], _Driver().wait)


class _Driver(object):
    """Waits for every stream of the contexts that exist, and makes none."""

    def __init__(self):
        # type: () -> None
        import ctypes

        self.c, self.cuda = ctypes, ctypes.CDLL("libcuda.so.1")

    def wait(self):
        # type: () -> None
        c, cuda = self.c, self.cuda
        count, current, primary = c.c_int(0), c.c_void_p(), c.c_void_p()
        device, flags, is_active = c.c_int(), c.c_uint(), c.c_int()
        if cuda.cuDeviceGetCount(c.byref(count)):  # the program hasn't started the driver
            return
        cuda.cuCtxGetCurrent(c.byref(current))
        if current.value:  # which need not be a primary one, as in PyCUDA
            self._check(cuda.cuCtxSynchronize())
        for number in range(count.value):
            cuda.cuDeviceGet(c.byref(device), number)
            failed = cuda.cuDevicePrimaryCtxGetState(device, c.byref(flags), c.byref(is_active))
            if failed or not is_active.value:
                continue
            self._check(cuda.cuDevicePrimaryCtxRetain(c.byref(primary), device))
            try:
                if primary.value != current.value:
                    self._wait_for(primary)
            finally:
                cuda.cuDevicePrimaryCtxRelease(device)

    def _wait_for(self, context):
        # type: (Any) -> None
        self._check(self.cuda.cuCtxPushCurrent_v2(context))
        status = self.cuda.cuCtxSynchronize()
        self.cuda.cuCtxPopCurrent_v2(self.c.byref(self.c.c_void_p()))
        self._check(status)

    def _check(self, status):
        # type: (int) -> None
        """A kernel that faults ends early, which must not pass for speed."""
        if status:
            raise RuntimeError("CUDA error %d while waiting for the GPU" % status)
