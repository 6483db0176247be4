"""A joblib backend whose workers are forked.

joblib's own default starts each worker afresh, which takes a second of imports and a copy of all that the jobs share.
Its forking backend waits for ever for a worker that was killed.
"""

import multiprocessing
from collections.abc import Callable
from concurrent.futures import Future, ProcessPoolExecutor
from typing import Any

from joblib import ParallelBackendBase


class ForkingBackend(ParallelBackendBase):
    supports_retrieve_callback = True

    def effective_n_jobs(self, n_jobs: int) -> int:
        return n_jobs

    def configure(self, n_jobs: int, *, initializer: Callable[..., None], initargs: tuple[Any, ...], **_: Any) -> int:
        self._pool = ProcessPoolExecutor(n_jobs, multiprocessing.get_context("fork"), initializer, initargs)
        return n_jobs

    def submit(self, func: Callable[[], Any], callback: Callable[[Future[Any]], Any]) -> Future[Any]:
        try:
            future = self._pool.submit(func)
        except RuntimeError as error:  # The pool is broken, and joblib must hear of it through a job.
            future = Future()
            future.set_exception(error)
        future.add_done_callback(callback)
        return future

    def retrieve_result_callback(self, future: Future[Any]) -> Any:
        return future.result()

    def terminate(self) -> None:
        self._pool.shutdown(cancel_futures=True)
