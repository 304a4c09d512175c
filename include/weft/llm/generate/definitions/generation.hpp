// Defines `generation`: the reader's end of a request.
#pragma once

#include <weft/llm/generate/generation.hpp>
#include <weft/llm/generate/scheduling/dispatcher.hpp>

#include <cstdint>
#include <limits>
#include <memory>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <utility>

namespace weft::detail {

/// Calls `read`, and gives what that has added to `result`.
generation_update added_by(const generation_result& result, const auto& read) {
    const std::size_t text = result.text.size();
    const std::size_t reasoning = result.reasoning.size();
    const std::size_t tool_calls = result.tool_calls.size();
    const std::size_t tokens = result.tokens.size();
    const std::size_t logprobs = result.logprobs.size();
    read();
    return {std::string_view(result.text).substr(text), std::string_view(result.reasoning).substr(reasoning),
            std::span(result.tool_calls).subspan(tool_calls), std::span(result.tokens).subspan(tokens),
            std::span(result.logprobs).subspan(logprobs)};
}

}  // namespace weft::detail

namespace weft::inline WEFT_ISA {

WEFT_API generation::generation(std::shared_ptr<detail::dispatcher> dispatcher, detail::continuation text,
                                const std::string& scope)
    : dispatcher_(std::move(dispatcher)),
      job_(std::make_shared<detail::job>(std::move(text))),
      id_(dispatcher_->submit(job_, scope)) {}

WEFT_API generation& generation::operator=(generation other) noexcept {
    std::swap(dispatcher_, other.dispatcher_);
    std::swap(job_, other.job_);
    id_ = other.id_;
    piece_start_ = other.piece_start_;
    return *this;
}

WEFT_API generation::~generation() {
    if (!job_) return;
    job_->leave();
    job_->wait_for_callbacks();
}

WEFT_API void generation::abandon() noexcept {
    if (job_) std::exchange(job_, nullptr)->leave();
}

WEFT_API const generation_result& generation::result() const { return job_->seen(); }

WEFT_API generation_result generation::finish() {
    while (!job_->is_read()) wait_for_token();
    return result();
}

WEFT_API std::optional<generation_update> generation::next() {
    if (job_->is_read()) return std::nullopt;
    const generation_update update = detail::added_by(result(), [&] { wait_for_token(); });
    return update.tokens.empty() ? std::nullopt : std::optional(update);
}

WEFT_API generation_update generation::poll() {
    dispatcher_->check_outside_callback();
    return detail::added_by(result(), [&] {
        while (job_->read()) continue;
    });
}

WEFT_API std::string_view generation::piece() const { return std::string_view(result().text).substr(piece_start_); }

WEFT_API void generation::advance() {
    piece_start_ = result().text.size();
    while (!job_->is_read() && piece().empty()) wait_for_token();
}

WEFT_API bool generation::wait_for(double seconds) {
    dispatcher_->check_outside_callback();
    const std::int64_t start = detail::steady_nanoseconds();
    for (std::uint64_t turns = dispatcher_->turns(); !job_->is_ready(); turns = dispatcher_->turns()) {
        dispatcher_->advance_past(turns);
        if (static_cast<double>(detail::steady_nanoseconds() - start) * 1e-9 >= seconds) return job_->is_ready();
    }
    return true;
}

WEFT_API void generation::cancel() const noexcept { job_->ask_to_stop(); }

WEFT_API void generation::wait_for_token() {
    wait_for(std::numeric_limits<double>::infinity());
    job_->read();
}

}  // namespace weft::inline WEFT_ISA
