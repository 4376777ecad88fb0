// Decides whether one access to global or shared memory is allowed, given all the earlier ones.
#pragma once
#include <cstdint>
#include <vector>

enum Access { READ, WRITE, ATOMIC };

// Threads and barrier intervals are both numbered from 1 over the whole launch.
struct Moment {
    uint32_t thread = 0, interval = 0;
};

// An array as Python describes it, and the traffic that it gets back.
struct Array {
    uint64_t address, bytes;
    uint64_t writable, uninitialised;
    uint64_t sectors, loads;
};

class Region {
public:
    Region(Array* array, bool shared) : array(array), shared(shared) {
        if (array->writable) history.resize(array->bytes);
        for (auto& visits : sector_visits) visits.resize(array->bytes / SECTOR + 2);
    }

    bool holds(uint64_t address, uint64_t size) const {
        return address >= array->address && address + size <= array->address + array->bytes;
    }

    // Returns what is wrong, or null. `block_start` is the running block's first interval.
    const char* check(uint64_t address, uint64_t size, Access access, Moment now, uint32_t block_start) {
        count_sectors(address, size, access, block_start);
        array->loads += access == READ;
        if (!array->writable) {
            if (access != READ) return "write to an input";
            return array->uninitialised ? "read of unwritten global memory" : nullptr;
        }
        // Only a barrier orders two threads, and nothing orders two blocks. Shared memory is new in each block.
        auto unordered = [&](Moment then) {
            if (then.thread == 0 || then.thread == now.thread) return false;
            return then.interval == now.interval || (!shared && then.interval < block_start);
        };
        for (uint64_t offset = address - array->address; size > 0; --size, ++offset) {
            Byte& byte = history[offset];
            bool written = shared ? byte.write.interval >= block_start : byte.write.thread || !array->uninitialised;
            if (access != WRITE && !written)
                return shared ? "read of unwritten shared memory" : "read of unwritten global memory";
            if (unordered(byte.write) || (access != READ && unordered(byte.read)) ||
                (access != ATOMIC && unordered(byte.atomic)))
                return shared ? "race in shared memory" : "race in global memory";
            // Keep a moment that is still unordered: it conflicts with more than the new one would.
            Moment& latest = access == READ ? byte.read : access == WRITE ? byte.write : byte.atomic;
            if (!unordered(latest)) latest = now;
        }
        return nullptr;
    }

    bool is_complete() const {
        if (shared || !array->writable || !array->uninitialised) return true;
        for (const Byte& byte : history)
            if (byte.write.thread == 0) return false;
        return true;
    }

private:
    static constexpr uint64_t SECTOR = 32;
    struct Byte { Moment read, write, atomic; };

    // A sector counts once per block and direction, as if each block had a perfect cache of its own.
    void count_sectors(uint64_t address, uint64_t size, Access access, uint32_t block_start) {
        for (uint64_t sector = address / SECTOR; sector <= (address + size - 1) / SECTOR; ++sector) {
            uint32_t& visit = sector_visits[access != READ][sector - array->address / SECTOR];
            array->sectors += visit != block_start;
            visit = block_start;
        }
    }

    Array* array;
    bool shared;
    std::vector<Byte> history;
    std::vector<uint32_t> sector_visits[2];
};
