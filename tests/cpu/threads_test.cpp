#include <weft/cpu/cores.hpp>
#include <weft/cpu/thread_pool.hpp>

#include <doctest/doctest.h>
#include <support/files.hpp>

#include <chrono>

using namespace weft;

TEST_CASE("a pool runs every task once, also after its workers have slept") {
    detail::thread_pool pool(4);
    for (std::size_t round = 0; round < 2000; ++round) {
        if (round % 500 == 0) std::this_thread::sleep_for(std::chrono::milliseconds(10));
        std::vector<int> runs(round % 13);
        pool.run(runs.size(), [&](std::size_t task, std::size_t thread) { runs[task] += thread < 4 ? 1 : 100; });
        REQUIRE(runs == std::vector<int>(runs.size(), 1));
    }
}

TEST_CASE("sleeping workers wake to take part") {
    detail::thread_pool pool(3);
    std::this_thread::sleep_for(std::chrono::milliseconds(20));
    std::atomic<int> arrived = 0;
    pool.run(3, [&](std::size_t /*task*/, std::size_t /*thread*/) {
        ++arrived;
        while (arrived < 3) std::this_thread::yield();
    });
    CHECK(arrived == 3);
}

TEST_CASE("a task's exception reaches the caller, and the pool goes on") {
    detail::thread_pool pool(3);
    const auto fail_at_five = [](std::size_t task, std::size_t /*thread*/) {
        if (task == 5) throw value_error("five");
    };
    CHECK_THROWS_WITH_AS(pool.run(9, fail_at_five), "five", value_error);
    CHECK_NOTHROW(pool.run(5, fail_at_five));
}

TEST_CASE("a control group's quota rounds down, and a parent's counts too") {
    const test::temp_dir root;
    const auto cores = [&] { return detail::cgroup_cores(root.path().string()); };
    CHECK(cores() == detail::no_limit);

    root.write("proc/self/cgroup", "0::/jobs/one\n");
    root.write("sys/fs/cgroup/jobs/one/cpu.max", "max 100000\n");
    CHECK(cores() == detail::no_limit);
    root.write("sys/fs/cgroup/jobs/cpu.max", "490000 100000\n");
    CHECK(cores() == 4);
    root.write("sys/fs/cgroup/cpu.max", "150000 100000\n");
    CHECK(cores() == 1);

    root.write("proc/self/cgroup", "5:cpuset:/other\n3:cpu,cpuacct:/docker/abc\n");
    root.write("sys/fs/cgroup/cpu,cpuacct/cpu.cfs_period_us", "100000\n");
    root.write("sys/fs/cgroup/cpu,cpuacct/cpu.cfs_quota_us", "-1\n");
    CHECK(cores() == detail::no_limit);
    root.write("sys/fs/cgroup/cpu,cpuacct/cpu.cfs_quota_us", "300000\n");
    CHECK(cores() == 3);
}

TEST_CASE("hyperthreads of one core count once") {
    const test::temp_dir root;
    detail::for_each_allowed_cpu([&](std::size_t cpu) {
        root.write("sys/devices/system/cpu/cpu" + std::to_string(cpu) + "/topology/thread_siblings_list", "0-1023\n");
    });
    CHECK(detail::allowed_cores(root.path().string()) == 1);
}
