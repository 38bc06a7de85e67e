"""Launching PTX or a cubin on a real GPU, with run_kernel's kind of arguments."""

import ctypes

import numpy as np

from halotile.check import Output
from halotile.runtime import cuda


def launch(code, symbol, grid, block, args, shared=0, cooperative=False):
    device, api = cuda.get_device(0), cuda.driver()
    args = [arg.array if isinstance(arg, Output) else arg for arg in args]
    views = {
        id(arg): device.upload(arg.reshape(-1).view(np.uint8)) for arg in args if isinstance(arg, np.ndarray)
    }
    values = [np.array(np.uint64(views[id(arg)].pointer) if id(arg) in views else arg) for arg in args]
    table = (ctypes.c_void_p * len(values))(*(value.ctypes.data for value in values))
    extents = [extent for given in (grid, block) for extent in (*np.atleast_1d(given).tolist(), 1, 1)[:3]]
    with device.current():
        function = cuda.checked(
            api.cuModuleGetFunction(cuda.checked(api.cuModuleLoadData(code + b"\0")), symbol.encode())
        )
        common = function, *extents, shared, 0, ctypes.addressof(table)
        cuda.checked(
            api.cuLaunchCooperativeKernel(*common) if cooperative else api.cuLaunchKernel(*common, 0)
        )
    device.synchronize(0)
    for arg in args:
        if id(arg) in views:
            arg.reshape(-1).view(np.uint8)[:] = device.download(views[id(arg)])
