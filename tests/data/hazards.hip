// Loads in inline assembly, which the compiler does not wait for, in the ways that CK writes them.
#define KERNEL extern "C" __attribute__((global)) __attribute__((amdgpu_flat_work_group_size(64, 64)))
#define INLINE __attribute__((device, always_inline)) inline

#if defined(__GFX12__)
#define WAIT_FOR_MEMORY "s_wait_loadcnt 0"
#define WAIT_FOR_LDS "s_wait_dscnt 0"
#else
#define WAIT_FOR_MEMORY "s_waitcnt vmcnt(0)"
#define WAIT_FOR_LDS "s_waitcnt lgkmcnt(0)"
#endif
#if defined(__GFX11__) || defined(__GFX12__)
#define LOAD "global_load_b128"
#define LOAD_LDS "ds_load_b128"
#else
#define LOAD "global_load_dwordx4"
#define LOAD_LDS "ds_read_b128"
#endif

using Four = float __attribute__((ext_vector_type(4)));

INLINE int lane() { return __builtin_amdgcn_workitem_id_x(); }

INLINE Four load(const Four* from)
{
    Four value;
    asm volatile(LOAD " %0, %1, off" : "=v"(value) : "v"(from) : "memory");
    return value;
}

// Naming the value keeps the compiler from using it any earlier.
INLINE void wait_for(Four& value) { asm volatile(WAIT_FOR_MEMORY : "+v"(value) : : "memory"); }

template <int Count>
INLINE void copy_tile(const Four* in, Four* out)
{
    Four tile[Count];
#pragma unroll
    for(int i = 0; i < Count; ++i)
        tile[i] = load(in + lane());
    asm volatile(WAIT_FOR_MEMORY : : : "memory");
#pragma unroll
    for(int i = 0; i < Count; ++i)
        asm volatile("; %0 is used" : : "v"(tile[i]));
}

#ifndef TILE
#define TILE 8
#endif
// A large tile does not fit into the registers, and is spilled before the wait.
KERNEL __attribute__((amdgpu_waves_per_eu(8))) void tile(const Four* in, Four* out)
{
    copy_tile<TILE>(in, out);
}

#ifdef ALL_KERNELS
KERNEL void never_waits(const Four* in, Four* out) { out[lane()] = load(in + lane()); }

KERNEL void waits_for_the_wrong_counter()
{
    Four value;
    asm volatile(LOAD_LDS " %0, %1" : "=v"(value) : "v"(lane() * 16) : "memory");
    wait_for(value);
    asm volatile("; %0 is used" : : "v"(value * 3));
}

KERNEL void waits_for_lds(Four* out)
{
    Four value;
    asm volatile(LOAD_LDS " %0, %1" : "=v"(value) : "v"(lane() * 16) : "memory");
    asm volatile(WAIT_FOR_LDS : "+v"(value) : : "memory");
    out[lane()] = value;
}

KERNEL void waits_in_one_branch(const Four* in, Four* out, int mode)
{
    Four value = load(in + lane());
    if(mode)
        asm volatile(WAIT_FOR_MEMORY : : : "memory");
    asm volatile("" : "+v"(value));
    out[lane()] = value;
}

KERNEL void waits_in_both_branches(const Four* in, Four* out, int mode)
{
    Four value = load(in + lane());
    if(mode)
        asm volatile("s_sleep 1\n" WAIT_FOR_MEMORY : : : "memory");
    else
        asm volatile("s_sleep 2\n" WAIT_FOR_MEMORY : : : "memory");
    asm volatile("" : "+v"(value));
    out[lane()] = value;
}

__attribute__((device, noinline)) void copy_too_early(const Four* in, Four* out)
{
    *out = load(in);
}

KERNEL void calls(const Four* in, Four* out) { copy_too_early(in + lane(), out + lane()); }
#endif

#ifdef ORDINARY_LOADS
// The compiler counts for these itself. On gfx9 the stores between them move its counts.
KERNEL void ordinary(const int* __restrict__ in, int* __restrict__ out)
{
    __attribute__((shared)) int shared[4096];
    int values[6];
#pragma unroll
    for(int i = 0; i < 6; ++i)
    {
        values[i] = in[lane() + 64 * i];
        __builtin_amdgcn_sched_barrier(0);
        out[lane() + 64 * i] = lane();
        __builtin_amdgcn_sched_barrier(0);
    }
#pragma unroll
    for(int i = 0; i < 6; ++i)
    {
        shared[lane() + 512 * i] = values[i];
        __builtin_amdgcn_sched_barrier(0);
    }
#pragma unroll
    for(int i = 0; i < 6; ++i)
    {
        values[i] = shared[(lane() ^ 1) + 512 * i];
        __builtin_amdgcn_sched_barrier(0);
    }
#pragma unroll
    for(int i = 0; i < 6; ++i)
    {
        out[lane() + 512 + 64 * i] = values[i];
        __builtin_amdgcn_sched_barrier(0);
    }
}
#endif
