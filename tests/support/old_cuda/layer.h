// Each convolves a square image with 3x3 weights. The results are the rows' sums in rising order,
// and then how many of each row's values are positive. Each returns 0 if it worked.
const int kSide = 32;
int OnCpu(const float *image, const float *weights, float *results);
int OnGpu(const float *image, const float *weights, float *results);
