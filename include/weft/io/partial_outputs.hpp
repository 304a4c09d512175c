// The outputs that this process has begun and not finished, so that a program can remove them before a signal ends it.
#pragma once

#include <filesystem>
#include <mutex>
#include <set>
#include <string>
#include <system_error>

namespace weft {
namespace detail {

/// Holds the list locked. A partial file or folder is made, renamed and removed only while one of these lives.
class partial_outputs {
public:
    void add(const std::string& path) { list_.paths.insert(path); }
    void forget(const std::string& path) { list_.paths.erase(path); }

    void remove(const std::string& path) {
        std::error_code ignored;
        std::filesystem::remove_all(path, ignored);
        forget(path);
    }

    void remove_all_for_good() {
        while (!list_.paths.empty()) remove(std::string(*list_.paths.begin()));
        static_cast<void>(lock_.release());
    }

private:
    struct list {
        std::mutex guard;
        std::set<std::string> paths;
    };

    static list& only_list() {
        static list* const made = new list;  // never destroyed, since a signal can come while the program exits
        return *made;
    }

    list& list_ = only_list();
    std::unique_lock<std::mutex> lock_{list_.guard};
};

}  // namespace detail

/// For a program that is about to die of a signal: removes every file and folder that weft has begun to write and not
/// finished. From then on, any thread that writes one waits for ever. Call it from a thread, never from a handler.
inline void abandon_outputs() { detail::partial_outputs().remove_all_for_good(); }

}  // namespace weft
