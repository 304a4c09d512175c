// Lets rank 0 use a model that is split among ranks as if it were whole, while the others follow.
#pragma once

#include <weft/core/linkage.hpp>
#include <weft/expr/collective.hpp>
#include <weft/llm/runtime/any_model.hpp>

namespace weft::inline WEFT_ISA {

/// On rank 0: the whole model, for sessions, generators and `forward`, given this rank's share from `open_model`. Every
/// other rank must call `follow`, and is dismissed when the result, its states, their marks and its adapters are all
/// gone. The group must outlive them. Throws value_error if the share is another rank's, and rank_error if another rank
/// fails.
[[nodiscard]] WEFT_API any_model lead(const any_model& share, rank_group& ranks);

/// On every other rank: takes part in each of rank 0's passes until it is dismissed. Between passes it waits with no
/// time limit, since rank 0 may be waiting for a user. Throws rank_error if its model is not the one that rank 0 has.
WEFT_API void follow(const any_model& share, rank_group& ranks, cpu_executor& cpu);

}  // namespace weft::inline WEFT_ISA

#ifndef WEFT_COMPILED
#include <weft/llm/runtime/ranks/definitions/lead.hpp>
#endif
