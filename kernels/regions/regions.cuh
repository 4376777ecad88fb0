// ROI align: where a box's samples lie. engine/sampling.py places them by the same arithmetic, so none of it is fused.
#pragma once
#include "support/pack.cuh"

// Neighbouring cells, and bins, are `spacing` elements apart: 1 with channels first, and `channels` with them last.
struct Regions {
    double scale, offset;
    Index images, boxes, channels, samples, aligned;
    Index cells, all_bins, spacing;
    Index size[RANK], bins[RANK];

    DEVICE Index at(Index first, Index channel, Index length) const {
        return CHANNELS_LAST ? first * length * channels + channel : (first * channels + channel) * length;
    }
};

// Corners are scaled in the boxes' own type.
DEVICE double rounded(double value) { return cast<double>(cast<Accumulator>(value)); }

// One axis of one box. Its samples are numbered from `first`, which is where they come near the input.
struct Side {
    double start, length, samples, first;
    Index size, bins, most;

    DEVICE Side(const Regions& r, const Accumulator* box, int a) : size(r.size[a]), bins(r.bins[a]) {
        auto corner = [&](int i) { return rounded(rounded(__dmul_rn(cast<double>(box[i]), r.scale)) - r.offset); };
        start = corner(RANK - a), length = rounded(corner(2 * RANK - a) - start);
        if (is_finite() && !r.aligned && length < 1) length = 1;
        samples = r.samples ? r.samples : -floor(-rounded(length / bins));
        first = r.samples ? 0 : floor(__dmul_rn((-1 - start) / length, samples * bins)) - 1;
        if (!(first > 0)) first = 0;
        most = r.samples ? bins * r.samples : 2 * size + bins + 8;  // they are at least half a cell apart
    }
    DEVICE bool is_finite() const { return length - length == 0; }

    DEVICE Index first_of(Index bin) const {
        double number = __dmul_rn(bin, samples) - first;
        return number > 0 ? number < most ? Index(number) : most : 0;
    }

    // Calls visit(cell, weight) for the two cells around each of the bin's samples, from the lowest sample up.
    template <class Visit>
    DEVICE void for_each_share(Index bin, Visit visit) const {
        Index begin = first_of(bin), end = first_of(bin + 1);
        for (Index i = begin; i < end; ++i) {
            double number = first + (length < 0 ? begin + end - 1 - i : i);
            double place = start + (2 * number + 1) * length / (2 * (samples * bins));
            if (!(place >= -1 && place <= size)) continue;
            place = place < 0 ? 0 : place > size - 1 ? size - 1 : place;
            double fraction = place - Index(place);
            visit(Index(place), (1 - fraction) / samples);
            if (fraction > 0) visit(Index(place) + 1, fraction / samples);
        }
    }
};

// The box's image, or -1 if it has none or is not finite. Raising would need the host to wait.
DEVICE Index image_of(const Regions& r, const Accumulator* box) {
    double image = cast<double>(box[0]);
    bool is_right = image >= 0 && image < r.images;
#pragma unroll
    for (int a = 0; a < RANK; ++a) is_right &= Side(r, box, a).is_finite();
    return is_right ? Index(image) : -1;
}

// Going forward, adds an input to the output's sum. For the gradient, adds the output's share to that input.
template <class Target, class Number>
DEVICE void add_term(const Value* source, Target* target, Index input, Index output, Number weight, Number& sum) {
    if constexpr (BACKWARD) atomicAdd(&target[input], cast<Target>(multiply(cast<Number>(source[output]), weight)));
    else sum = multiply_add(cast<Number>(source[input]), weight, sum);
}
