// Text files in each encoding, INI, and JSON with its limits and messages.
#include <weft/io/files/text_file.hpp>
#include <weft/io/json.hpp>
#include <weft/io/turbomind/ini.hpp>

#include <doctest/doctest.h>

#include "io/samples.hpp"
#include "support/files.hpp"

#include <cstdint>
#include <string>
#include <vector>

using namespace weft;
using namespace std::string_literals;

namespace {

std::string utf16(std::u16string_view text, std::endian order) {
    std::string bytes;
    for (const char16_t unit : u"\ufeff" + std::u16string(text))
        bytes += test::pack(order == std::endian::little ? unit : static_cast<char16_t>(unit << 8 | unit >> 8));
    return bytes;
}

}  // namespace

TEST_CASE("text reads the same with a BOM, as UTF-16 and with CRLF") {
    const test::temp_dir dir;
    const std::string text = "aé€😀\r\nb\r";
    for (const std::string& bytes : {text, "\xef\xbb\xbf" + text, utf16(u"aé€😀\r\nb\r", std::endian::little),
                                     utf16(u"aé€😀\r\nb\r", std::endian::big)}) {
        std::string read = read_text_file(dir.write("t", bytes), 99);
        CHECK(read == text);
        detail::normalize_newlines(read);
        CHECK(read == "aé€😀\nb\r");
    }
    CHECK(read_text_file(dir.write("t", ""), 99).empty());
    CHECK(read_text_file(dir.write("t", "\xff\xfe"), 99).empty());
    CHECK(read_text_file(dir.write("t", utf16(u"€€€€", std::endian::big)), 99) == "€€€€");
    for (const char* words : {"<html>", "<?xml version", "Entry not found"})
        CHECK(read_text_file(dir.write("t", words), 99) == words);
}

TEST_CASE("text that cannot be read is refused with the cause") {
    const test::temp_dir dir;
    const auto read = [&](const std::string& bytes) { return read_text_file(dir.write("t", bytes), 99); };
    CHECK_REFUSED(file_error, read("\xff\xfe\0\0a\0\0\0"s), "t: line 1 holds a zero");
    CHECK_REFUSED(file_error, read("a\0b\0"s), "UTF-16 without a BOM");
    CHECK_REFUSED(file_error, read("a\nb\n\0\0\0"s), "t: line 3 holds a zero");
    CHECK_REFUSED(file_error, read("version https://git-lfs.github.com/spec/v1\n"), "t: is a Git LFS pointer");
    CHECK_REFUSED(file_error, read("\xff\xfez"), "t: is not valid UTF-16 at byte 2");
    CHECK_REFUSED(file_error, read("\xff\xfe\x3d\xd8"), "t: is not valid UTF-16 at byte 2");
    CHECK_REFUSED(file_error, read("\xff\xfe\x01\xdc\x01\xdc"), "t: is not valid UTF-16 at byte 2");
    CHECK_REFUSED(file_error, read_text_file(dir.write("t", "four"), 3), "is 4, above the limit of 3");
    CHECK_REFUSED(file_error, read_text_file(dir / "absent", 99), "absent: cannot open it");
    CHECK_REFUSED(file_error, read_text_file(dir.path(), 99), "is a folder");
}

TEST_CASE("an INI section is read as configparser writes it and as people edit it") {
    const test::temp_dir dir;
    const auto path =
        dir.write("c.ini",
                  "; top\r[other]\r\nd = 9\nno sign\n[ Llama ] # mine\n\ta: 1\t; why\n  B\u00a0=\u00a0'x#y'\n"
                  "#c = 3\nd =\n\ne = True\r\nf = 0,5");
    const detail::ini_section ini(path, "llama");
    CHECK(ini.whole_number("a", 0, 9) == 1);
    CHECK(ini.text("b") == "x#y");
    CHECK_FALSE(ini.has("c"));
    CHECK_FALSE(ini.has("d"));
    CHECK(ini.flag("e"));
    CHECK_REFUSED(file_error, ini.number("f"), "c.ini: line 12: f is 0,5, but must be a number");
}

