// Stands in front of a kernel written in Python, and gives PyTorch's own kernel the calls that Python has declined
// before. Python makes every decision; this only remembers. To decline is never wrong, so a hash will do for a call.

#include <ATen/Context.h>
#include <ATen/Parallel.h>
#include <ATen/core/dispatch/Dispatcher.h>

#include <atomic>
#include <optional>
#include <utility>

namespace {

// gate.py's Counts.
struct Counts {
    std::atomic<uint64_t> served, handed_back;
};

constexpr size_t SLOTS = 1 << 16;
std::atomic<uint64_t> declined[SLOTS];  // the last call declined of those whose hash leads here
thread_local uint64_t being_asked;      // the call that Python is looking at

struct Hash {
    uint64_t value;

    void add(uint64_t word) {
        value = (value ^ word) * 0x9e3779b97f4a7c15;
        value ^= value >> 29;
    }

    void add(c10::IntArrayRef words) {
        add(words.size());
        for (int64_t word : words) add(word);
    }

    // False for what has no plain sizes, which ndpool never serves.
    bool add(const at::Tensor& tensor) {
        if (!tensor.defined() || tensor.is_nested() || tensor.layout() != at::kStrided) return false;
        if (tensor.key_set().has(c10::DispatchKey::Python)) return false;
        if (tensor.unsafeGetTensorImpl()->has_symbolic_sizes_strides()) return false;
        add(tensor.key_set().raw_repr());
        add(tensor.sizes());
        add(tensor.strides());
        add(static_cast<uint64_t>(tensor.scalar_type()));
        add(tensor.requires_grad() && c10::GradMode::is_enabled());
        return true;
    }

    bool add_argument(const c10::IValue& argument) {
        if (argument.isTensor()) return add(argument.toTensor());
        if (argument.isList()) {
            add(argument.toListRef().size());
            for (const auto& item : argument.toListRef())
                if (!add_argument(item)) return false;
            return true;
        }
        add(argument.isInt() ? argument.toInt() : argument.isBool() ? argument.toBool() : -1);
        return argument.isInt() || argument.isBool() || argument.isNone();
    }
};

struct Gate : c10::OperatorKernel {
    c10::OperatorHandle op;
    c10::DispatchKey key;
    c10::SafeKernelFunction pytorchs;
    std::optional<c10::SafeKernelFunction> ours;
    std::optional<c10::RegistrationHandleRAII> registration;
    Counts& counts;
    const std::atomic<int>& forcing_blocks;
    uint64_t serial;  // a new gate knows nothing of what earlier ones saw

    Gate(c10::OperatorHandle op, c10::DispatchKey key, Counts& counts, const std::atomic<int>& forcing_blocks,
         uint64_t serial)
        : op(op), key(key), pytorchs(current()), counts(counts), forcing_blocks(forcing_blocks), serial(serial) {}

    c10::SafeKernelFunction current() const {
        return op.getComputedKernelForDispatchKey(c10::isAliasDispatchKey(key) ? c10::DispatchKey::CPU : key);
    }

    // Zero for a call that is not to be remembered.
    uint64_t hash_of(c10::DispatchKeySet keys, const torch::jit::Stack& stack) const {
        Hash hash{serial};
        hash.add(keys.raw_repr());
        hash.add(at::get_num_threads());
        hash.add(at::globalContext().deterministicAlgorithms());
        for (const auto& argument : torch::jit::last(stack, op.schema().arguments().size()))
            if (!hash.add_argument(argument)) return 0;
        return hash.value;
    }

    void operator()(const c10::OperatorHandle&, c10::DispatchKeySet keys, torch::jit::Stack* stack) {
        const uint64_t call = forcing_blocks ? 0 : hash_of(keys, *stack);
        if (call && declined[call % SLOTS] == call) {
            const uint64_t before = counts.served + counts.handed_back;
            pytorchs.callBoxed(op, keys, stack);
            // A composed operator's call was counted already, if one of its parts came to a gate.
            if (counts.served + counts.handed_back == before) ++counts.handed_back;
            return;
        }
        struct Restore {
            uint64_t outer;
            ~Restore() { being_asked = outer; }
        } restore{std::exchange(being_asked, call)};
        ours->callBoxed(op, keys, stack);
    }
};

struct Silence : c10::WarningHandler {
    void process(const c10::Warning&) override {}
};

}  // namespace

extern "C" {

// Before the Python kernel is registered, to find PyTorch's.
Gate* prepare(const char* name, const char* key, Counts* counts, const std::atomic<int>* forcing_blocks) {
    static Hash serials{1};
    serials.add(1);
    auto op = c10::Dispatcher::singleton().findSchemaOrThrow(name, "");
    return new Gate(op, c10::parseDispatchKey(key), *counts, *forcing_blocks, serials.value);
}

// After it. The dispatcher owns the gate from here on.
void install(Gate* gate) {
    Silence silence;
    c10::WarningUtils::WarningHandlerGuard guard(&silence);
    gate->ours = gate->current();
    auto kernel = c10::KernelFunction::makeFromBoxedFunctor(std::unique_ptr<Gate>(gate));
    gate->registration = c10::Dispatcher::singleton().registerImpl(gate->op.operator_name(), gate->key,
                                                                   std::move(kernel), std::nullopt, nullptr, "ndpool");
}

void uninstall(Gate* gate) {
    auto ends_with_this_block = std::move(gate->registration);
}

void remember() {
    if (being_asked) declined[being_asked % SLOTS] = being_asked;
}
}
