// What every rank but 0 does with rank 0's orders.
#pragma once

#include <weft/llm/runtime/adapters/open_adapter.hpp>
#include <weft/llm/runtime/any_model.hpp>
#include <weft/llm/runtime/ranks/rank_orders.hpp>

#include <bit>
#include <map>
#include <span>
#include <string>
#include <vector>

namespace weft::detail::inline WEFT_ISA {

/// The other end of an order_queue.
class follower {
public:
    follower(const any_model& share, rank_group& ranks, cpu_executor& cpu) : model_(share), ranks_(ranks), cpu_(cpu) {}

    /// Returns false once it has been dismissed.
    bool obey(std::span<const std::uint64_t> words) {
        for (words_ = words; !words_.empty();) {
            const auto what = static_cast<order>(next());
            if (what == order::end) return false;
            obey(what, next());
        }
        return true;
    }

private:
    std::uint64_t next() {
        if (words_.empty()) fail<rank_error>("an order from rank 0 is cut short; do all ranks run the same program?");
        return std::exchange(words_, words_.subspan(1)).front();
    }

    void obey(order what, std::uint64_t subject) {
        switch (what) {
            case order::make: {
                state_options options;
                if (const std::uint64_t kv = next(); kv > 0) options.kv = static_cast<kv_dtype>(kv - 1);
                options.context = next();
                states_.emplace(subject, model_.make_state(options));
                break;
            }
            case order::copy: states_.emplace(subject, states_.at(next())); break;
            case order::mark: marks_.emplace(subject, states_.at(next()).mark()); break;
            case order::mark_at: {
                const any_state& state = states_.at(next());
                if (auto found = state.mark_at(next())) marks_.emplace(subject, *std::move(found));
                break;
            }
            case order::rewind: states_.at(subject).rewind(marks_.at(next())); break;
            case order::reset: states_.at(subject).reset(); break;
            case order::drop:
                states_.erase(subject);
                marks_.erase(subject);
                adapters_.erase(subject);
                break;
            case order::open: open(subject); break;
            case order::adapt: adapt(states_.at(subject)); break;
            case order::forward: forward(subject); break;
            case order::encode: encode(static_cast<encoder_output>(subject)); break;
            default: fail<rank_error>("an order from rank 0 is unknown; do all ranks run the same program?");
        }
    }

    void open(std::uint64_t number) {
        const std::uint64_t digest = next();
        std::string path;
        for (std::size_t left = next(); left > 0; --left) path += static_cast<char>(next());
        const adapter& own = adapters_.emplace(number, open_adapter(model_, path)).first->second;
        if (own.parts().front().weights->digest != digest)
            fail<rank_error>(path, ": is not the adapter that rank 0 has");
        ranks_.barrier();
    }

    void adapt(any_state& state) {
        adapter all;
        for (std::size_t left = next(); left > 0; --left) {
            const adapter& part = adapters_.at(next());
            all = all + part.scaled(std::bit_cast<float>(static_cast<std::uint32_t>(next())));
        }
        state.set_adapter(all);
    }

    void forward(std::size_t sequences) {
        const std::size_t vocab = model_.vocab_size();
        tokens_.clear();
        tokens_.reserve(words_.size());  // so that the spans below stay good
        batch_.clear();
        for (std::size_t i = 0; i < sequences; ++i) {
            any_state& state = states_.at(next());
            const std::size_t rows = next();
            const std::size_t count = next();
            for (std::size_t t = 0; t < count; ++t) tokens_.push_back(static_cast<token>(next()));
            // Nobody reads these logits, so all their rows lie on one.
            logits_.resize(vocab);
            batch_.push_back({std::span(tokens_).last(count), &state,
                              view<f32, dyn, dyn>(logits_.data(), shape<2>{rows, vocab}, shape<2>{0, 1})});
        }
        model_.forward(cpu_, batch_);
    }

    void encode(encoder_output what) {
        tokens_.clear();
        tokens_.reserve(words_.size());  // so that the spans below stay good
        std::vector<encoder_input> texts;
        for (std::size_t left = next(); left > 0; --left) {
            const std::size_t count = next();
            const std::size_t types = next();
            for (std::size_t t = 0; t < count + types; ++t) tokens_.push_back(static_cast<token>(next()));
            const std::span<const token> both = std::span(tokens_).last(count + types);
            texts.push_back({both.first(count), both.last(types)});
        }
        tensor<f32, dyn, dyn> unread(
            checked_output_shape(texts, what, model_.info().encoder.value(), model_.vocab_size()));
        internals_of(model_).encode(cpu_, texts, what, unread);
    }

    const any_model& model_;
    rank_group& ranks_;
    cpu_executor& cpu_;
    std::span<const std::uint64_t> words_;
    std::map<std::uint64_t, any_state> states_;
    std::map<std::uint64_t, any_state::mark_type> marks_;
    std::map<std::uint64_t, adapter> adapters_;
    std::vector<token> tokens_;
    std::vector<float> logits_;
    std::vector<sequence<any_state>> batch_;
};

}  // namespace weft::detail::inline WEFT_ISA
