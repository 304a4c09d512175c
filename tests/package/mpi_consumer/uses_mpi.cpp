// Holds mpi_ranks to its promises, in a program that starts MPI itself. Run it on three ranks.
#include <weft/parallel/mpi.hpp>

#include <cstdio>
#include <vector>

namespace {

/// Of such different sizes that a sum in another order has other bits.
float term(std::size_t rank, std::size_t i) {
    return static_cast<float>(i % 97 + 1) / 7 * ((i + rank) % 3 == 0 ? 1e4F : (i + rank) % 3 == 1 ? -1e4F : 1e-3F);
}

bool sums_and_gathers(weft::mpi_ranks& ranks) {
    bool right = true;
    for (const std::size_t count : {1U, 2U, 3U, 100U, 300001U}) {
        std::vector<float> sums(count);
        std::vector<float> all(ranks.size() * count);
        for (std::size_t i = 0; i < count; ++i) sums[i] = all[ranks.rank() * count + i] = term(ranks.rank(), i);
        ranks.all_reduce(sums.data(), count, nullptr);
        ranks.all_gather(all.data(), count, nullptr);
        for (std::size_t i = 0; i < count; ++i) {
            float in_order = 0;
            for (std::size_t rank = 0; rank < ranks.size(); ++rank) {
                in_order += all[rank * count + i];
                right = right && all[rank * count + i] == term(rank, i);
            }
            right = right && sums[i] == in_order;
        }
    }
    return right;
}

}  // namespace

int main(int argc, char** argv) {
    MPI_Init(&argc, &argv);
    bool right = false;
    {
        weft::mpi_ranks world;
        MPI_Comm some = MPI_COMM_NULL;
        MPI_Comm_split(MPI_COMM_WORLD, world.rank() < 2 ? 0 : 1, 0, &some);
        weft::mpi_ranks part({.communicator = some});
        right = world.size() == 3 && part.size() == (world.rank() < 2 ? 2 : 1) && sums_and_gathers(world) &&
                sums_and_gathers(part);
        MPI_Comm_free(&some);
    }
    MPI_Finalize();
    if (!right) std::puts("a sum or a gather is wrong");
    return right ? 0 : 1;
}
