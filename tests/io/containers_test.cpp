// The readers and writers of tensor containers, on sound files and on damaged ones.
#include <weft/io/gguf.hpp>
#include <weft/io/npy.hpp>
#include <weft/io/pth.hpp>
#include <weft/io/read_tensors.hpp>
#include <weft/io/rwkv_bin.hpp>
#include <weft/io/safetensors.hpp>

#include <doctest/doctest.h>

#include "io/samples.hpp"
#include "support/files.hpp"

#include <sys/resource.h>

#include <csignal>
#include <cstdint>
#include <filesystem>
#include <limits>
#include <map>
#include <random>
#include <string>
#include <vector>

using namespace weft;
using namespace std::string_literals;
using test::gguf_bytes;
using test::gguf_key;
using test::gguf_matrix;
using test::gguf_string;
using test::pack;

namespace {

using extents = std::vector<std::size_t>;
constexpr std::uint64_t huge = std::uint64_t{1} << 62;

std::span<const std::byte> bytes_of(std::string_view text) { return std::as_bytes(std::span(text)); }
std::string content(const stored_tensor& tensor) { return std::string(detail::as_text(tensor.bytes)); }
std::ptrdiff_t count_files(const test::temp_dir& dir) {
    return std::distance(std::filesystem::directory_iterator(dir.path()), {});
}

std::string sample_gguf() {
    return gguf_bytes({gguf_key("name", 8, gguf_string("tiny")), gguf_key("small", 1, pack(std::int8_t{-3})),
                       gguf_key("eps", 6, pack(0.25f)), gguf_key("flag", 7, pack(true)),
                       gguf_key("nested", 9, pack(9, std::uint64_t{1}, 4, std::uint64_t{2}, 7, 300)),
                       gguf_key("tokens", 9, pack(8, std::uint64_t{2}) + gguf_string("a") + gguf_string(""))},
                      {gguf_matrix("w", 2, 4, 0, 0), gguf_matrix("q", 1, 64, 2, 32)},
                      std::string(32, 'w') + std::string(36, 'q'));
}

/// One small, sound file of each format, by file name.
std::map<std::string, std::string> samples() {
    const test::temp_dir dir;
    const std::string data(24, 'x');
    npy_writer npy(dir / "npy", "f32", {2, 3});
    npy.write(bytes_of(data));
    npy.finish();
    safetensors_writer safetensors(dir / "safetensors", {{"b", "bf16", {2, 2}}, {"a", "i32", {4}}}, {{"k", "v"}});
    safetensors.write(bytes_of(data));
    safetensors.finish();
    detail::rwkv_bin_writer bin(dir / "bin", {.vocab = 1, .dim = 32, .layers = 1, .dtype = "q5_1"});
    bin.begin({"w", "q5_1", {1, 32}});
    bin.write(bytes_of(data));
    bin.finish();
    std::map<std::string, std::string> files{{"gguf", sample_gguf()},
                                             {"pth", test::pth_bytes(test::pth_pickle(0, 3, 2, 1, 3))}};
    for (const char* name : {"npy", "safetensors", "bin"}) files[name] = test::read_bytes(dir / name);
    return files;
}

/// Whether the file opens. If so, each tensor lies within it and has the size of its shape; if not, the error names it.
bool opens_soundly(const std::filesystem::path& path) {
    try {
        const tensor_file file = read_tensors(path);
        for (const stored_tensor& tensor : file.tensors()) {
            const auto* dtype = detail::find_stored_dtype(&detail::stored_dtype::name, tensor.dtype);
            std::size_t values = 1;
            for (const std::size_t extent : tensor.shape) values *= extent;
            REQUIRE(tensor.bytes.size() * dtype->block_size == values * dtype->block_bytes);
            if (tensor.source.copy || tensor.bytes.empty()) continue;
            const auto whole = tensor.source.file->mapping.bytes();
            REQUIRE(tensor.bytes.data() - whole.data() >= 0);
            REQUIRE(tensor.bytes.data() - whole.data() + std::ssize(tensor.bytes) <= std::ssize(whole));
        }
        return true;
    } catch (const error& failure) {
        REQUIRE_MESSAGE(std::string_view(failure.what()).starts_with(path.string() + ": "),
                        std::string(failure.what()));
        return false;
    }
}

}  // namespace

