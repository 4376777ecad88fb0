// What CUDA gives a kernel, for g++. Included ahead of the unmodified kernel source.
#pragma once

#define __global__
#define __device__
#define __launch_bounds__(...)
#define __forceinline__ inline
// Only `extern __shared__ ... shared_memory[]` is modelled. Anything else fails to compile or link.
#define __shared__ __attribute__((visibility("default"), weak))

#define memcpy __builtin_memcpy
#define fma __builtin_fma
#define fmaf __builtin_fmaf
#define fabs __builtin_fabs
#define floor __builtin_floor
#define rint __builtin_rint
#define pow __builtin_pow
#define sqrt __builtin_sqrt

struct Dim { unsigned x; };  // launches are one-dimensional
struct Builtins { Dim thread, block, threads, blocks; };
extern "C" Builtins emulator_builtins;
#define threadIdx emulator_builtins.thread
#define blockIdx emulator_builtins.block
#define blockDim emulator_builtins.threads
#define gridDim emulator_builtins.blocks

extern "C" void __syncthreads();
extern "C" int __syncthreads_or(int predicate);
extern "C" void emulator_atomic(void* address, unsigned long size);

inline int min(int a, int b) { return b < a ? b : a; }
inline int max(int a, int b) { return a < b ? b : a; }
inline long long min(long long a, long long b) { return b < a ? b : a; }
inline long long max(long long a, long long b) { return a < b ? b : a; }
inline double __dmul_rn(double a, double b) { return a * b; }
inline unsigned __umulhi(unsigned a, unsigned b) { return (unsigned long long)a * b >> 32; }

#define UNCHECKED __attribute__((no_sanitize("thread"), noinline))

template <class T>
UNCHECKED T atomicAdd(T* address, T value) {
    emulator_atomic(address, sizeof(T));
    T old = *address;
    *address = old + value;
    return old;
}

template <class T>
UNCHECKED T atomicMax(T* address, T value) {
    emulator_atomic(address, sizeof(T));
    T old = *address;
    *address = old < value ? value : old;
    return old;
}

namespace emulator {

// The compiler reports each parameter as three numbers: how it is passed, its kind, and its size.
enum Passing { BY_VALUE, READ_POINTER, WRITE_POINTER };

template <class T>
constexpr int kind() {
    if constexpr (__is_class(T)) return sizeof(T) == 2 ? 'f' : 'V';
    else return T(0.5) != 0 ? 'f' : T(-1) < 0 ? 'i' : 'u';
}

template <class T> struct Parameter { static constexpr int passing = BY_VALUE; using Element = T; };
template <class T> struct Parameter<T*> { static constexpr int passing = WRITE_POINTER; using Element = T; };
template <class T> struct Parameter<const T*> { static constexpr int passing = READ_POINTER; using Element = T; };

template <class... P>
UNCHECKED int signature(void (*)(P...), int* out) {
    ((*out++ = Parameter<P>::passing, *out++ = kind<typename Parameter<P>::Element>(),
      *out++ = sizeof(typename Parameter<P>::Element)), ...);
    return sizeof...(P);
}

template <class T>
UNCHECKED T next_argument(void**& arguments) {
    T value;
    memcpy(&value, *arguments++, sizeof value);
    return value;
}

// Braces evaluate the arguments from left to right.
struct InOrder {
    template <class Kernel, class... P>
    InOrder(Kernel kernel, const P&... values) { kernel(values...); }
};

template <class... P>
void call(void (*kernel)(P...), void** arguments) { InOrder{kernel, next_argument<P>(arguments)...}; }

}  // namespace emulator

#define EXPORT_KERNEL(kernel)                                                              \
    extern "C" void emulator_entry(void** arguments) { emulator::call(kernel, arguments); } \
    extern "C" int emulator_signature(int* out) { return emulator::signature(kernel, out); }
