"""Keeping memory alive for work that is still queued on a GPU.

A framework's allocator sees to its own arrays, on its own stream. This is for the rest: another framework's
arrays, halotile's own copies, and scratch memory that a captured graph would outlive.
"""

import ctypes
import functools
import os
import queue
from typing import Any

from halotile.runtime import shelter
from halotile.runtime.cuda import CudaDevice, checked, driver, even_in_captures

_SEMAPHORE_WORDS = 8  # Room for a sem_t.
_QUEUED: queue.SimpleQueue[tuple[CudaDevice, Any, object]] = queue.SimpleQueue()
_CAPTURED: dict[int, tuple[Any, object]] = {}


def keep(owners: object, device: CudaDevice, stream: int) -> None:
    """Until the stream has done all that is now on it, or until the graph that it is capturing is gone."""
    api = driver()
    with device.current():
        if graph := device.graph_of(stream):
            return _keep_with_graph(owners, graph)
        flags = api.CUevent_flags.CU_EVENT_DISABLE_TIMING | api.CUevent_flags.CU_EVENT_BLOCKING_SYNC
        event = checked(api.cuEventCreate(flags))
        checked(api.cuEventRecord(event, stream))
    _QUEUED.put((device, event, owners))
    _start_releasing(os.getpid())
    return None


@functools.cache
def _start_releasing(process: int) -> None:
    def release_one(device: CudaDevice, event: Any, owners: object) -> None:
        with device.current(), even_in_captures():
            driver().cuEventSynchronize(event)
            driver().cuEventDestroy(event)

    def release_all() -> None:
        while True:
            release_one(*_QUEUED.get())

    shelter.start_thread(release_all)


def _keep_with_graph(owners: object, graph: Any) -> None:
    """The driver posts a semaphore once the graph and its copies are gone. A later capture looks at it.

    A Python callback in its place could be called at exit, or while this thread holds the GIL and waits.
    """
    api, libc = driver(), ctypes.CDLL(None)
    for key, (earlier, _) in list(_CAPTURED.items()):
        if libc.sem_trywait(earlier) == 0:
            del _CAPTURED[key]
    semaphore = (ctypes.c_uint64 * _SEMAPHORE_WORDS)()
    libc.sem_init(semaphore, 0, 0)
    _CAPTURED[id(semaphore)] = semaphore, owners
    post = api.CUhostFn(ctypes.cast(libc.sem_post, ctypes.c_void_p).value)
    no_waiting = api.CUuserObject_flags.CU_USER_OBJECT_NO_DESTRUCTOR_SYNC
    held = checked(api.cuUserObjectCreate(ctypes.addressof(semaphore), post, 1, no_waiting))
    checked(
        api.cuGraphRetainUserObject(graph, held, 1, api.CUuserObjectRetain_flags.CU_GRAPH_USER_OBJECT_MOVE)
    )
