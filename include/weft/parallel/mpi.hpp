// Ranks that talk through MPI. A program that includes this links weft::mpi, and is started by mpirun.
#pragma once

#include <weft/cpu/cores.hpp>
#include <weft/parallel/communicator.hpp>

#ifndef OMPI_SKIP_MPICXX
#define OMPI_SKIP_MPICXX 1  // the C++ bindings that MPI 3 removed
#endif
#include <mpi.h>

#include <chrono>
#include <exception>
#include <string>
#include <thread>
#include <vector>

namespace weft {

struct mpi_options {
    /// The ranks, if they are not all of the job's. The program must then have started MPI itself.
    MPI_Comm communicator = MPI_COMM_WORLD;
    /// How long a sum, a gather or rank 0's broadcast waits before it throws rank_error. 0 means for ever.
    std::chrono::milliseconds timeout = std::chrono::minutes(2);
};

/// Every rank makes one, at the same point. It starts MPI unless the program has, and then also ends it.
/// Sums are taken in the order of the ranks, so their bits depend neither on the network nor on the number of values.
class mpi_ranks final : public collectives<host_memory> {
public:
    /// Throws rank_error if MPI has already been ended.
    explicit mpi_ranks(const mpi_options& options = {}) : timeout_(options.timeout) {
        int started = 0;
        int ended = 0;
        MPI_Initialized(&started);
        MPI_Finalized(&ended);
        if (ended != 0) detail::fail<rank_error>("MPI has been ended, and cannot be started again");
        owns_mpi_ = started == 0;
        int threads = 0;
        if (owns_mpi_) check(MPI_Init_thread(nullptr, nullptr, MPI_THREAD_SERIALIZED, &threads));
        check(MPI_Comm_dup(options.communicator, &group_));
        check(MPI_Comm_set_errhandler(group_, MPI_ERRORS_RETURN));
        MPI_Comm_rank(group_, &rank_);
        MPI_Comm_size(group_, &size_);
        cores_ = share_of_cores();
    }

    /// Ending MPI waits for every rank. So after a failure, or during an exception, it is left running: the process
    /// should then exit with an error, at which mpirun ends the others.
    ~mpi_ranks() override {
        if (failed_ || std::uncaught_exceptions() > exceptions_) return;
        MPI_Comm_free(&group_);
        if (owns_mpi_) MPI_Finalize();
    }

    [[nodiscard]] std::size_t rank() const override { return static_cast<std::size_t>(rank_); }
    [[nodiscard]] std::size_t size() const override { return static_cast<std::size_t>(size_); }

    /// weft::usable_cores(), divided among the ranks on this host that would use the same ones.
    [[nodiscard]] std::size_t usable_cores() const { return cores_; }

    void broadcast(std::span<std::byte> bytes) override {
        exchange(rank_ == 0 ? timeout_ : forever, [&](MPI_Request* request) {
            return MPI_Ibcast(bytes.data(), as_count(bytes.size()), MPI_BYTE, 0, group_, request);
        });
    }

    void barrier() override {
        exchange(forever, [&](MPI_Request* request) { return MPI_Ibarrier(group_, request); });
    }

    void all_gather(float* values, std::size_t count, void* /*stream*/) override {
        exchange(timeout_, [&](MPI_Request* request) {
            return MPI_Iallgather(MPI_IN_PLACE, 0, MPI_FLOAT, values, as_count(count), MPI_FLOAT, group_, request);
        });
    }

    /// MPI's own reduction picks its order by the size of the message. So, beyond two ranks, each rank collects one
    /// stretch from all the others, sums it, and hands it back. That sends no more bytes than any other way.
    void all_reduce(float* values, std::size_t count, void* /*stream*/) override {
        const int total = as_count(count);
        if (size_ <= 2)
            return exchange(timeout_, [&](MPI_Request* request) {
                return MPI_Iallreduce(MPI_IN_PLACE, values, total, MPI_FLOAT, MPI_SUM, group_, request);
            });
        plan_stretches(count);
        exchange(timeout_, [&](MPI_Request* request) {
            return MPI_Ialltoallv(values, lengths_.data(), starts_.data(), MPI_FLOAT, terms_.data(),
                                  term_lengths_.data(), term_starts_.data(), MPI_FLOAT, group_, request);
        });
        const auto length = static_cast<std::size_t>(lengths_[rank()]);
        float* sums = values + starts_[rank()];
        std::copy_n(terms_.data(), length, sums);
        for (std::size_t other = 1; other < size(); ++other)
            for (std::size_t i = 0; i < length; ++i) sums[i] += terms_[other * length + i];
        exchange(timeout_, [&](MPI_Request* request) {
            return MPI_Iallgatherv(MPI_IN_PLACE, 0, MPI_FLOAT, values, lengths_.data(), starts_.data(), MPI_FLOAT,
                                   group_, request);
        });
    }

    /// Says that this rank cannot go on, and returns whether it is the one that should tell the user why. Rank 0 is.
    /// Any other hands the cause to rank 0, whose next call throws it, and then waits a few seconds for the job to be
    /// ended: it returns true only if rank 0 has not taken the cause by then.
    [[nodiscard]] bool report_failure(std::string_view cause) {
        failed_ = true;
        if (rank_ == 0) return true;
        cause_ = cause.substr(0, most_cause_bytes);
        MPI_Request request = MPI_REQUEST_NULL;
        if (MPI_Issend(cause_.data(), as_count(cause_.size()), MPI_CHAR, 0, cause_tag, group_, &request) != MPI_SUCCESS)
            return true;
        int taken = 0;
        for (const auto end = clock::now() + std::chrono::seconds(5); clock::now() < end;) {
            if (taken == 0 && MPI_Test(&request, &taken, MPI_STATUS_IGNORE) != MPI_SUCCESS) return true;
            std::this_thread::sleep_for(std::chrono::milliseconds(2));
        }
        return taken == 0;
    }

