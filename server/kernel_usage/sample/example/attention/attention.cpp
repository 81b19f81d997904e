// Checks attention kernels against the processor: tile_example_attention [d64 d128_dropout ...]
// It has no kernel of its own: they are all in the libraries that it links.
#include "mini_tile/attention.hpp"

using namespace mini_tile;

constexpr int kLanes = 256, kSteps = 5, kMostLive = 256;
static float in[kLanes * kMostLive], out[kLanes];

static float expected(int lane, int live)
{
    float row[kMostLive], sum = 0;
    for(int i = 0; i < live; ++i)
        row[i] = in[lane * live + i];
    for(int step = 0; step < kSteps; ++step)
        for(int i = 0; i < live; ++i)
            row[i] = row[i] * in[step + kLanes - 1 - lane] + row[(i + 1) % live];
    for(int i = 0; i < live; ++i)
        sum += row[i];
    return sum;
}

template <int HeadDim, bool Dropout>
static int count_wrong(const char* name, int argc, char** argv, Arguments on_device)
{
    bool is_chosen = argc == 1;
    for(int i = 1; i < argc; ++i)
        is_chosen |= __builtin_strcmp(argv[i], name) == 0;
    if(!is_chosen)
        return 0;
    attention<HeadDim, Dropout>(on_device);
    (void)hipMemcpy(out, on_device.out, sizeof out, hipMemcpyDeviceToHost);
    int wrong = 0;
    for(int lane = 0; lane < kLanes; ++lane)
    {
        const float right = expected(lane, HeadDim * AttentionTraits<Dropout>::kCopies);
        wrong += !(__builtin_fabsf(out[lane] - right) <= 1e-4f * right);
    }
    __builtin_printf("%s: %d of %d values are wrong\n", name, wrong, kLanes);
    return wrong;
}

int main(int argc, char** argv)
{
    for(int i = 0; i < kLanes * kMostLive; ++i)
        in[i] = (i * 37 % 101) / 101.0f;
    void *device_in, *device_out;
    (void)hipMalloc(&device_in, sizeof in);
    (void)hipMalloc(&device_out, sizeof out);
    (void)hipMemcpy(device_in, in, sizeof in, hipMemcpyHostToDevice);
    const Arguments a{static_cast<float*>(device_in), static_cast<float*>(device_out), kSteps};
    int wrong = count_wrong<32, false>("d32", argc, argv, a);
    wrong += count_wrong<32, true>("d32_dropout", argc, argv, a);
    wrong += count_wrong<64, false>("d64", argc, argv, a);
    wrong += count_wrong<64, true>("d64_dropout", argc, argv, a);
    wrong += count_wrong<128, false>("d128", argc, argv, a);
    wrong += count_wrong<128, true>("d128_dropout", argc, argv, a);
    return wrong > 0;
}
