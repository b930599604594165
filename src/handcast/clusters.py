"""Sending joblib's work to a Dask or a Ray cluster."""

import os
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from importlib.util import find_spec
from typing import Any

from joblib import parallel_config

from handcast.errors import HandcastError


@contextmanager
def on_cluster(address: str | None) -> Iterator[None]:
    """`tcp://` and `tls://` are Dask's schedulers. `ray://` is Ray's, and `ray` is this machine's cluster."""
    if address is None:
        yield
        return
    extra = {"tcp": "dask", "tls": "dask", "ray": "ray"}.get(address.partition("://")[0])
    if extra is None:
        raise HandcastError(f"the cluster is {address}; give tcp://HOST:PORT for Dask, or ray://HOST:PORT or ray")
    if find_spec("ray" if extra == "ray" else "distributed") is None:
        raise HandcastError(f"this cluster needs another package; pip install 'handcast[{extra}]'")
    with ExitStack() as stack:
        try:
            backend = (_ray if extra == "ray" else _dask)(address, stack)
        except (OSError, ValueError) as error:
            raise HandcastError(f"the cluster at {address} does not answer ({error}); check the address") from error
        with parallel_config(backend):
            yield


class _Remote:
    def effective_n_jobs(self, n_jobs: int) -> int:
        """With one worker, joblib would do the work in this process."""
        return max(2, super().effective_n_jobs(n_jobs))  # type: ignore[misc]


def _dask(address: str, stack: ExitStack) -> Any:
    from distributed import Client
    from joblib._dask import DaskDistributedBackend

    class Backend(_Remote, DaskDistributedBackend):
        def submit(self, func: Any, callback: Any = None) -> Any:
            """Joblib's own never hears of a task that Dask gave up on, and waits for ever."""
            future = super().submit(func, callback)
            future.add_done_callback(lambda done: done.exception() and callback(done.exception()))
            return future

        def retrieve_result_callback(self, out: Any) -> Any:
            if isinstance(out, BaseException):
                raise out
            return super().retrieve_result_callback(out)

    return Backend(client=stack.enter_context(Client(address, timeout=10, set_as_default=False)))


def _ray(address: str, stack: ExitStack) -> Any:
    os.environ.setdefault("RAY_USAGE_STATS_ENABLED", "0")
    import ray
    from ray.util.joblib.ray_backend import RayBackend

    class Backend(_Remote, RayBackend):
        pass

    if not ray.is_initialized():
        ray.init("auto" if address == "ray" else address, logging_level="error")
        stack.callback(ray.shutdown)
    return Backend(ray_remote_args={"num_cpus": 1})
