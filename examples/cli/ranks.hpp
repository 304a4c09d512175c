// Running a command as one of the processes that mpirun started.
#pragma once

#include "arguments.hpp"

#include <cstddef>

namespace cli {

/// What the launcher says in the environment, which costs nothing to read. Without one, this is rank 0 of 1.
struct launch {
    std::size_t rank = 0, size = 1;
    std::size_t rank_on_host = 0;

    static launch of_this_process();
};

/// Starts MPI. Rank 0 runs the command, and the others take part in its model's passes. Of all the ranks that fail,
/// one throws, and the others stay silent.
exit_code run_on_ranks(command run, arguments given);

/// What the ranks other than 0 do in place of a command.
void follow_rank_zero(const arguments& given);

}  // namespace cli