TEST_CASE("formats are told by content, and a file of none is quoted") {
    const test::temp_dir dir;
    const auto detect = [&](const std::string& bytes) { return detail::detect_format(dir.write("model.gguf", bytes)); };
    const auto files = samples();
    CHECK(detect(files.at("gguf")) == detail::file_format::gguf);
    CHECK(detect(files.at("pth")) == detail::file_format::pth);
    CHECK(detect(files.at("npy")) == detail::file_format::npy);
    CHECK(detect(files.at("bin")) == detail::file_format::rwkv_bin);
    CHECK(detect(test::safetensors_bytes("{}" + std::string('{' - 2, ' '), 0)) == detail::file_format::safetensors);
    CHECK(detect("\xef\xbb\xbf\n{\"a\": 1}") == detail::file_format::json);
    CHECK(detect("{\"abcd\":{}}") == detail::file_format::json);
    CHECK(detect("plain words") == detail::file_format::unknown);
    CHECK_REFUSED(file_error, detect("version https://git-lfs.github.com/spec/v1\noid sha256:0\n"), "Git LFS pointer");
    CHECK_REFUSED(file_error, read_gguf(dir.write("m", "<!DOCTYPE html>")), "it starts with \"<!DOCTYPE html>\"");
    CHECK_REFUSED(file_error, detect(""), "is empty");
    CHECK(detect(std::string(9000, '\0')) == detail::file_format::unknown);
    CHECK_REFUSED(file_error, read_gguf(dir.write("m", files.at("pth"))), "is a PyTorch .pth file, but GGUF is needed");
}

TEST_CASE("a file cut at any byte is refused as a half-finished download") {
    const test::temp_dir dir;
    for (const auto& sample : samples()) {
        const std::string& bytes = sample.second;
        CAPTURE(sample.first);
        REQUIRE(opens_soundly(dir.write("m", bytes)));
        for (std::size_t size = 0; size < bytes.size(); ++size) {
            CAPTURE(size);
            const auto path = dir.write("m", bytes.substr(0, size));
            if (sample.first == "bin" && size == 24) {  // a whole header and no records
                CHECK(read_tensors(path).tensors().empty());
            } else if (size <= 8) {  // too short to tell the format
                CHECK_FALSE(opens_soundly(path));
            } else {
                CHECK_REFUSED(file_error, read_tensors(path), "half-finished download");
            }
        }
    }
}

TEST_CASE("an altered file opens within its bounds or is refused by name") {
    const test::temp_dir dir;
    std::mt19937_64 random(1);
    const std::vector extremes{pack(0),         pack(-1),      pack(huge), pack(UINT64_MAX),
                               pack(INT32_MAX), "9999999999"s, "-"s,       "("s};
    for (const auto& sample : samples()) {
        CAPTURE(sample.first);
        int opened = 0;
        constexpr int rounds = 2000;
        for (int round = 0; round < rounds; ++round) {
            CAPTURE(round);
            std::string bytes = sample.second;
            for (auto edits = 1 + random() % 3; edits > 0; --edits) {
                const std::string edit =
                    random() % 2 == 0 ? pack(static_cast<char>(random())) : extremes[random() % extremes.size()];
                const std::size_t at = random() % (bytes.size() - edit.size());
                bytes.replace(at, edit.size(), edit);
            }
            opened += opens_soundly(dir.write("m", bytes)) ? 1 : 0;
        }
        CHECK(opened > 0);
        CHECK(opened < rounds);
    }
}

TEST_CASE("a tensor outlives its file, and stays readable once released") {
    const test::temp_dir dir;
    const stored_tensor mapped = read_tensors(dir.write("m", sample_gguf())).at("q");
    mapped.release(mapped.bytes.subspan(5, 7));
    mapped.release();
    CHECK(content(mapped) == std::string(36, 'q'));
    CHECK(mapped.path() == (dir / "m").string());
    const stored_tensor copied = read_tensors(dir.write("p", samples().at("pth"))).at("w");
    copied.release();
    CHECK(content(copied) == pack(0.f, 3.f, 1.f, 4.f, 2.f, 5.f));
}

