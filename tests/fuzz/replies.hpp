// The fuzzer's target for the parser of replies, and its seeds.
#pragma once

#include <string>
#include <vector>

namespace weft::test {

/// Parses a reply of a model whose template holds `signs`. Throws std::logic_error if the result depends on the cuts,
/// splits a character, or has arguments that are not a JSON object.
void run_reply(const std::string& signs, const std::string& reply);

namespace seeds {
/// Each is a bundle of "template" and "main".
std::vector<std::string> replies();
}  // namespace seeds

}  // namespace weft::test
