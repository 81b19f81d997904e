// A kernel whose callee needs registers, stack and shared memory that the kernel itself does not.
__device__ __noinline__ float pick(float* data, int n)
{
    __shared__ float staged[512];
    float row[40];
    staged[threadIdx.x] = data[n];
    __syncthreads();
    for(int i = 0; i < 40; ++i)
        row[i] = data[i * n];
    return row[n % 40] + staged[n];
}

extern "C" __global__ void caller(float* data, int n)
{
    __shared__ float staged[512];
    staged[threadIdx.x] = data[1];
    __syncthreads();
    data[0] = pick(data, n) + staged[n];
}
