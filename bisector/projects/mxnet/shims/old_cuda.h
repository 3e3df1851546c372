// Comes before every file of MXNet, and gives back what CUDA has dropped since version 8.
#pragma once

#define CUBLAS_DATA_HALF CUDA_R_16F

#ifdef __CUDACC__
// Before the macros below. Old code also counts on headers that these once brought along.
#include <cublas_v2.h>
#include <cuda_fp16.h>
#include <cub/cub.cuh>
#include <thrust/device_ptr.h>
#include <thrust/execution_policy.h>
#include <thrust/functional.h>
#include <thrust/sort.h>

#undef __CUDACC_VER__
#define __CUDACC_VER__ (__CUDACC_VER_MAJOR__ * 10000 + __CUDACC_VER_MINOR__ * 100)

// Until Volta, the threads of a warp moved together. Now each of these must wait for all of them.
#define __all(...) __all_sync(0xffffffffu, __VA_ARGS__)
#define __any(...) __any_sync(0xffffffffu, __VA_ARGS__)
#define __ballot(...) __ballot_sync(0xffffffffu, __VA_ARGS__)
#define __shfl(...) __shfl_sync(0xffffffffu, __VA_ARGS__)
#define __shfl_down(...) __shfl_down_sync(0xffffffffu, __VA_ARGS__)
#define __shfl_up(...) __shfl_up_sync(0xffffffffu, __VA_ARGS__)
#define __shfl_xor(...) __shfl_xor_sync(0xffffffffu, __VA_ARGS__)
// So must the last steps of mshadow's reductions. This is its own switch for barriers there.
#define __DEVICE_EMULATION__
#endif

// Here `cuda::` meant mshadow's namespace, but Thrust now brings a global one of that name.
namespace mshadow { namespace cuda {} }
namespace mxnet { namespace op { namespace mxnet_op { namespace cuda = ::mshadow::cuda; } } }
