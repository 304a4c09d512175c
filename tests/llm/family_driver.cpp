// family_driver MODEL: checks that threads, chunks, a batch, a fork and a rewind leave each bit of a model's logits as
// it is. It names each check that fails, and then exits with 1.
#include <weft/llm/runtime/open_model.hpp>

#include <algorithm>
#include <array>
#include <cstdio>
#include <cstring>
#include <vector>

namespace {

using logit_rows = weft::tensor<weft::f32, weft::dyn, weft::dyn>;
using token_span = std::span<const weft::token>;

constexpr std::size_t length = 140;  // past two pages of the cache

class checker {
public:
    checker(weft::any_model model, weft::activation_dtype activations)
        : model_(std::move(model)),
          one_({.threads = 1, .activations = activations}),
          several_({.threads = 3, .activations = activations}) {
        for (std::size_t i = 0; i < length; ++i)
            tokens_.push_back(static_cast<weft::token>((i * i * 31 + i * 7 + 3) % model_.vocab_size()));
        weft::any_state state = model_.make_state();
        whole_ = feed(one_, state, length);
    }

    [[nodiscard]] bool passes() {
        in_chunks();
        in_a_batch({11, 1, 4});
        in_a_batch({0, 1, 1});
        in_a_batch({3, 0, 2});
        forked_and_rewound();
        return passed_;
    }

private:
    /// The logits of the next `count` tokens after those that the state has.
    logit_rows feed(weft::cpu_executor& cpu, weft::any_state& state, std::size_t count) const {
        logit_rows logits(count, model_.vocab_size());
        model_.forward(cpu, token_span(tokens_).subspan(state.length(), count), state, logits.as_view());
        return logits;
    }

    void expect(const char* what, const logit_rows& got, std::size_t first_row) {
        if (std::memcmp(got.data(), &whole_(first_row, 0), got.bytes()) == 0) return;
        std::printf("%s: the rows from %zu on have other bits\n", what, first_row);
        passed_ = false;
    }

    void in_chunks() {
        weft::any_state state = model_.make_state();
        for (const std::size_t count : std::array<std::size_t, 8>{1, 1, 2, 3, 9, 49, 1, 74}) {
            const std::size_t first = state.length();
            expect("chunks on three threads", feed(several_, state, count), first);
        }
        state.reset();
        logit_rows last(1, model_.vocab_size());
        model_.forward(several_, token_span(tokens_).first(70), state, last.as_view());
        expect("a prompt's last row alone", last, 69);
        expect("the token after such a prompt", feed(several_, state, 1), 70);
    }

    /// Each sequence wants the logits of so many of its last tokens.
    void in_a_batch(const std::array<std::size_t, 3>& wanted) {
        const std::array<std::size_t, 3> before{0, 66, 5};
        const std::array<std::size_t, 3> counts{11, 1, 4};
        std::vector<weft::any_state> states;
        std::vector<logit_rows> logits;
        std::vector<weft::sequence<weft::any_state>> batch;
        states.reserve(before.size());
        logits.reserve(before.size());
        for (std::size_t i = 0; i < before.size(); ++i) {
            weft::any_state& state = states.emplace_back(model_.make_state());
            if (before[i] > 0) model_.forward(one_, token_span(tokens_).first(before[i]), state);
            logits.emplace_back(wanted[i], model_.vocab_size());
            batch.push_back({token_span(tokens_).subspan(before[i], counts[i]), &state, logits[i].as_view()});
        }
        model_.forward(several_, batch);
        for (std::size_t i = 0; i < before.size(); ++i)
            if (wanted[i] > 0) expect("a batch", logits[i], before[i] + counts[i] - wanted[i]);
    }

    void forked_and_rewound() {
        weft::any_state state = model_.make_state();
        model_.forward(one_, token_span(tokens_).first(30), state);
        weft::any_state fork = state;
        const auto mark = state.mark();
        model_.forward(one_, token_span(tokens_).last(103), state);  // other tokens, and past any small window
        expect("a fork", feed(one_, fork, 5), 30);
        state.rewind(mark);
        expect("a rewind", feed(one_, state, 5), 30);
    }

    weft::any_model model_;
    weft::cpu_executor one_, several_;
    std::vector<weft::token> tokens_;
    logit_rows whole_;
    bool passed_ = true;
};

}  // namespace

int main(int argc, char** argv) try {
    if (argc != 2) return 2;
    return checker(weft::open_model(argv[1]), weft::activation_dtype::int8).passes() ? 0 : 1;
} catch (const std::exception& failure) {
    std::fprintf(stderr, "%s\n", failure.what());
    return 2;
}
