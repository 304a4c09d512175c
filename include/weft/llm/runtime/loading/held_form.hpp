// Chooses the dtype in which the loader holds each matrix, and words the notes on those that are not what was asked.
#pragma once

#include <weft/llm/checkpoint/tensors/code_layout.hpp>
#include <weft/llm/checkpoint/tensors/parameter_source.hpp>
#include <weft/llm/runtime/loading/parameter_slot.hpp>

#include <map>
#include <optional>
#include <string>
#include <utility>
#include <vector>

namespace weft::detail::inline WEFT_ISA {

/// How a parameter is held. A vector of floats has none of these.
struct held_form {
    const dtype_entry* target = nullptr;
    const dtype_entry* held = nullptr;   // the target, or f32 for a share that is not whole blocks of it
    std::optional<code_layout> codes{};  // in place of both, for packed codes that stay as they are
};

class form_chooser {
public:
    /// `asked` is load_options::weights.
    explicit form_chooser(std::string asked) : asked_(std::move(asked)) {}

    /// Throws value_error for an `asked` that the slot does not allow, and unsupported_error if no dtype serves.
    held_form choose(const parameter_slot& slot, const parameter_source& source, const dtype_entry& stored) {
        if (!slot.set_matrix) return {};
        if (std::optional<code_layout> codes = keep_codes(slot, source, stored)) return {.codes = std::move(codes)};
        const dtype_entry& target = choose_dtype(slot, source, stored);
        return {&target, &dtype_of_share(slot, source, target)};
    }

    /// A sentence for each reason why some matrices took another dtype.
    [[nodiscard]] std::vector<std::string> notes() const {
        std::vector<std::string> all;
        all.reserve(fallbacks_.size());
        for (const auto& [reason, names] : fallbacks_)
            all.push_back(message(names.front(), names.size() > 1 ? message(" and ", names.size() - 1, " more") : "",
                                  ": ", reason));
        return all;
    }

private:
    /// Packed codes are kept, unless the options or the spec ask for a dtype that cannot hold them exactly.
    [[nodiscard]] std::optional<code_layout> keep_codes(const parameter_slot& slot, const parameter_source& source,
                                                        const dtype_entry& stored) const {
        const dtype_entry* named = find_dtype(slot.allowed, asked_);
        if (named == nullptr && !asked_.empty()) return std::nullopt;
        return exact_layout(source, stored, slot.window.first_column, slot.shape[1],
                            named != nullptr ? dtype_table(named, 1) : slot.allowed);
    }

    /// The smallest dtype that fits and is no smaller than `wanted`, with a tie going to the stored one.
    static const dtype_entry* next_that_fits(const parameter_slot& slot, const dtype_entry& wanted,
                                             const dtype_entry& stored) {
        const dtype_entry* best = nullptr;
        for (const dtype_entry& entry : slot.allowed) {
            if (!entry.stands_in || !entry.fits(slot.whole[1]) || entry.smaller_than(wanted)) continue;
            if (best == nullptr || entry.smaller_than(*best) ||
                (entry.name == stored.name && !best->smaller_than(entry)))
                best = &entry;
        }
        return best;
    }

    const dtype_entry& choose_dtype(const parameter_slot& slot, const parameter_source& source,
                                    const dtype_entry& stored) {
        const bool converts = !asked_.empty() && !source.keep_dtype;
        const std::string_view name = converts ? asked_ : slot.fixed ? slot.allowed[0].name : stored.name;
        const dtype_entry* wanted = find_dtype(slot.allowed, name);
        if (wanted == nullptr && converts)
            fail<value_error>("the `weights` option is ", printable(name), ", but must be ",
                              slot.fixed ? "the spec's " : "one of ", target_names(slot.allowed));
        if (converts && !wanted->is_target && wanted->name != stored.name)
            fail<unsupported_error>("the `weights` option is ", name,
                                    ", which weft reads but cannot quantise to; it must ", "be one of ",
                                    target_names(slot.allowed));
        const std::string found =
            message(source.tensor.path(), ": ", tensor_field(source.tensor.name), " has the dtype ", stored.name);
        if (wanted == nullptr)
            fail<unsupported_error>(found, ", but this program runs only ", dtype_names(slot.allowed),
                                    "; the `weights` option converts to one of them");
        if (wanted->fits(slot.whole[1])) return *wanted;

        const std::string misfit = message("a width of ", slot.whole[1], " is not whole blocks of ", wanted->name);
        const dtype_entry* other = next_that_fits(slot, *wanted, stored);
        if (other == nullptr)
            fail<unsupported_error>(found, " and cannot become ", name, slot.fixed ? ", as the spec asks: " : ": ",
                                    misfit);
        fallbacks_[message("held in ", other->name, ", since ", misfit)].push_back(slot.name);
        return *other;
    }

    /// A share that is cut inside a block holds the same values in f32, so that the ranks' sum is still the whole's.
    const dtype_entry& dtype_of_share(const parameter_slot& slot, const parameter_source& source,
                                      const dtype_entry& target) {
        if (target.fits(slot.window.first_column) && target.fits(slot.shape[1])) return target;
        const std::string misfit = message("this number of ranks cuts a block of ", target.name);
        const dtype_entry* exact = find_dtype(slot.allowed, "f32");
        if (exact == nullptr)
            fail<unsupported_error>(source.tensor.path(), ": ", tensor_field(source.tensor.name),
                                    " cannot be shared out: ", misfit, ", and the model cannot hold f32 in its place");
        fallbacks_[message("held in f32, since ", misfit)].push_back(slot.name);
        return *exact;
    }

    std::string asked_;
    std::map<std::string, std::vector<std::string>> fallbacks_;  // the parameters that share each note
};

}  // namespace weft::detail::inline WEFT_ISA
