#include "layer.h"
#include <algorithm>
#include <mshadow/base.h>
#if MXNET_USE_CUDA
#include <thrust/device_ptr.h>  // as a file that nvcc doesn't compile does from 0.9 on
#endif

int OnCpu(const float *image, const float *weights, float *results) {
  std::fill(results, results + 2 * kSide, 0);
  for (int at = 0; at < kSide * kSide; at++) {
    float value = 0;
    for (int tap = 0; tap < 9; tap++) {
      int y = at / kSide + tap / 3 - 1, x = at % kSide + tap % 3 - 1;
      if (y >= 0 && y < kSide && x >= 0 && x < kSide) value += weights[tap] * image[y * kSide + x];
    }
    results[at / kSide] += value;
    results[kSide + at / kSide] += value > 0;
  }
  std::sort(results, results + kSide);
  return 0;
}

extern "C" int MXForward(int on_gpu, const float *image, const float *weights, float *results) {
  int status = 0;
  for (int round = 0; round < 50 * MSHADOW_COST && !status; round++) {
#if MXNET_USE_CUDA
    status = (on_gpu ? OnGpu : OnCpu)(image, weights, results);
#else
    status = on_gpu || OnCpu(image, weights, results);
#endif
  }
  return status;
}
