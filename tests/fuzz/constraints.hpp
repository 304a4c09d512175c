// The fuzzer's targets for constraints, and their seeds.
#pragma once

#include <weft/text/grammar/constraint.hpp>

#include <string>
#include <vector>

namespace weft::test {

/// Draws texts through the masks. Throws std::logic_error if one cannot go on, or ends and is not allowed.
void run_constraint(const constraint& shape);

// Each seed is a bundle with its source in "main".
namespace seeds {
std::vector<std::string> schemas();
std::vector<std::string> regexes();
std::vector<std::string> grammars();
}  // namespace seeds

}  // namespace weft::test
