// For kernels that follow a user's indices. The pooled axes arrive flattened into one.
#pragma once
#include "direct/direct.cuh"

// The input element that an output's index names, or -1. Indices outside the input are skipped,
// since raising would need the host to wait.
DEVICE Index indexed_input(const Window& window, long long cell) {
    Index cells = window.g.axis[0].size;
    return cell < 0 || cell >= cells ? -1 : (window.outer * cells + Index(cell)) * window.g.inner + window.inner;
}
