// FUNCTIONS lists calls such as `X(sin(x))`. Each fills one row of `results`.
template <class Real> __global__ void evaluate(const Real *xs, const Real *ys, Real *results) {
    unsigned index = blockIdx.x * blockDim.x + threadIdx.x, count = gridDim.x * blockDim.x;
    Real x = xs[index], y = ys[index];
#define X(call) results[index] = call, index += count;
    FUNCTIONS
}

template __global__ void evaluate(const REAL *, const REAL *, REAL *);
