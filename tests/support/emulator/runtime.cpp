// Runs a kernel's blocks one after another, each thread on a stack of its own, in shuffled order.
//
// Kernels are compiled with g++'s thread and undefined-behaviour instrumentation but linked to the
// hooks at the end of this file, not to the sanitizers. So every load and store comes here first.
#undef _FORTIFY_SOURCE  // it forbids longjmp between stacks
#include <dlfcn.h>
#include <setjmp.h>
#include <ucontext.h>

#include <algorithm>
#include <cstdio>
#include <numeric>
#include <random>

#include "memory_checker.h"

constexpr unsigned MAX_THREADS = 1024, STACK_BYTES = 128 * 1024, SHARED_BYTES = 48 * 1024;

extern "C" {
struct { unsigned thread, block, threads, blocks; } emulator_builtins;
alignas(16) char shared_memory[SHARED_BYTES];
}

namespace {

struct Thread {
    jmp_buf resume;
    bool started;
    void* barrier;  // where it waits, or null once it has returned
};

Thread threads[MAX_THREADS];
alignas(64) char stacks[MAX_THREADS][STACK_BYTES];
jmp_buf scheduler;
bool in_kernel;

void (*entry)(void**);
void** arguments;
std::vector<Region> regions;
uint32_t interval, block_start;
uint32_t voted[2];  // the last even and odd intervals that ended with a true predicate
char error[200];

void yield(void* barrier) {
    Thread& me = threads[emulator_builtins.thread];
    me.barrier = barrier;
    if (!_setjmp(me.resume)) _longjmp(scheduler, 1);
}

void fail(const char* what) {
    snprintf(error, sizeof error, "%s (block %u, thread %u)", what, emulator_builtins.block, emulator_builtins.thread);
    if (in_kernel) yield(nullptr);
}

// A stack is set up once per launch, and then serves the same thread of every block.
void thread_main() {
    for (;;) {
        entry(arguments);
        yield(nullptr);
    }
}

void run_until_barrier(unsigned index) {
    emulator_builtins.thread = index;
    in_kernel = true;
    if (!_setjmp(scheduler)) {
        if (threads[index].started) _longjmp(threads[index].resume, 1);
        threads[index].started = true;
        static ucontext_t context;
        getcontext(&context);
        context.uc_stack = {stacks[index], 0, STACK_BYTES};
        makecontext(&context, thread_main, 0);
        setcontext(&context);
    }
    in_kernel = false;
}

void run_block(const std::vector<unsigned>& order) {
    block_start = interval + 1;
    do {
        ++interval;
        for (unsigned index : order) {
            run_until_barrier(index);
            if (*error) return;
            if (threads[index].barrier != threads[order[0]].barrier) return fail("divergent barrier");
        }
    } while (threads[order[0]].barrier);
}

void check(void* pointer, uint64_t size, Access access) {
    uint64_t address = uint64_t(pointer);
    if (!in_kernel || address - uint64_t(stacks[emulator_builtins.thread]) < STACK_BYTES) return;
    if (address - uint64_t(&emulator_builtins) < sizeof emulator_builtins) return;
    for (Region& region : regions) {
        if (!region.holds(address, size)) continue;
        Moment now = {emulator_builtins.block * emulator_builtins.threads + emulator_builtins.thread + 1, interval};
        if (const char* problem = region.check(address, size, access, now, block_start)) fail(problem);
        return;
    }
    Dl_info here, kernel;
    bool is_constant = access == READ && dladdr(pointer, &here) && dladdr((void*)entry, &kernel) &&
                       here.dli_fbase == kernel.dli_fbase;
    if (!is_constant) fail(access == READ ? "out-of-bounds read" : "out-of-bounds write");
}

}  // namespace

extern "C" {

// Returns an empty string, or the first thing that went wrong.
const char* emulator_launch(void (*kernel)(void**), void** kernel_arguments, unsigned blocks, unsigned block_threads,
                            unsigned shared_bytes, Array* arrays, unsigned array_count) {
    entry = kernel;
    arguments = kernel_arguments;
    emulator_builtins = {0, 0, block_threads, blocks};
    interval = *error = voted[0] = voted[1] = 0;

    Array shared = {uint64_t(shared_memory), shared_bytes, true, true, 0, 0};
    regions = {Region(&shared, true)};
    for (unsigned i = 0; i < array_count; ++i) regions.emplace_back(&arrays[i], false);

    std::vector<unsigned> order(block_threads);
    std::iota(order.begin(), order.end(), 0);
    std::shuffle(order.begin(), order.end(), std::mt19937(blocks));
    for (Thread& thread : threads) thread.started = false;

    for (; emulator_builtins.block < blocks && !*error; ++emulator_builtins.block) run_block(order);
    for (const Region& region : regions)
        if (!*error && !region.is_complete()) snprintf(error, sizeof error, "unwritten output");
    regions.clear();
    return error;
}

void __syncthreads() { yield(__builtin_return_address(0)); }
int __syncthreads_or(int predicate) {
    uint32_t mine = interval;
    if (predicate) voted[mine % 2] = mine;
    yield(__builtin_return_address(0));
    return voted[mine % 2] == mine;
}
void emulator_atomic(void* address, unsigned long size) { check(address, size, ATOMIC); }

#define ACCESS_HOOKS(size)                                            \
    void __tsan_read##size(void* p) { check(p, size, READ); }         \
    void __tsan_write##size(void* p) { check(p, size, WRITE); }
ACCESS_HOOKS(1) ACCESS_HOOKS(2) ACCESS_HOOKS(4) ACCESS_HOOKS(8) ACCESS_HOOKS(16)
void __tsan_read_range(void* p, unsigned long size) { check(p, size, READ); }
void __tsan_write_range(void* p, unsigned long size) { check(p, size, WRITE); }
void __tsan_init() {}

#define FAULT_HOOK(name, message) void __ubsan_handle_##name##_abort() { fail(message); }
FAULT_HOOK(type_mismatch_v1, "misaligned access")
FAULT_HOOK(out_of_bounds, "array index out of range")
FAULT_HOOK(add_overflow, "signed overflow")
FAULT_HOOK(sub_overflow, "signed overflow")
FAULT_HOOK(mul_overflow, "signed overflow")
FAULT_HOOK(negate_overflow, "signed overflow")
FAULT_HOOK(divrem_overflow, "division by zero")

}  // extern "C"
