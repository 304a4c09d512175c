// Low-rank changes to a model's matrices, and which rows of a step get which.
#pragma once

#include <weft/core/memory.hpp>

#include <algorithm>
#include <array>
#include <cstddef>
#include <cstdint>
#include <functional>
#include <memory>
#include <span>
#include <string>
#include <vector>

namespace weft::detail {

/// A back end derives from this to add the kernels that apply terms, and says how their factors are laid out.
struct adapter_backend {};

/// How a model reads a matrix. Tied embeddings are read in both ways, and an adapter changes each on its own.
enum class matrix_use { product, lookup };

/// In that use, a matrix of [rows, columns] acts as matrix + scale * up * down, of [rows, rank] and [rank, columns].
struct low_rank_term {
    std::shared_ptr<const std::byte> matrix;  // known by its address, which this keeps from being used again
    matrix_use use;
    std::size_t rows, columns, rank;
    float scale;
    buffer<host_memory> up, down;

    [[nodiscard]] bool precedes(const void* address, matrix_use how) const {
        return matrix.get() != address ? std::less<const void*>()(matrix.get(), address) : use < how;
    }
};

/// One adapter's file, bound to the matrices of one loaded model.
struct adapter_weights {
    std::uint64_t number = 0;  // no other in this process ever has it
    std::uint64_t digest = 0;  // of the file's values, so the same in every process
    std::string path;
    std::shared_ptr<const std::byte> anchor;  // the model's first matrix
    const adapter_backend* backend = nullptr;
    std::vector<low_rank_term> terms;    // in the order of `precedes`
    std::size_t most_rank = 0;           // of those
    std::shared_ptr<const void> remote;  // stands for the other ranks' shares

    [[nodiscard]] const low_rank_term* find(const void* address, matrix_use use) const {
        const low_rank_term* const end = terms.data() + terms.size();
        const low_rank_term* found = std::partition_point(
            terms.data(), end, [&](const low_rank_term& term) { return term.precedes(address, use); });
        return found != end && found->matrix.get() == address && found->use == use ? found : nullptr;
    }
};

struct adapter_part {
    std::shared_ptr<const adapter_weights> weights;
    float scale;

    bool operator==(const adapter_part&) const = default;
};

/// The rows of a step, as runs that each have one adapter or none.
class adapted_rows {
public:
    static constexpr std::size_t most_runs = 64;

    struct run {
        const adapter_part* parts;
        std::size_t part_count, rows;
    };

    /// Adds rows at the end.
    void add(std::span<const adapter_part> parts, std::size_t more) {
        if (!parts.empty()) backend = parts.front().weights->backend;
        rows += more;
        if (count_ > 0 && runs_[count_ - 1].parts == parts.data())
            runs_[count_ - 1].rows += more;
        else
            runs_[count_++] = {parts.data(), parts.size(), more};
    }

    /// Takes back the rows, and keeps the back end.
    void clear() {
        count_ = 0;
        rows = 0;
        first_read_row = 0;
    }

    [[nodiscard]] std::span<const run> runs() const { return {runs_.data(), count_}; }

    const adapter_backend* backend = nullptr;  // null until some row has an adapter
    std::size_t rows = 0;
    std::size_t first_read_row = 0;  // a model may go on with only the rows from there

private:
    std::array<run, most_runs> runs_;  // only the first count_ are set
    std::size_t count_ = 0;
};

}  // namespace weft::detail
