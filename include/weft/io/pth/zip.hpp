// Finds the uncompressed entries of a ZIP archive, ZIP64 included, in place in the mapped file.
#pragma once

#include <weft/core/limits.hpp>
#include <weft/io/crc32.hpp>
#include <weft/io/file_format.hpp>
#include <weft/io/files/input_file.hpp>

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <map>
#include <span>
#include <string>
#include <string_view>
#include <utility>

namespace weft::detail {

class zip_archive {
public:
    struct entry {
        std::size_t size = 0;
        std::size_t header_offset = 0;
        bool stored = false;              // neither compressed nor encrypted
        std::uint32_t unchecked_crc = 0;  // 0 once it is checked, or if the writer left it out, as PyTorch can
    };

    /// Reads the central directory. Throws file_error.
    explicit zip_archive(const input_file& file) : file_(&file) {
        const directory listing = find_directory();
        file.at_most(limits::tensors, listing.count, "the number of ZIP entries");
        byte_reader in(file, listing.offset);
        for (std::size_t i = 0; i < listing.count; ++i) read_entry(in);
    }

    [[nodiscard]] const std::map<std::string_view, entry>& entries() const { return entries_; }

    /// An entry's content. The first call for an entry reads it all, to check its CRC.
    [[nodiscard]] std::span<const std::byte> content(std::string_view name) {
        const std::string field = "ZIP entry " + printable(name);
        const auto found = entries_.find(name);
        if (found == entries_.end()) file_->refuse(field, " is missing");
        if (!found->second.stored)
            file_->refuse<unsupported_error>(field,
                                             " is compressed or encrypted; load the file in PyTorch and save it again");
        byte_reader in(*file_, found->second.header_offset);
        expect(in, zip_magic, field);
        in.skip(22, field);  // the sizes here may be zero; those in the directory count
        const std::size_t name_bytes = in.read<std::uint16_t>(field);
        in.skip(name_bytes + in.read<std::uint16_t>(field), field);
        const auto bytes = in.bytes(found->second.size, field);
        if (const std::uint32_t crc = std::exchange(found->second.unchecked_crc, 0); crc != 0) check(bytes, crc, field);
        return bytes;
    }

private:
    struct directory {
        std::size_t count;
        std::size_t offset;
    };

    void check(std::span<const std::byte> bytes, std::uint32_t stored_crc, std::string_view field) {
        checked_bytes_ += bytes.size();  // entries over the same bytes could make this take hours
        if (checked_bytes_ > file_->mapping.bytes().size()) file_->refuse(field, " overlaps others");
        constexpr std::size_t step = std::size_t{16} << 20;  // no more of the file than this counts as memory at once
        std::uint32_t crc = 0;
        for (std::size_t at = 0; at < bytes.size(); at += step) {
            const auto part = bytes.subspan(at, std::min(step, bytes.size() - at));
            crc = crc32(part, crc);
            file_->mapping.release(part);
        }
        if (crc != stored_crc) file_->refuse(field, " does not match its CRC", half_finished);
    }

    void expect(byte_reader& in, std::string_view signature, std::string_view field) const {
        const std::size_t at = in.offset();
        if (in.text(signature.size(), field) != signature) file_->refuse(field, " has no valid signature at byte ", at);
    }

    [[nodiscard]] directory find_directory() const {
        constexpr std::string_view field = "the ZIP directory's end";
        constexpr std::size_t end_bytes = 22;
        constexpr std::size_t locator_bytes = 20;
        const std::string_view whole = as_text(file_->mapping.bytes());
        const std::size_t tail = whole.size() - std::min(whole.size(), end_bytes + UINT16_MAX);  // a comment may follow
        const std::size_t found = whole.substr(tail).rfind("PK\x05\x06");
        if (found == std::string_view::npos || tail + found + end_bytes > whole.size())
            file_->refuse("the ZIP directory is missing", half_finished);
        const std::size_t end = tail + found;

        if (end >= locator_bytes && whole.substr(end - locator_bytes).starts_with("PK\x06\x07")) {
            byte_reader in(*file_, byte_reader(*file_, end - locator_bytes + 8).read<std::uint64_t>(field));
            expect(in, "PK\x06\x06", field);
            in.skip(28, field);  // the record's size, versions and disks
            const auto count = in.read<std::uint64_t>(field);
            in.skip(8, field);  // the directory's size
            return {count, in.read<std::uint64_t>(field)};
        }
        byte_reader in(*file_, end + 10);
        const auto count = in.read<std::uint16_t>(field);
        in.skip(4, field);  // the directory's size
        return {count, in.read<std::uint32_t>(field)};
    }

    void read_entry(byte_reader& in) {
        constexpr std::string_view field = "the ZIP directory";
        expect(in, "PK\x01\x02", field);
        in.skip(4, field);  // versions
        const bool encrypted = (in.read<std::uint16_t>(field) & 1) != 0;
        const bool compressed = in.read<std::uint16_t>(field) != 0;
        in.skip(4, field);  // time
        const auto crc = in.read<std::uint32_t>(field);
        std::size_t packed_size = in.read<std::uint32_t>(field);
        std::size_t size = in.read<std::uint32_t>(field);
        const std::size_t name_bytes = in.read<std::uint16_t>(field);
        const std::size_t extra_bytes = in.read<std::uint16_t>(field);
        const std::size_t comment_bytes = in.read<std::uint16_t>(field);
        in.skip(8, field);  // disk and attributes
        std::size_t header_offset = in.read<std::uint32_t>(field);
        const std::string_view name = in.text(name_bytes, field);

        for (byte_reader extra = in; extra.offset() + 4 <= in.offset() + extra_bytes;) {
            const bool zip64 = extra.read<std::uint16_t>(field) == 1;
            const std::size_t length = extra.read<std::uint16_t>(field);
            byte_reader wide = extra;  // holds, in this order, each number that 32 bits could not
            for (std::size_t* number : {&size, &packed_size, &header_offset})
                if (zip64 && *number == UINT32_MAX) *number = wide.read<std::uint64_t>(field);
            extra.skip(length, field);
        }
        in.skip(extra_bytes + comment_bytes, field);
        if (!entries_.emplace(name, entry{size, header_offset, !encrypted && !compressed, crc}).second)
            file_->refuse("ZIP entry ", printable(name), " appears twice");
    }

    const input_file* file_;
    std::map<std::string_view, entry> entries_;
    std::size_t checked_bytes_ = 0;
};

}  // namespace weft::detail