TEST_CASE("JSON fields convert, fall back, and outlive their document") {
    const test::temp_dir dir;
    const auto path =
        dir.write("c.json", utf16(uR"({"n": 3, "x": null, "o": {"b": true, "s": ["é"]}})", std::endian::little));
    const auto inner = read_json(path)["o"];
    CHECK(inner["b"].as<bool>());
    CHECK(inner["s"].as<std::vector<std::string>>() == std::vector{"é"s});
    CHECK(inner["s"].elements().at(0).name() == "o.s[0]");
    CHECK(inner.members().size() == 2);
    const auto root = read_json(path);
    CHECK(root["n"].value_or(1.5f) == 3.0f);
    CHECK(root["x"].exists());
    CHECK_FALSE(root["x"]);
    CHECK_FALSE(root["y"].exists());
    CHECK(root["x"]["deeper"].value_or(7) == 7);
}

TEST_CASE("a JSON error names the file and the field") {
    const auto root =
        detail::parse_json(R"({"a": {"n": -1, "f": 1e300, "l": [1, "2"], "u": 18446744073709551615}})", "c.json");
    CHECK_REFUSED(file_error, root["a"]["z"].as<int>(), "c.json: a.z is missing");
    CHECK_REFUSED(file_error, root["a"]["n"].as<std::uint8_t>(), "a.n is -1, but must be a whole number from 0 to 255");
    CHECK_REFUSED(file_error, root["a"]["u"].as<std::int64_t>(), "a.u is 18446744073709551615");
    CHECK_REFUSED(file_error, root["a"]["f"].as<float>(), "must be a finite number");
    CHECK_REFUSED(file_error, root["a"]["f"].value_or(0), "must be a whole number");
    CHECK_REFUSED(file_error, root["a"]["l"].as<std::vector<int>>(), "a.l[1] is \"2\"");
    CHECK_REFUSED(file_error, root["a"]["l"].at(2).as<int>(), "a.l[2] is missing");
    CHECK_REFUSED(file_error, root["a"]["l"]["k"], "a.l is an array, but must be an object");
    CHECK_REFUSED(file_error, root.size(), "the document is an object, but must be an array");
}

TEST_CASE("JSON is held to its limits, and brackets in strings do not count") {
    const auto parse = [](const std::string& text) { return detail::parse_json(text, "c.json"); };
    constexpr std::size_t deepest = detail::limits::nesting;
    CHECK(parse(std::string(deepest, '[') + std::string(deepest, ']')).size() == 1);
    CHECK(parse("[\"\\\"" + std::string(1000, '[') + "\"]").size() == 1);
    CHECK_REFUSED(file_error, parse(std::string(deepest + 1, '[')), "levels of nesting");
    CHECK_REFUSED(file_error, parse(std::string(detail::limits::json_values + 1, ',')), "values");
    CHECK_REFUSED(file_error, parse("{\"a\": [1,"), "half-finished download");
    CHECK_REFUSED(file_error, parse("{\n\"a\" 1}"), "c.json: its JSON is not valid: parse error at line 2");
}

TEST_CASE("Python's NaN and Infinity are harmless until they are used") {
    const auto root = detail::parse_json(
        R"({"nan":NaN, "all": [0, Infinity, 1,-Infinity, 2, {"NaN": 3}, -4], "text": "NaN \" Infinity"})", "c.json");
    CHECK(root["text"].as<std::string>() == "NaN \" Infinity");
    for (const std::size_t i : {0U, 2U, 4U}) CHECK(root["all"].at(i).as<std::size_t>() == i / 2);
    CHECK(root["all"].at(5)["NaN"].as<int>() == 3);
    CHECK(root["all"].at(6).as<int>() == -4);
    CHECK_REFUSED(file_error, root["nan"].value_or(1.0f), "c.json: nan is NaN, but must be a finite number");
    CHECK_REFUSED(file_error, root["nan"].as<std::string>(), "nan is NaN, but must be a string");
    CHECK_REFUSED(file_error, root["all"].at(1).as<double>(), "all[1] is Infinity, but must be a finite number");
    CHECK_REFUSED(file_error, root["all"].at(3).as<int>(), "all[3] is -Infinity, but must be a whole number");
    for (const char* text : {"[-NaN]", "[1NaN]", "[NaN.5]", "[NaNNaN]", "[Infinit]", "[nan]", "{NaN: 1}"})
        CHECK_REFUSED(file_error, detail::parse_json(text, "c.json"), "its JSON is not valid");
    CHECK_REFUSED(file_error, detail::parse_json("[NaN, -Infinity, ?]", "c.json"), "line 1, column 18");
}
