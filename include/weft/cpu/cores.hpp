// How many threads are worth starting.
#pragma once

#include <weft/core/control_groups.hpp>
#include <weft/core/system.hpp>

#include <algorithm>
#include <charconv>
#include <string>
#include <string_view>
#include <vector>

namespace weft {
namespace detail {

/// Whole cores in a quota. It rounds down, because one throttled thread stalls the others at every barrier.
inline std::size_t cores_in_quota(std::string_view quota, std::string_view period) {
    std::size_t allowed = 0;  // stays 0 for "max" and "-1"
    std::size_t length = 0;
    std::from_chars(quota.data(), quota.data() + quota.size(), allowed);
    std::from_chars(period.data(), period.data() + period.size(), length);
    return allowed > 0 && length > 0 ? std::max<std::size_t>(1, allowed / length) : no_limit;
}

/// The tightest CPU quota of this process's control groups, version 1 or 2, and of their parents.
inline std::size_t cgroup_cores(const std::string& root) {
    std::size_t cores = no_limit;
    for_each_control_group(root, "cpu", [&](const std::string& folder) {
        const std::string both = read_system_file(folder + "/cpu.max");
        std::string_view period = both;
        const std::string_view quota = cut_field(period, ' ');
        cores = std::min({cores, cores_in_quota(quota, period),
                          cores_in_quota(read_system_file(folder + "/cpu.cfs_quota_us"),
                                         read_system_file(folder + "/cpu.cfs_period_us"))});
    });
    return cores;
}

/// The physical cores that this thread may run on: hyperthreads of one core count once.
inline std::size_t allowed_cores(const std::string& root) {
    std::vector<std::string> cores;
    for_each_allowed_cpu([&](std::size_t cpu) {
        std::string core =
            read_system_file(message(root, "/sys/devices/system/cpu/cpu", cpu, "/topology/thread_siblings_list"));
        if (core.empty() || std::find(cores.begin(), cores.end(), core) == cores.end())
            cores.push_back(std::move(core));
    });
    return std::max<std::size_t>(1, cores.size());
}

}  // namespace detail

/// The physical cores that this thread's affinity and its control groups' quotas allow: a cpu_executor's default size.
inline std::size_t usable_cores() { return std::min(detail::allowed_cores(""), detail::cgroup_cores("")); }

}  // namespace weft
