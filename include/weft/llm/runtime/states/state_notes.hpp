// What the files that are built on state files need of them.
#pragma once

#include <weft/core/error.hpp>

#include <map>
#include <string>

namespace weft::detail {

/// More metadata for a state file, which a reader of states ignores.
using state_notes = std::map<std::string, std::string>;

/// A sound state file that another model saved.
struct foreign_state_error : file_error {
    using file_error::file_error;
};

}  // namespace weft::detail
