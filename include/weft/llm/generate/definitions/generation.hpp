// Defines `generation`: the loop that decodes one sequence.
#pragma once

#include <weft/core/system.hpp>
#include <weft/llm/generate/continuation.hpp>
#include <weft/llm/generate/generation.hpp>
#include <weft/llm/generate/prefix_cache.hpp>

#include <cstdint>
#include <string_view>
#include <utility>

namespace weft::inline WEFT_ISA {

WEFT_API generation& generation::operator=(generation other) noexcept {
    std::swap(cache_, other.cache_);
    std::swap(run_, other.run_);
    piece_start_ = other.piece_start_;
    return *this;
}

WEFT_API generation::~generation() {
    if (run_) run_->cancel();
}

WEFT_API const generation_result& generation::result() const { return run_->result; }

WEFT_API generation_result generation::finish() {
    while (!run_->finished()) advance();
    return result();
}

WEFT_API std::string_view generation::piece() const { return std::string_view(result().text).substr(piece_start_); }

WEFT_API void generation::advance() {
    piece_start_ = result().text.size();
    try {
        while (!run_->finished() && piece().empty()) next_token();
    } catch (...) {
        run_->cancel();
        throw;
    }
}

WEFT_API void generation::next_token() {
    if (run_->stop().stop_requested()) return run_->cancel();
    const bool first = result().generated_tokens == 0;
    const std::int64_t start = detail::steady_nanoseconds();
    if (first)
        run_->result.reused_tokens = cache_->start(run_->tokens(), run_->stop(), run_->progress());
    else if (cache_->extend(run_->tokens(), run_->guess_limit()))
        ++run_->result.guessed_tokens;
    if (run_->stop().stop_requested()) return;
    run_->advance(cache_->logits());
    const double seconds = static_cast<double>(detail::steady_nanoseconds() - start) * 1e-9;
    (first ? run_->result.prompt_seconds : run_->result.decode_seconds) += seconds;
}

}  // namespace weft::inline WEFT_ISA
