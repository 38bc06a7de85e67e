// nvcc's wheels lack this header. The stand-in runtime ignores both calls.
#pragma once
#include <driver_types.h>

extern "C" cudaError_t cudaProfilerStart();
extern "C" cudaError_t cudaProfilerStop();
