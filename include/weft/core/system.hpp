// System calls for pages, files that are read, the clock and CPU affinity. POSIX, tested on Linux.
#pragma once

#include <weft/core/error.hpp>

#include <fcntl.h>
#include <sched.h>
#include <sys/mman.h>
#include <sys/resource.h>
#include <sys/stat.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <cerrno>
#include <cstddef>
#include <cstdint>
#include <cstdio>
#include <cstdlib>
#include <ctime>
#include <memory>
#include <new>
#include <span>
#include <string>
#include <system_error>
#include <utility>

namespace weft::detail {

inline constexpr std::size_t huge_page_bytes = std::size_t{2} << 20;

inline std::size_t page_bytes() { return static_cast<std::size_t>(::sysconf(_SC_PAGESIZE)); }

/// A size for a message, as in "3.5 GiB".
inline std::string in_units(std::size_t bytes) {
    const bool giga = bytes >= std::size_t{1} << 30;
    const std::size_t unit_kib = giga ? 1 << 20 : 1 << 10, tenths = (bytes / 1024 * 10 + unit_kib / 2) / unit_kib;
    return message(tenths / 10, '.', tenths % 10, giga ? " GiB" : " MiB");
}

/// The limit on RLIMIT_AS or RLIMIT_DATA in bytes, or SIZE_MAX if there is none.
inline std::size_t resource_limit(decltype(RLIMIT_AS) resource) {
    ::rlimit limit{};
    return ::getrlimit(resource, &limit) == 0 && limit.rlim_cur != RLIM_INFINITY ? limit.rlim_cur : SIZE_MAX;
}

/// Zeroed pages that become resident when first written. They start on a huge-page boundary, and use huge pages where
/// the system offers them. `bytes` is at most half the address space. Throws std::bad_alloc.
inline void* allocate_pages(std::size_t bytes) {
    const std::size_t page = page_bytes();
    const std::size_t kept = (bytes + page - 1) / page * page;
    void* mapping = ::mmap(nullptr, kept + huge_page_bytes, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    if (mapping == MAP_FAILED) throw std::bad_alloc();
    const std::size_t before = -reinterpret_cast<std::uintptr_t>(mapping) % huge_page_bytes;
    std::byte* start = static_cast<std::byte*>(mapping) + before;
    if (before > 0) ::munmap(mapping, before);
    ::munmap(start + kept, huge_page_bytes - before);
#ifdef MADV_HUGEPAGE
    ::madvise(start, kept, MADV_HUGEPAGE);
#endif
    return start;
}

inline void free_pages(void* start, std::size_t bytes) noexcept { ::munmap(start, bytes); }

/// A file descriptor open for reading, or closed with errno set.
class read_descriptor {
public:
    // O_NONBLOCK: opening a pipe that has no writer must not hang.
    explicit read_descriptor(const std::string& path) : fd_(::open(path.c_str(), O_RDONLY | O_CLOEXEC | O_NONBLOCK)) {}
    read_descriptor(const read_descriptor&) = delete;
    read_descriptor& operator=(const read_descriptor&) = delete;
    ~read_descriptor() {
        if (fd_ >= 0) ::close(fd_);
    }
    [[nodiscard]] int get() const { return fd_; }

private:
    int fd_;
};

/// Which file it is, under whatever name, and when it was last changed.
struct file_stamp {
    std::pair<dev_t, ino_t> identity{};
    off_t size = 0;
    std::pair<std::time_t, long> changed{};  // unlike the time of modification, no program can set it back
    std::pair<std::time_t, long> written{};  // which a new name, link or mode leaves as it is

    static file_stamp of(const struct stat& status) {
        return {{status.st_dev, status.st_ino},
                status.st_size,
                {status.st_ctim.tv_sec, status.st_ctim.tv_nsec},
                {status.st_mtim.tv_sec, status.st_mtim.tv_nsec}};
    }
    bool operator==(const file_stamp&) const = default;
};

/// A whole regular file, mapped read-only. Throws file_error, or memory_error if `ulimit -v` leaves it no room.
class mapped_file {
public:
    explicit mapped_file(const std::string& path) {
        const auto refuse = [&](std::string_view action) {
            fail<file_error>(path, ": cannot ", action, " it: ", std::generic_category().message(errno));
        };
        const read_descriptor file(path);
        struct stat status {};
        if (file.get() < 0 || ::fstat(file.get(), &status) != 0) refuse("open");
        if (S_ISDIR(status.st_mode)) fail<file_error>(path, ": is a folder, but a file is needed");
        if (!S_ISREG(status.st_mode)) fail<file_error>(path, ": is not a regular file");
        stamp_ = file_stamp::of(status);
        if (status.st_size == 0) return;
        const auto size = static_cast<std::size_t>(status.st_size);
        void* start = ::mmap(nullptr, size, PROT_READ, MAP_PRIVATE, file.get(), 0);
        if (start == MAP_FAILED && errno == ENOMEM && resource_limit(RLIMIT_AS) != SIZE_MAX)
            fail<memory_error>(path, ": mapping it needs ", in_units(size), " of memory, but less is left of the ",
                               in_units(resource_limit(RLIMIT_AS)), " that ulimit -v allows");
        if (start == MAP_FAILED) refuse("map");
        bytes_ = {static_cast<std::byte*>(start), size};
    }
    mapped_file(mapped_file&& other) noexcept
        : bytes_(std::exchange(other.bytes_, {})), stamp_(std::move(other.stamp_)) {}
    mapped_file& operator=(mapped_file&& other) noexcept {
        std::swap(bytes_, other.bytes_);
        std::swap(stamp_, other.stamp_);
        return *this;
    }
    ~mapped_file() {
        if (!bytes_.empty()) ::munmap(bytes_.data(), bytes_.size());
    }

    [[nodiscard]] std::span<const std::byte> bytes() const { return bytes_; }
    /// As the file was when it was opened.
    [[nodiscard]] const file_stamp& stamp() const { return stamp_; }

    /// Stops the pages under `part`, a range of bytes(), counting as this process's memory. They stay readable.
    void release(std::span<const std::byte> part) const noexcept {
        if (part.empty()) return;
        const auto offset = static_cast<std::size_t>(part.data() - bytes_.data());
        const std::size_t into_page = offset % page_bytes();
        ::madvise(bytes_.data() + (offset - into_page), part.size() + into_page, MADV_DONTNEED);
    }

private:
    std::span<std::byte> bytes_;
    file_stamp stamp_;
};

/// The first 64 KiB of a file such as those under /proc and /sys, or nothing if it cannot be read.
inline std::string read_system_file(const std::string& path) {
    const read_descriptor file(path);
    std::string text;
    std::array<char, 4096> part{};
    while (file.get() >= 0 && text.size() < 65536) {
        const ssize_t count = ::read(file.get(), part.data(), part.size());
        if (count <= 0) break;
        text.append(part.data(), static_cast<std::size_t>(count));
    }
    return text;
}

/// A time that never goes back. <chrono> would add a tenth of a second to every compilation.
inline std::int64_t steady_nanoseconds() {
    std::timespec now{};
    ::clock_gettime(CLOCK_MONOTONIC, &now);
    return std::int64_t{now.tv_sec} * 1'000'000'000 + now.tv_nsec;
}

/// Calls `visit` with the number of each CPU that this thread may run on.
template <class Visit>
void for_each_allowed_cpu(Visit visit) {
#ifdef __linux__
    cpu_set_t allowed;
    if (::sched_getaffinity(0, sizeof allowed, &allowed) == 0) {
        for (std::size_t cpu = 0; cpu < CPU_SETSIZE; ++cpu)
            if (CPU_ISSET(cpu, &allowed)) visit(cpu);
        return;
    }
#endif
    const auto online = static_cast<std::size_t>(std::max(1L, ::sysconf(_SC_NPROCESSORS_ONLN)));
    for (std::size_t cpu = 0; cpu < online; ++cpu) visit(cpu);
}

}  // namespace weft::detail