TEST_CASE("GGUF gives row-major shapes and typed keys") {
    const test::temp_dir dir;
    const gguf_file file = read_gguf(dir.write("m.gguf", sample_gguf()));
    CHECK(file.at("w").shape == extents{2, 4});
    CHECK(file.at("q").dtype == "q4_0");
    CHECK(file.find("x") == nullptr);
    CHECK_REFUSED(file_error, file.at("x"), "m.gguf: tensor x is missing");
    const gguf_metadata& keys = file.metadata;
    CHECK(keys.keys().size() == 6);
    CHECK(keys.get<std::string>("name") == "tiny");
    CHECK(keys.get<std::int64_t>("small") == -3);
    CHECK(keys.get<double>("eps") == 0.25);
    CHECK(keys.get<bool>("flag"));
    CHECK(keys.get<std::vector<std::string_view>>("tokens") == std::vector<std::string_view>{"a", ""});
    CHECK(keys.get<std::vector<std::vector<int>>>("nested") == std::vector<std::vector<int>>{{7, 300}});
    CHECK(keys.is_array("tokens"));
    CHECK_FALSE(keys.is_array("name"));
    CHECK_FALSE(keys.find<int>("x"));
    CHECK_REFUSED(file_error, keys.get<int>("x"), "m.gguf: key x is missing");
    CHECK_REFUSED(file_error, keys.get<std::uint8_t>("small"), "key small holds -3, but must be from 0 to 255");
    CHECK_REFUSED(file_error, keys.get<int>("eps"), "key eps holds a float32, but a whole number is needed");
    CHECK_REFUSED(file_error, keys.get<std::vector<float>>("tokens"), "key tokens holds a string");
}

TEST_CASE("a GGUF error names the field") {
    const test::temp_dir dir;
    const auto read = [&](const std::string& bytes) { return read_gguf(dir.write("m", bytes)); };
    const auto tensors = [&](const std::vector<std::string>& infos) {
        return read(gguf_bytes({}, infos, std::string(128, 'x')));
    };
    CHECK_REFUSED(unsupported_error, read("GGUF" + pack(1)), "version is 1");
    CHECK_REFUSED(unsupported_error, read("GGUF" + pack(3 << 24)), "big-endian");
    CHECK_REFUSED(file_error, read("GGUF" + pack(3, huge, huge)), "the number of tensors is 4611686018427387904");
    CHECK_REFUSED(file_error, read(gguf_bytes({gguf_key("k", 9, pack(4, huge))})), "key k has the length");
    CHECK_REFUSED(file_error, read(gguf_bytes({gguf_key("k", 13, "")})), "key k has the unknown type 13");
    CHECK_REFUSED(file_error, read(gguf_bytes({gguf_key("k", 0, "a"), gguf_key("k", 0, "b")})), "key k appears twice");
    CHECK_REFUSED(file_error, read(gguf_bytes({gguf_key("general.alignment", 4, pack(0))})), "not a power of two");
    std::string nested;
    for (int depth = 0; depth < 100; ++depth) nested += pack(9, std::uint64_t{1});
    CHECK_REFUSED(file_error, read(gguf_bytes({gguf_key("k", 9, nested)})), "key k nests arrays");
    CHECK_REFUSED(unsupported_error, tensors({gguf_matrix("w", 1, 32, 31, 0)}),
                  "tensor w has the unknown or withdrawn ggml type 31");
    CHECK_REFUSED(file_error, tensors({gguf_matrix("w", huge, 4, 0, 0)}), "tensor w has the shape");
    CHECK_REFUSED(file_error, tensors({gguf_matrix("w", 0, huge, 0, 0)}), "tensor w has the shape");
    CHECK_REFUSED(file_error, tensors({gguf_matrix("w", 2, 16, 2, 0)}), "a row of q4_0 must be a multiple of 32");
    CHECK_REFUSED(file_error, tensors({gguf_matrix("w", 1, 4, 0, UINT64_MAX - 31)}), "the offset of tensor w");
    CHECK_REFUSED(file_error, tensors({gguf_matrix("w", 1, 4, 0, 4)}), "not a multiple of 32");
    CHECK_REFUSED(file_error, tensors({gguf_matrix("a", 1, 9, 0, 0), gguf_matrix("b", 1, 1, 0, 32)}),
                  "tensor b overlaps tensor a");
    CHECK_REFUSED(file_error, tensors({gguf_matrix("a\n", 1, 1, 0, 0), gguf_matrix("a\n", 1, 1, 0, 32)}),
                  "tensor a? appears twice");
}

