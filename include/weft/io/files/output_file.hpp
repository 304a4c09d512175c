// A file that appears whole or not at all, and never in place of one that is write-protected.
#pragma once

#include <weft/core/system.hpp>
#include <weft/io/files/paths.hpp>
#include <weft/io/partial_outputs.hpp>

#include <filesystem>
#include <span>
#include <string>
#include <string_view>
#include <system_error>
#include <utility>
#include <vector>

namespace weft::detail {

/// Whether it exists, and its permissions forbid this user to write it. With no write bit at all they forbid root too.
inline bool is_protected(const std::filesystem::path& path) {
    struct stat status {};
    if (::stat(path.c_str(), &status) != 0) return false;
    return (status.st_mode & 0222) == 0 ||
           (::faccessat(AT_FDCWD, path.c_str(), W_OK, AT_EACCESS) != 0 && errno == EACCES);
}

/// The system would let a rename replace such a file, since it asks only the folder.
inline void refuse_protected(const std::filesystem::path& path) {
    if (is_protected(path)) fail<file_error>(path.string(), ": is write-protected; give the output another name");
}

/// It is written beside `path`, and commit() renames it, so of two writers the later wins whole. Until then it has no
/// name, so that it vanishes with its process, however that ends; where the system cannot do that, its name ends in
/// ".partial". A device or a pipe is written directly. Throws file_error, for a full disk among other causes.
class output_file {
public:
    explicit output_file(std::string path) : path_(std::move(path)) {
        if (path_.empty() || path_.ends_with('/')) refuse("create", path_.empty() ? ENOENT : EISDIR);
        refuse_protected(path_);
        struct stat status {};
        const bool exists = ::stat(path_.c_str(), &status) == 0;
        if (!exists && errno != ENOENT) refuse("create", errno);
        if (exists && !S_ISREG(status.st_mode))
            fd_ = ::open(path_.c_str(), O_WRONLY | O_CLOEXEC);
        else
            create_beside(exists ? status.st_mode & 0777 : 0666);
        if (fd_ < 0) refuse("create", errno);
    }
    output_file(const output_file&) = delete;
    output_file& operator=(const output_file&) = delete;
    ~output_file() { discard(); }

    [[nodiscard]] const std::string& path() const { return path_; }

    void write(std::span<const std::byte> bytes) {
        while (!bytes.empty()) {
            const ssize_t count = ::write(fd_, bytes.data(), bytes.size());
            if (count < 0 && errno != EINTR) abandon("write", errno);
            if (count > 0) bytes = bytes.subspan(static_cast<std::size_t>(count));
        }
    }

    /// Puts the file in place, once its bytes are on the disk.
    void commit() {
        const bool direct = target_.empty();
        if (!direct && ::fsync(fd_) != 0) abandon("write", errno);
        if (!direct && temporary_.empty()) link_temporary();
        if (::close(std::exchange(fd_, -1)) != 0) abandon("write", errno);
        if (direct) return;
        refuse_protected(path_);
        if (const std::error_code problem = rename_temporary()) abandon("replace", problem.value());
    }

private:
    void create_beside(mode_t permissions) {
        target_ = resolved_path(path_);  // so that a symbolic link stays one
#ifdef O_TMPFILE
        if (is_folder("/proc/self/fd"))
            fd_ = ::open(target_.parent_path().c_str(), O_TMPFILE | O_WRONLY | O_CLOEXEC, permissions);
#endif
        if (fd_ >= 0) return;
        name_temporary([&](const char* name) {
            fd_ = ::open(name, O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, permissions);
            return fd_ >= 0;
        });
    }

    /// A link cannot replace a file, so this comes before the rename.
    void link_temporary() {
        const std::string unnamed = message("/proc/self/fd/", fd_);
        name_temporary([&](const char* name) {
            return ::linkat(AT_FDCWD, unnamed.c_str(), AT_FDCWD, name, AT_SYMLINK_FOLLOW) == 0;
        });
    }

    /// make(name) returns whether it has made a file of that name, and otherwise sets errno.
    void name_temporary(const auto& make) {
        partial_outputs partials;
        for (int attempt = 0; temporary_.empty(); ++attempt) {
            const std::filesystem::path name =
                target_.parent_path() / message("weft.", ::getpid(), '-', attempt, ".partial");
            if (make(name.c_str()))
                temporary_ = name.string();
            else if (errno != EEXIST)
                refuse("create", errno);
        }
        partials.add(temporary_);
    }

    std::error_code rename_temporary() {
        partial_outputs partials;
        std::error_code problem;
        std::filesystem::rename(temporary_, target_, problem);
        if (!problem) partials.forget(std::exchange(temporary_, {}));
        return problem;
    }

    void discard() noexcept {
        if (fd_ >= 0) ::close(std::exchange(fd_, -1));
        if (!temporary_.empty()) partial_outputs().remove(std::exchange(temporary_, {}));
    }
    /// After a failure, later calls fail too: a file with a gap in it is never committed.
    [[noreturn]] void abandon(std::string_view action, int cause) {
        discard();
        refuse(action, cause);
    }
    [[noreturn]] void refuse(std::string_view action, int cause) const {
        fail<file_error>(path_, ": cannot ", action, " it: ", std::generic_category().message(cause));
    }

    std::string path_;
    std::filesystem::path target_;  // empty for a device or a pipe
    std::string temporary_;
    int fd_ = -1;
};

/// Throws, before the long part of some work, if two of its output files are the same or one cannot be created. An
/// empty path stands for an output that is not wanted.
inline void try_outputs(std::vector<std::filesystem::path> paths) {
    std::erase(paths, std::filesystem::path());
    for (std::size_t i = 0; i < paths.size(); ++i) {
        for (const std::filesystem::path& earlier : std::span(paths).first(i))
            if (is_same_file(earlier, paths[i]))
                fail<value_error>(paths[i].string(), ": is named for two outputs, and cannot hold both");
        std::error_code absent;
        if (std::filesystem::is_other(paths[i], absent)) continue;  // opening a pipe to try it would end its reader
        const output_file discarded(paths[i].string());
    }
}

}  // namespace weft::detail
