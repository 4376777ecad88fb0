// Rows of odd width are never aligned, but a run of whole rows is one flat stream. A block moves
// such a run between global and shared memory 16 bytes at a time, and only its two ends singly.
#pragma once
#include "support/partial.cuh"

// Calls whole(i) at the start of each aligned group of N elements in `run`, and single(i) on the rest.
template <int N, class Whole, class Single>
DEVICE void for_each_vector(Range run, Whole whole, Single single) {
    int begin = min((run.begin + N - 1) & -N, run.end), end = max(run.end & -N, begin);
    int me = threadIdx.x;
#pragma unroll 2
    for (int i = begin + me * N; i < end; i += blockDim.x * N) whole(i);
    if (me < 2 * N) {
        int i = me < N ? run.begin + me : end + me - N;
        if (i < (me < N ? begin : run.end)) single(i);
    }
}

// Elements `run` of a global array, mirrored in shared memory with the same alignment.
template <class T>
struct Staged {
    static constexpr int PER_CHUNK = sizeof(Chunk) / sizeof(T);
    Range run;
    T* data;  // data[0] is element run.begin

    DEVICE Staged(int byte_offset, Range run)
        : run(run), data(shared_at<T>(byte_offset) + (run.begin & (PER_CHUNK - 1))) {}

    // Complete after finish_copies() and a barrier.
    DEVICE void fetch(const T* global) const {
        for_each_vector<PER_CHUNK>(
            run,
            [&](int i) {
                start_copy(reinterpret_cast<Chunk*>(data + (i - run.begin)),
                           reinterpret_cast<const Chunk*>(global + i));
            },
            [&](int i) { data[i - run.begin] = global[i]; });
    }

    DEVICE void flush(T* global) const {
        for_each_vector<PER_CHUNK>(
            run, [&](int i) { store(global + i, load<PER_CHUNK>(data + (i - run.begin))); },
            [&](int i) { global[i] = data[i - run.begin]; });
    }
};