TEST_CASE("a tensor past 4 GiB is found at its offset") {
    const test::temp_dir dir;
    constexpr std::uint64_t offset = std::uint64_t{5} << 30;
    const std::string header = gguf_bytes({}, {gguf_matrix("w", 1, 1, 0, offset)});
    const auto path = dir.write("sparse", header);
    std::filesystem::resize_file(path, header.size() + offset);
    std::ofstream(path, std::ios::app) << "last";
    CHECK(content(read_gguf(path).at("w")) == "last");
}

TEST_CASE("any part of a split GGUF opens all of it, unless one is missing or misplaced") {
    const test::temp_dir dir;
    const auto part = [](int index, int total) {
        return gguf_bytes({gguf_key("split.no", 5, pack(index)), gguf_key("split.count", 5, pack(2)),
                           gguf_key("split.tensors.count", 5, pack(total))},
                          {gguf_matrix(index == 0 ? "a" : "b", 1, 1, 0, 0)}, "data");
    };
    const auto first = dir.write("m-00001-of-00002.gguf", part(0, 2));
    CHECK_REFUSED(file_error, read_gguf(first), "m-00002-of-00002.gguf: cannot open it");
    dir.write("m-00002-of-00002.gguf", part(0, 2));
    CHECK_REFUSED(file_error, read_gguf(first), "disagree with the file's name");
    const auto second = dir.write("m-00002-of-00002.gguf", part(1, 2));
    CHECK(read_gguf(first).at("b").path() == second.string());
    CHECK(read_gguf(second).at("a").path() == first.string());
    CHECK_REFUSED(file_error, read_gguf(dir.write("renamed.gguf", part(0, 2))), "must end in -00001-of-00002.gguf");
    CHECK_REFUSED(file_error, read_gguf(dir.write("m-00001-of-00002.gguf", part(0, 3))), "is 3, but the parts hold 2");
}

TEST_CASE("a safetensors error names the field") {
    const test::temp_dir dir;
    const auto read = [&](std::string_view dtype, std::string_view shape, std::string_view offsets) {
        const auto header =
            detail::message(R"({"w":{"dtype":")", dtype, R"(","shape":)", shape, R"(,"data_offsets":)", offsets, "}}");
        return read_safetensors(dir.write("m", test::safetensors_bytes(header, 8)));
    };
    CHECK(read("F32", "[2]", "[0,8]").at("w").shape == extents{2});
    CHECK_REFUSED(unsupported_error, read("F3", "[2]", "[0,8]"), "m: w.dtype is F3");
    CHECK_REFUSED(unsupported_error, read("", "[2]", "[0,8]"), "w.dtype");
    CHECK_REFUSED(file_error, read("F32", "[-2]", "[0,8]"), "w.shape[0] is -2");
    CHECK_REFUSED(file_error, read("F32", "[4294967296,4294967296]", "[0,0]"), "tensor w has the shape");
    CHECK_REFUSED(file_error, read("F32", "[1]", "[0,8]"), "w.data_offsets spans 8 bytes, but [1] of f32 takes 4");
    CHECK_REFUSED(file_error, read("F32", "[1]", "[4,8]"), "4 bytes that belong to no tensor");
    CHECK_REFUSED(file_error, read("F32", "[2]", "[8]"), "w.data_offsets must hold");
    CHECK_REFUSED(file_error, read("F32", "[2]", "[18446744073709551607,18446744073709551615]"), "no range of a file");
    CHECK_REFUSED(file_error, read_safetensors(dir.write("m", pack(huge) + "{}")), "the header's length");
}

TEST_CASE("shards may be links, but their names stay inside the folder") {
    const test::temp_dir dir;
    const auto blob = dir.write("blobs/0", samples().at("safetensors"));
    const auto read = [&](std::string_view tensor, std::string_view shard) {
        dir.write("model/model.safetensors.index.json",
                  detail::message(R"({"weight_map":{")", tensor, R"(":")", shard, "\"}}"));
        return read_safetensors(dir / "model");
    };
    CHECK_REFUSED(file_error, read("a", "one"), "one: cannot open it");
    std::filesystem::create_symlink("../blobs/0", dir / "model/one");
    const safetensors_file file = read("a", "one");
    CHECK(file.tensors().at(0).name == "b");
    CHECK(file.metadata.at("k") == "v");
    CHECK(read("c", "one").tensors().size() == file.tensors().size());  // an index only says which files to read
    for (const std::string& shard : {"../blobs/0"s, blob.string(), ".."s, ""s, "one\\u0000x"s})
        CHECK_REFUSED(file_error, read("a", shard), "must be the name of a file in the same folder");
    CHECK_REFUSED(file_error, read_safetensors(dir / "blobs"), "holds neither model.safetensors");
}

