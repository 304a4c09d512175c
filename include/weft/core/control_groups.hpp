// Finds the Linux control groups that limit this process.
#pragma once

#include <weft/core/system.hpp>

#include <algorithm>
#include <limits>
#include <string>
#include <string_view>

namespace weft::detail {

inline constexpr std::size_t no_limit = std::numeric_limits<std::size_t>::max();

/// Cuts the text before the first `separator` off the front.
inline std::string_view cut_field(std::string_view& text, char separator) {
    const std::string_view field = text.substr(0, text.find(separator));
    text.remove_prefix(std::min(text.size(), field.size() + 1));
    return field;
}

/// Calls `visit` with the folder of each of this process's groups that may have `controller`, version 1 or 2, and of
/// their parents. `root` stands before /proc and /sys.
template <class Visit>
void for_each_control_group(const std::string& root, std::string_view controller, Visit visit) {
    const std::string groups = read_system_file(root + "/proc/self/cgroup");
    for (std::string_view lines = groups; !lines.empty();) {
        std::string_view path = cut_field(lines, '\n');  // id:controllers:path
        cut_field(path, ':');
        const std::string_view controllers = cut_field(path, ':');
        const bool listed = message(',', controllers, ',').find(message(',', controller, ',')) != std::string::npos;
        if (!controllers.empty() && !listed) continue;
        while (true) {
            visit(message(root, "/sys/fs/cgroup/", controllers, path));
            if (path.find('/') == std::string_view::npos) break;
            path = path.substr(0, path.rfind('/'));
        }
    }
}

}  // namespace weft::detail
