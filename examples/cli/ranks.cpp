// The only file that knows MPI. WEFT_CLI_MPI says whether the build has it.
#include "ranks.hpp"

#include "terminal/terminal.hpp"

#ifdef WEFT_CLI_MPI
#include <weft/parallel/mpi.hpp>
#endif

#include <charconv>
#include <cstdlib>
#include <cstring>
#include <utility>

cli::launch cli::launch::of_this_process() {
    const auto read = [](const char* variable, std::size_t& number) {
        const char* text = std::getenv(variable);
        return text != nullptr && std::from_chars(text, text + std::strlen(text), number).ec == std::errc{};
    };
    // Open MPI's names, then those of MPICH and its kin.
    for (const auto& [rank_name, size_name, on_host_name] :
         {std::array{"OMPI_COMM_WORLD_RANK", "OMPI_COMM_WORLD_SIZE", "OMPI_COMM_WORLD_LOCAL_RANK"},
          std::array{"PMI_RANK", "PMI_SIZE", "MPI_LOCALRANKID"}}) {
        if (launch found; read(rank_name, found.rank) && read(size_name, found.size) && found.rank < found.size) {
            if (!read(on_host_name, found.rank_on_host)) found.rank_on_host = found.rank;
            return found;
        }
    }
    return {};
}

#ifdef WEFT_CLI_MPI

cli::exit_code cli::run_on_ranks(command run, arguments given) {
    weft::mpi_ranks ranks({.timeout = std::chrono::seconds(given.rank_timeout)});
    if (const std::size_t started = launch::of_this_process().size; ranks.size() != started) {
        if (launch::of_this_process().rank > 0) return success;
        fail<weft::rank_error>(started, " ranks were started, but MPI joined only ", ranks.size(),
                               "; use the mpirun of the MPI that weft was built with");
    }
    given.ranks = &ranks;
    given.check_other_ranks = [&] { ranks.check_others(); };
    if (given.threads == 0) given.threads = ranks.usable_cores();
    try {
        if (ranks.rank() == 0) return run(given);
        follow_rank_zero(given);
    } catch (const closed_pipe&) {
        return success;
    } catch (const std::exception& problem) {
        if (ranks.rank() == 0) throw;
        if (ranks.report_failure(describe(problem)))
            fail<weft::rank_error>("rank ", ranks.rank(), ": ", describe(problem));
        return bad_input;
    }
    return success;
}

#else

// NOLINTNEXTLINE(performance-unnecessary-value-param): the other definition changes its copy
cli::exit_code cli::run_on_ranks(command /*run*/, arguments /*given*/) {
    const launch started = launch::of_this_process();
    if (started.rank > 0) return success;
    fail<weft::unsupported_error>(started.size, " ranks were started, but this build of weft has no MPI; install it ",
                                  "(Debian: libopenmpi-dev) and build again");
}

#endif
