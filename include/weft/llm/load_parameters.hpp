// Fills the parameters of any block or model from a file's tensors, knowing only what its `visit` lists.
#pragma once

#include <weft/llm/load_options.hpp>
#include <weft/llm/tensor_reader.hpp>
#include <weft/nn/spec.hpp>

#include <map>
#include <set>
#include <string>
#include <utility>
#include <vector>

namespace weft {
namespace detail::inline WEFT_ISA {

/// Where a member lies in its whole parameter, seen as a matrix whose columns are the last axis.
struct parameter_window {
    std::size_t first_row = 0, first_column = 0;
    bool silent = false;  // the member holds zeros instead
};

/// Makes weights outside the host's memory: (dtype, rows, columns, order, fill, threads).
using matrix_packer = std::function<weight_storage(
    std::string_view, std::size_t, std::size_t, std::shared_ptr<const column_order>, const row_filler&, std::size_t)>;

/// The packer of a memory space whose back end has `pack_rows`.
template <class Memory, class... Ts>
matrix_packer packer_of(dtype_list<Ts...> /*dtypes*/) {
    return [](std::string_view name, const auto&... rest) {
        weight_storage made;
        static_cast<void>(
            ((name == dtype_name<Ts> && (made = backend<Memory>::template pack_rows<Ts>(rest...), true)) || ...));
        return made;
    };
}

/// A member that `visit` listed, with its type erased. It is either floats or a matrix.
struct parameter_slot {
    std::string name;
    std::vector<std::size_t> shape;
    std::function<void(std::span<const float>)> set_floats{};
    std::function<void(weight_storage)> set_matrix{};
    dtype_table allowed{};                   // for a matrix: the spec's dtype, or all that are compiled in
    bool fixed = false;                      // by the spec
    std::vector<std::size_t> whole = shape;  // the parameter's shape, of which the member may be one rank's share
    parameter_window window{};
    matrix_packer pack{};  // unless the matrix is for the CPU

    void place(const placement& where) {
        const share& part = where.part;
        window.silent = part.silent;
        if (part.whole == 0 || shape.empty() || (where.axis != split::outputs && where.axis != split::inputs)) return;
        const std::size_t axis = where.axis == split::outputs ? 0 : shape.size() - 1;
        if (shape[axis] != part.count || part.first > part.whole || part.count > part.whole - part.first)
            fail<shape_error>(name, " is ", shape, ", but visit() places it as ", part.count, " of ", part.whole,
                              " from ", part.first, " on axis ", axis);
        whole[axis] = part.whole;
        if (axis + 1 == shape.size())
            window.first_column = part.first;
        else
            window.first_row = part.first * element_count(std::span(shape).subspan(1, shape.size() - 2));
    }
};

template <class Dtypes, class Member>
parameter_slot make_slot(std::string_view name, Member& member) {
    using memory = typename Member::memory;
    using T = typename Member::value_type;
    const auto extents = member.shape();
    parameter_slot slot{std::string(name), {extents.begin(), extents.end()}};
    if constexpr (is_weights<Member>) {
        slot.set_matrix = [&member](weight_storage storage) { member = Member(std::move(storage)); };
        using allowed = std::conditional_t<dtype<T>, dtype_list<T>, Dtypes>;
        slot.allowed = dtype_table_of<std::same_as<memory, host_memory>>(allowed{});
        if constexpr (!std::derived_from<memory, host_memory>) slot.pack = packer_of<memory>(allowed{});
        slot.fixed = dtype<T>;
    } else {
        static_assert(std::same_as<T, f32>, "weft::load: a parameter must be weights or an f32 tensor");
        slot.set_floats = [&member](std::span<const float> values) {
            memory::upload(member.data(), values.data(), member.bytes());
        };
    }
    return slot;
}

/// Checks every name, shape and dtype when it is made, so that a file is refused before any matrix is allocated.
class parameter_loader {
public:
    parameter_loader(const tensor_file& file, const parameter_map& map, const load_options& options,
                     std::vector<parameter_slot> slots, dtype_table decoders)
        : options_(options) {
        std::set<std::string, std::less<>> used;
        for (parameter_slot& slot : slots) {
            parameter_source source = map.find ? map.find(file, slot.name) : parameter_source{file.at(slot.name)};
            std::vector<std::size_t> needed = slot.whole;
            if (source.transposed) std::reverse(needed.begin(), needed.end());
            const dtype_entry& stored = stored_dtype_entry(source.tensor, decoders);
            check_stored_shape(source.tensor, source.stored_shape.value_or(needed));
            std::optional<code_layout> codes = keep_codes(slot, source);
            const dtype_entry* target = slot.set_matrix && !codes ? &choose_dtype(slot, source, stored) : nullptr;
            const dtype_entry* held = target != nullptr ? &dtype_of_share(slot, source, *target) : nullptr;
            list_tensors(source, used);
            total_bytes_ += source.tensor.bytes.size();
            jobs_.push_back({std::move(slot), std::move(source), &stored, target, held, std::move(codes)});
        }
        for (const stored_tensor& tensor : file.tensors())
            if (!used.contains(tensor.name) && !(map.ignore && map.ignore(tensor.name)))
                fail<unsupported_error>(tensor.path(), ": ", tensor_field(tensor.name),
                                        " is no part of this model, and leaving it out could change the output");
    }