TEST_CASE("a .pth view is bounded by its storage, and its pickle is only data") {
    const test::temp_dir dir;
    const auto read = [&](const std::string& pickle) { return read_pth(dir.write("m", test::pth_bytes(pickle))); };
    CHECK(content(read(test::pth_pickle(2, 2, 2, 2, 1)).at("w")) == pack(2.f, 3.f, 4.f, 5.f));
    CHECK(content(read(test::pth_pickle(1, 2, 2, 0, 4)).at("w")) == pack(1.f, 5.f, 1.f, 5.f));
    CHECK_REFUSED(file_error, read(test::pth_pickle(3, 2, 2, 2, 1)), "its storage has only 6 values");
    CHECK_REFUSED(file_error, read(test::pth_pickle(5, 2, 1, -1, 1)), "tensor w has no valid strides");
    CHECK_REFUSED(file_error, read(test::pth_pickle(0, 1 << 20, 1 << 20, 0, 0)), "row-major copy of tensor w");
    CHECK_REFUSED(unsupported_error, read("cbuiltins\nprint\n)R."), "needs builtins.print");
    CHECK_REFUSED(file_error, read("}}"), "has no STOP");
    CHECK_REFUSED(file_error, read("}(\x85."), "takes more from its stack");
    CHECK_REFUSED(file_error, read("h\x07."), "recalls object 7");
    CHECK(read("}q\x01K\x01h\x01s.").tensors().empty());  // a dictionary that holds itself
    std::string nested;
    for (int depth = 0; depth < 100; ++depth) nested = "}K\x01" + (nested.empty() ? "N" : nested) + "s";
    CHECK_REFUSED(file_error, read(nested + "."), "the nesting of the pickle's dictionaries");
}

