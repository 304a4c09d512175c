// The options that every way of loading a model takes.
#pragma once

#include <weft/parallel/communicator.hpp>

#include <cstddef>
#include <filesystem>
#include <functional>
#include <optional>
#include <stop_token>
#include <string>
#include <string_view>

namespace weft {

/// For `open_model`, `load` and `load_parameters`. The callbacks run on the calling thread.
struct load_options {
    /// A dtype's name, such as "q4_0", to convert every matrix to. If empty, each keeps the dtype that it is stored in.
    /// A matrix whose width is not whole blocks of it takes the next larger dtype that fits, and `notify` is told.
    std::string weights{};
    /// For `open_model`: a tokenizer's file or folder, in place of the model's own.
    std::filesystem::path tokenizer{};
    /// The threads that repack and convert. 0 means usable_cores().
    std::size_t threads = 0;
    /// Called after each tensor.
    std::function<void(std::size_t bytes_read, std::size_t bytes_in_all)> progress{};
    /// Called with a sentence for each choice that the loader made and that a user should know of.
    std::function<void(std::string_view note)> notify{};
    /// Ends the load with cancelled_error, within a row of a matrix.
    std::stop_token stop{};
    /// For `load` and `open_model`: the ranks that share the model. Only this rank's share is read.
    any_ranks ranks{};
    /// Reads every weight now. Otherwise, if experts and lookup tables take more than 256 MiB, they stay in their files
    /// until they are used. Those files must then not be written while the model lives.
    bool preload = false;
    /// The memory for keeping experts once they have been used; the others are read from their files at each use. By
    /// default it is three quarters of what is free. If it is set, experts and tables of any size stay in their files.
    std::optional<std::size_t> expert_bytes{};
};

}  // namespace weft
