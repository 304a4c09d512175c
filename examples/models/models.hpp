// The models.
#pragma once

#include <weft/llm/open_model.hpp>