TEST_CASE("crc32 matches the bit-by-bit definition, at sizes around each change of method") {
    std::mt19937 random(1);
    std::vector<std::byte> data(70'000);
    for (std::byte& byte : data) byte = static_cast<std::byte>(random());
    std::vector<std::uint32_t> of_first{0};
    for (const std::byte byte : data) {
        std::uint32_t rest = ~of_first.back() ^ std::to_integer<std::uint32_t>(byte);
        for (int bit = 0; bit < 8; ++bit) rest = rest >> 1 ^ (rest % 2 * 0xedb88320);
        of_first.push_back(~rest);
    }
    for (const std::size_t start : {0U, 3U}) {
        for (const std::size_t size : {0U, 1U, 9U, 18'783U, 18'784U, 18'785U, 35'167U, 35'168U, 69'997U}) {
            CAPTURE(start);
            CAPTURE(size);
            CHECK(detail::crc32(std::span(data).subspan(start, size), of_first[start]) == of_first[start + size]);
        }
    }
}

TEST_CASE("rwkv.cpp's withdrawn dtypes and old quantised files are refused, with advice") {
    const test::temp_dir dir;
    const auto read = [&](int file_version, int dtype) {
        return detail::read_rwkv_bin(dir.write("m", "fmgg" + pack(file_version, 1, 1, 1, dtype)));
    };
    CHECK(read(100, 1).header.dtype == "f16");
    CHECK(read(101, 7).header.dtype == "q5_0");
    CHECK_REFUSED(unsupported_error, read(100, 7), "quantise the FP16 or FP32 file again");
    CHECK_REFUSED(unsupported_error, read(101, 5), "Q4_2");
    CHECK_REFUSED(unsupported_error, read(102, 0), "version is 102");
}

TEST_CASE("each of rwkv.cpp's own files is written back byte for byte") {
    const auto folder = test::shared_file("data/rwkv");
    if (!folder) return;
    const test::temp_dir dir;
    int count = 0;
    for (const std::filesystem::path& path : std::filesystem::directory_iterator(*folder)) {
        if (!path.filename().string().starts_with("tiny-rwkv")) continue;
        CAPTURE(path);
        const detail::rwkv_bin_file file = detail::read_rwkv_bin(path);
        CHECK(file.at("emb.weight").shape == extents{file.header.vocab, file.header.dim});
        detail::rwkv_bin_writer writer(dir / "copy", file.header);
        for (const stored_tensor& tensor : file.tensors()) {
            writer.begin({tensor.name, std::string(tensor.dtype), tensor.shape});
            writer.write(tensor.bytes);
        }
        writer.finish();
        const detail::mapped_file original(path.string());
        const detail::mapped_file copy((dir / "copy").string());
        const bool same = detail::as_text(copy.bytes()).substr(8) == detail::as_text(original.bytes()).substr(8);
        CHECK_MESSAGE(same, "past the version, which is 100 in the oldest");
        ++count;
    }
    CHECK(count >= 20);
}

TEST_CASE("a writer takes data in pieces, and exactly as much as it announced") {
    const test::temp_dir dir;
    npy_writer writer(dir / "a.npy", "i8", {2, 3});
    writer.write(bytes_of("abc"));
    CHECK_REFUSED(value_error, writer.finish(), "a.npy: still needs 3 bytes");
    CHECK_REFUSED(value_error, writer.write(bytes_of("defg")), "has room for only 3");
    writer.write(bytes_of("def"));
    CHECK_FALSE(std::filesystem::exists(dir / "a.npy"));
    writer.finish();
    CHECK(content(read_npy(dir / "a.npy")) == "abcdef");

    CHECK_REFUSED(unsupported_error, npy_writer(dir / "b", "bf16", {1}), "bf16, which this format cannot hold");
    CHECK_REFUSED(unsupported_error, safetensors_writer(dir / "b", {{"w", "q4_0", {32}}}),
                  "tensor w has the dtype q4_0");
    CHECK_REFUSED(value_error, safetensors_writer(dir / "b", {{"w", "f32", {1}}, {"w", "f32", {1}}}), "is taken");
    CHECK_REFUSED(value_error, safetensors_writer(dir / "b", {{"\xff", "f32", {1}}}), "valid UTF-8");
    CHECK_REFUSED(value_error, detail::rwkv_bin_writer(dir / "b", {}).begin({"w", "q4_0", {31}}), "a multiple of 32");
    CHECK_REFUSED(value_error, detail::rwkv_bin_writer(dir / "b", {}).begin({"w", "f32", {}}), "1 to 3 axes");
    CHECK_REFUSED(value_error, detail::rwkv_bin_writer(dir / "b", {.vocab = huge}), "over 32 bits");
    CHECK_REFUSED(file_error, npy_writer(dir / "absent/b", "f32", {1}), "absent/b: cannot create it");
    CHECK(count_files(dir) == 1);
}

TEST_CASE("running out of room is reported, and leaves the earlier file whole") {
    const test::temp_dir dir;
    const auto path = dir.write("a.npy", "earlier");
    const std::string data(8192, 'x');
    npy_writer writer(path, "i8", {data.size()});

    rlimit before{};
    REQUIRE(::getrlimit(RLIMIT_FSIZE, &before) == 0);
    const rlimit small{4096, before.rlim_max};  // write() then stops short and fails, as on a full disk
    const auto handler = std::signal(SIGXFSZ, SIG_IGN);
    REQUIRE(::setrlimit(RLIMIT_FSIZE, &small) == 0);
    const std::string failure = test::error_of([&] { writer.write(bytes_of(data)); });
    ::setrlimit(RLIMIT_FSIZE, &before);
    std::signal(SIGXFSZ, handler);

    CHECK(failure == path.string() + ": cannot write it: File too large");
    CHECK_THROWS_AS(writer.write(bytes_of(data)), file_error);
    CHECK(test::read_bytes(path) == "earlier");
    CHECK(count_files(dir) == 1);
}

TEST_CASE("writing keeps a link a link, and a pipe a pipe") {
    const test::temp_dir dir;
    const auto write = [](const std::filesystem::path& path) {
        detail::output_file file(path.string());
        file.write(bytes_of("new"));
        file.commit();
    };
    std::filesystem::create_symlink(dir.write("target", "old"), dir / "link");
    write(dir / "link");
    CHECK(test::read_bytes(dir / "target") == "new");

    REQUIRE(::mkfifo((dir / "pipe").c_str(), 0600) == 0);
    const detail::read_descriptor reader((dir / "pipe").string());
    write(dir / "pipe");
    std::string received(3, ' ');
    CHECK(::read(reader.get(), received.data(), received.size()) == 3);
    CHECK(received == "new");
}