    void run() const {
        for (const auto& [reason, names] : fallbacks_)
            if (options_.notify)
                options_.notify(message(
                    names.front(), names.size() > 1 ? message(" and ", names.size() - 1, " more") : "", ": ", reason));
        cpu_executor cpu({.threads = options_.threads});
        weight_packer packer(cpu);
        std::size_t done_bytes = 0;
        for (const job& next : jobs_) {
            check_stop(next);
            if (next.codes)
                load_codes(next, packer);
            else if (next.target != nullptr)
                load_matrix(next, packer);
            else
                load_floats(next);
            done_bytes += next.source.tensor.bytes.size();
            if (options_.progress) options_.progress(done_bytes, total_bytes_);
        }
    }

private:
    struct job {
        parameter_slot slot;
        parameter_source source;
        const dtype_entry *stored, *target;  // no target for floats
        const dtype_entry* held;             // the target, or f32 for a share that is not whole blocks of it
        std::optional<code_layout> codes;    // in place of both, for packed codes that stay as they are
    };

    /// Packed codes are kept, unless the options or the spec ask for a dtype that cannot hold them exactly.
    [[nodiscard]] std::optional<code_layout> keep_codes(const parameter_slot& slot,
                                                        const parameter_source& source) const {
        if (!source.pieces || !slot.set_matrix) return std::nullopt;
        const dtype_entry* named = find_dtype(slot.allowed, options_.weights);
        if (named == nullptr && !options_.weights.empty()) return std::nullopt;
        return exact_layout(*source.pieces, slot.window.first_column, slot.shape[1],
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
        const bool converts = !options_.weights.empty() && !source.keep_dtype;
        const std::string_view name = converts ? options_.weights : slot.fixed ? slot.allowed[0].name : stored.name;
        const dtype_entry* wanted = find_dtype(slot.allowed, name);
        if (wanted == nullptr && converts)
            fail<value_error>("--weights is ", printable(name), ", but must be ",
                              slot.fixed ? "the spec's " : "one of ", dtype_names(slot.allowed));
        const std::string found =
            message(source.tensor.path(), ": ", tensor_field(source.tensor.name), " has the dtype ", stored.name);
        if (wanted == nullptr)
            fail<unsupported_error>(found, ", but this program runs only ", dtype_names(slot.allowed),
                                    "; --weights converts to one of them");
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

    void check_stop(const job& now) const {
        if (options_.stop.stop_requested()) fail<cancelled_error>(now.source.tensor.path(), ": loading was cancelled");
    }

    void load_matrix(const job& now, weight_packer& packer) const {
        const parameter_slot& slot = now.slot;
        const parameter_window& window = slot.window;
        const std::size_t columns = slot.shape[1];
        const tensor_reader reader(now.source, *now.stored, slot.whole[0], slot.whole[1]);
        const auto fill = [&](std::size_t row, std::span<std::byte> blocks) {
            check_stop(now);
            if (window.silent)
                now.held->encode(std::vector<float>(columns), blocks);
            else if (now.held == now.target)
                reader.read(window.first_row + row, *now.target, blocks, window.first_column);
            else
                read_cut_blocks(reader, *now.target, window.first_row + row, window.first_column, blocks);
        };
        set_matrix(slot, *now.held, nullptr, fill, packer);
    }

    void load_codes(const job& now, weight_packer& packer) const {
        const parameter_slot& slot = now.slot;
        const code_layout& layout = *now.codes;
        const piece_reader reader(*now.source.pieces);
        const auto fill = [&](std::size_t row, std::span<std::byte> blocks) {
            check_stop(now);
            if (slot.window.silent) return std::fill(blocks.begin(), blocks.end(), std::byte{});
            row += slot.window.first_row;
            reader.read_blocks(now.source.stored_row ? now.source.stored_row(row) : row, layout, blocks);
        };
        set_matrix(slot, *layout.dtype, layout.order, fill, packer);
    }

    void set_matrix(const parameter_slot& slot, const dtype_entry& type,
                    const std::shared_ptr<const column_order>& order, const row_filler& fill,
                    weight_packer& packer) const {
        const std::size_t threads = options_.threads > 0 ? options_.threads : usable_cores();
        if (slot.pack) return slot.set_matrix(slot.pack(type.name, slot.shape[0], slot.shape[1], order, fill, threads));
        weight_storage storage = type.pack(packer, slot.shape[0], order ? order->size() : slot.shape[1], fill);
        storage.columns = slot.shape[1];
        storage.order = order;
        slot.set_matrix(std::move(storage));
    }

    /// The floats that a row would have in `type`, from `first_column` on.
    static void read_cut_blocks(const tensor_reader& reader, const dtype_entry& type, std::size_t row,
                                std::size_t first_column, std::span<std::byte> floats) {
        const std::size_t skipped = first_column % type.block_values;
        std::vector<float> values(round_up(skipped + floats.size() / sizeof(float), type.block_values));
        std::vector<std::byte> blocks(values.size() / type.block_values * type.block_bytes);
        reader.read(row, type, blocks, first_column - skipped);
        type.decode(blocks, values);
        std::memcpy(floats.data(), values.data() + skipped, floats.size());
    }

    static void load_floats(const job& now) {
        const parameter_slot& slot = now.slot;
        std::vector<float> own(element_count(slot.shape));
        if (own.empty() || slot.window.silent) return slot.set_floats(own);
        std::vector<float> whole(element_count(slot.whole));
        read_floats(now, whole);
        const std::size_t columns = from_back(slot.shape);
        for (std::size_t row = 0; row < own.size() / columns; ++row)
            std::copy_n(&whole[(slot.window.first_row + row) * from_back(slot.whole) + slot.window.first_column],
                        columns, &own[row * columns]);
        slot.set_floats(own);
    }

    static void read_floats(const job& now, std::span<float> floats) {
        const bool by_rows = !now.slot.whole.empty() && (now.source.stored_row || now.source.transposed);
        const std::size_t rows = by_rows ? now.slot.whole[0] : 1;
        const std::size_t columns = floats.size() / rows;
        const tensor_reader reader(now.source, *now.stored, rows, columns);
        for (std::size_t row = 0; row < rows; ++row)
            reader.read(row, dtype_table_of<false>(dtype_list<f32>{})[0],
                        std::as_writable_bytes(floats.subspan(row * columns, columns)));
    }

    const load_options& options_;
    std::vector<job> jobs_;
    std::map<std::string, std::vector<std::string>> fallbacks_;  // the parameters that share each note
    std::size_t total_bytes_ = 0;
};

/// `pack`, if set, makes every matrix.
template <class Dtypes, class Module>
void fill_parameters(Module& target, const tensor_file& file, const load_options& options, const parameter_map& map,
                     const matrix_packer& pack) {
    std::vector<parameter_slot> slots;
    const auto collect = [&](std::string_view name, auto& member, const placement& where) {
        slots.push_back(make_slot<Dtypes>(name, member));
        slots.back().place(where);
        if (pack) slots.back().pack = pack;
    };
    target.visit(with_prefix("", collect));
    parameter_loader(file, map, options, std::move(slots), dtype_table_of<false>(Dtypes{})).run();
}

}  // namespace detail::inline WEFT_ISA

inline namespace WEFT_ISA {

/// Gives values to every member that `module.visit` lists, which must already have its shape, from the part of the
/// file's tensor that its placement names. Weights of a fixed dtype are converted to it, and others take one of
/// `Dtypes`. Throws file_error for a tensor that is missing, of another shape or not finite, and unsupported_error for
/// a tensor that nothing uses or a dtype that weft lacks.
template <class Dtypes = default_dtypes, class Module>
void load_parameters(Module& module, const tensor_file& file, const load_options& options = {},
                     const parameter_map& map = {}) {
    detail::fill_parameters<Dtypes>(module, file, options, map, {});
}

}  // namespace WEFT_ISA
}  // namespace weft
