// How much more memory this process can have. It must ask first: past a control group's limit, or the machine's, an
// allocation succeeds, and the kernel kills the process that then writes to it.
#pragma once

#include <weft/core/control_groups.hpp>
#include <weft/core/system.hpp>

#include <algorithm>
#include <charconv>
#include <string>
#include <string_view>

namespace weft::detail {

struct memory_room {
    std::size_t left = no_limit, limit = no_limit;
    std::string_view set_by{};
};

/// The number after `key` at the start of a line of `text`, times `unit`; `absent` if there is none, as for "max".
inline std::size_t number_after(std::string_view text, std::string_view key, std::size_t absent, std::size_t unit = 1) {
    while (!text.empty()) {
        std::string_view line = cut_field(text, '\n');
        if (!line.starts_with(key)) continue;
        line.remove_prefix(std::min(line.find_first_not_of(" \t", key.size()), line.size()));
        std::size_t number = 0;
        if (std::from_chars(line.data(), line.data() + line.size(), number).ec == std::errc()) return number * unit;
    }
    return absent;
}

/// Under the tightest limit. Swap counts as room, and so does what other programs outside the control group hold, so
/// nothing that could run is refused. `root` stands before /proc and /sys.
inline memory_room find_memory_room(const std::string& root = "") {
    memory_room room;
    const auto consider = [&](std::size_t limit, std::size_t used, std::string_view set_by) {
        const std::size_t left = limit - std::min(limit, used);
        if (limit != no_limit && left < room.left) room = {left, limit, set_by};
    };
    const auto sum = [](std::size_t a, std::size_t b) { return a + std::min(b, no_limit - a); };
    const std::string own = read_system_file(root + "/proc/self/status");
    const std::string machine = read_system_file(root + "/proc/meminfo");
    const std::size_t swap = number_after(machine, "SwapTotal:", 0, 1024);
    consider(resource_limit(RLIMIT_AS), number_after(own, "VmSize:", 0, 1024), "ulimit -v allows");
    consider(resource_limit(RLIMIT_DATA), number_after(own, "VmData:", 0, 1024), "ulimit -d allows");
    consider(sum(number_after(machine, "MemTotal:", no_limit, 1024), swap), number_after(own, "RssAnon:", 0, 1024),
             "this machine has");
    for_each_control_group(root, "memory", [&](const std::string& folder) {
        const auto limit = [&](const char* name) {
            return number_after(read_system_file(folder + name), "", no_limit);
        };
        const std::size_t memory = std::min(limit("/memory.max"), limit("/memory.limit_in_bytes"));
        const std::string use = read_system_file(folder + "/memory.stat");  // cached files give way, and do not count
        consider(
            std::min(sum(memory, std::min(swap, limit("/memory.swap.max"))), limit("/memory.memsw.limit_in_bytes")),
            number_after(use, "anon ", number_after(use, "total_rss ", 0)), "its control group allows");
    });
    return room;
}

/// Throws memory_error, which reads "NEEDS 3.0 GiB of memory, but ...; ADVICE".
[[noreturn]] inline void refuse_memory(std::string_view needs, std::size_t bytes, const memory_room& room,
                                       std::string_view advice) {
    std::string lack = "the system refused that";
    if (room.limit != no_limit)
        lack = message(bytes > room.left ? "only " + in_units(room.left) : "less", " is left of the ",
                       in_units(room.limit), " that ", room.set_by);
    fail<memory_error>(needs, ' ', in_units(bytes), " of memory, but ", lack, "; ", advice);
}

/// Less than this is not worth the reading of some twenty system files.
inline constexpr std::size_t least_checked_bytes = std::size_t{16} << 20;

/// As refuse_memory, unless there is room for `bytes` more.
inline void require_memory(std::string_view needs, std::size_t bytes, std::string_view advice) {
    if (bytes < least_checked_bytes) return;
    if (const memory_room room = find_memory_room(); bytes > room.left) refuse_memory(needs, bytes, room, advice);
}

}  // namespace weft::detail