    /// Throws rank_error if another rank has reported a failure. Rank 0 calls it during long work of its own.
    void check_others() {
        if (rank_ != 0) return;
        int found = 0;
        MPI_Status status{};
        check(MPI_Iprobe(MPI_ANY_SOURCE, cause_tag, group_, &found, &status));
        if (found == 0) return;
        int length = 0;
        MPI_Get_count(&status, MPI_CHAR, &length);
        std::string cause(static_cast<std::size_t>(length), ' ');
        check(MPI_Recv(cause.data(), length, MPI_CHAR, status.MPI_SOURCE, cause_tag, group_, MPI_STATUS_IGNORE));
        give_up("rank ", status.MPI_SOURCE, ": ", cause);
    }

private:
    using clock = std::chrono::steady_clock;
    static constexpr std::chrono::milliseconds forever{0};
    static constexpr int cause_tag = 1;
    static constexpr std::size_t most_cause_bytes = 2048;

    template <class... Parts>
    [[noreturn]] void give_up(const Parts&... parts) {
        failed_ = true;
        detail::fail<rank_error>(parts...);
    }

    void check(int code) {
        if (code == MPI_SUCCESS) return;
        std::array<char, MPI_MAX_ERROR_STRING> text{};
        int length = 0;
        MPI_Error_string(code, text.data(), &length);
        give_up("the link between the ranks failed: ", std::string_view(text.data()));
    }

    static int as_count(std::size_t count) {
        constexpr std::size_t most = std::size_t{1} << 30;
        if (count > most) detail::fail<value_error>("MPI: ", count, " values are above the limit of ", most);
        return static_cast<int>(count);
    }

    /// MPI's blocking calls spin for ever. This spins through the short waits of a running model, and then sleeps, so
    /// that ranks take no core while a user types.
    template <class Start>
    void exchange(std::chrono::milliseconds timeout, const Start& start) {
        using std::chrono::microseconds;
        if (failed_) detail::fail<rank_error>("the ranks cannot go on after a failure");
        MPI_Request request = MPI_REQUEST_NULL;
        check(start(&request));
        const auto spin_until = clock::now() + microseconds(1000);
        microseconds slept{0};  // counted, not read from a clock, so that suspending the whole job is harmless
        while (!is_done(request)) {
            if (clock::now() < spin_until) {
                std::this_thread::yield();
                continue;
            }
            check_others();
            if (timeout != forever && slept > timeout)
                give_up("another rank has not answered for ", std::chrono::duration<double>(timeout).count(),
                        " s; it has stopped, or its network is down");
            const microseconds nap = std::clamp(slept / 64, microseconds(50), microseconds(2000));
            std::this_thread::sleep_for(nap);
            slept += nap;
        }
    }

    /// Each test moves a long message on by only a few fragments.
    bool is_done(MPI_Request& request) {
        int done = 0;
        for (int tries = 0; tries < 8 && done == 0; ++tries) check(MPI_Test(&request, &done, MPI_STATUS_IGNORE));
        return done != 0;
    }

    void plan_stretches(std::size_t count) {
        for (auto* list : {&starts_, &lengths_, &term_starts_, &term_lengths_}) list->resize(size());
        for (std::size_t r = 0; r < size(); ++r) {
            starts_[r] = static_cast<int>(count * r / size());
            lengths_[r] = static_cast<int>(count * (r + 1) / size()) - starts_[r];
        }
        const int own = lengths_[rank()];
        for (std::size_t r = 0; r < size(); ++r) term_starts_[r] = static_cast<int>(r) * own, term_lengths_[r] = own;
        terms_.resize(std::max(terms_.size(), size() * static_cast<std::size_t>(own) + 1));
    }

    /// Ranks are taken to be on the same cores if their affinities start at the same one.
    std::size_t share_of_cores() {
        int first_cpu = -1;
        detail::for_each_allowed_cpu([&](std::size_t cpu) {
            if (first_cpu < 0) first_cpu = static_cast<int>(cpu);
        });
        MPI_Comm host = MPI_COMM_NULL;
        check(MPI_Comm_split_type(group_, MPI_COMM_TYPE_SHARED, 0, MPI_INFO_NULL, &host));
        int neighbours = 1;
        MPI_Comm_size(host, &neighbours);
        std::vector<int> firsts(static_cast<std::size_t>(neighbours));
        check(MPI_Allgather(&first_cpu, 1, MPI_INT, firsts.data(), 1, MPI_INT, host));
        MPI_Comm_free(&host);
        const auto sharers = static_cast<std::size_t>(std::count(firsts.begin(), firsts.end(), first_cpu));
        return std::max<std::size_t>(
            1, std::min(detail::allowed_cores("") / sharers, detail::cgroup_cores("") / firsts.size()));
    }

    MPI_Comm group_ = MPI_COMM_NULL;
    int rank_ = 0, size_ = 1;
    std::size_t cores_ = 1;
    std::chrono::milliseconds timeout_;
    bool owns_mpi_ = false, failed_ = false;
    int exceptions_ = std::uncaught_exceptions();
    std::string cause_;
    std::vector<int> starts_, lengths_, term_starts_, term_lengths_;
    std::vector<float> terms_;  // [rank][this rank's stretch]
};

}  // namespace weft
