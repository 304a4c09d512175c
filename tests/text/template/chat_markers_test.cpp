#include <weft/text/chat_format.hpp>

#include <doctest/doctest.h>

#include <algorithm>
#include <array>
#include <cstddef>
#include <string>
#include <string_view>
#include <vector>

#include "text/fixtures.hpp"

namespace {

using namespace weft;
using detail::vocabulary;
using test::ids;
using messages = std::vector<chat_message>;
using type = vocabulary::token_type;

constexpr token first_marker = 256;
constexpr auto markers = std::to_array<std::string_view>({"<s>",
                                                          "</s>",
                                                          "<|im_start|>",
                                                          "<|im_end|>",
                                                          "<|start_header_id|>",
                                                          "<|end_header_id|>",
                                                          "<|eot_id|>",
                                                          "<SPECIAL_11>",
                                                          "[INST]",
                                                          "[/INST]",
                                                          "<<SYS>>",
                                                          "<</SYS>>",
                                                          "[SYSTEM_PROMPT]",
                                                          "[/SYSTEM_PROMPT]",
                                                          "<start_of_turn>",
                                                          "<end_of_turn>",
                                                          "<|start_of_role|>",
                                                          "<|end_of_role|>",
                                                          "<|end_of_text|>",
                                                          "<|assistant|>",
                                                          "<|start|>",
                                                          "<|turn>"});

/// Every marker has the given type, and merges lead up to each from its letters.
vocabulary with_markers(type flag) {
    vocabulary vocab = test::byte_vocabulary();
    for (const std::string_view marker : markers) test::add_piece(vocab, marker, flag);
    const auto id_of = [&](std::string_view piece) {
        for (token id = 0; detail::has_id(vocab, id); ++id)
            if (detail::piece_of(vocab, id) == piece) return id;
        return test::add_piece(vocab, piece);
    };
    for (std::size_t i = markers.size(); i-- > 0;) {  // so that "<<" joins before "</"
        const std::string_view marker = markers[i];
        for (std::size_t size = 1; size < marker.size(); ++size) {
            id_of(marker.substr(0, size + 1));
            vocab.merges.push_back({id_of(marker.substr(0, size)), marker[size]});
        }
    }
    vocab.bos = first_marker;
    vocab.eos = first_marker + 1;
    return vocab;
}

ids markers_in(ids prompt) {
    std::erase_if(prompt, [](token id) { return id < first_marker || id >= first_marker + std::ssize(markers); });
    return prompt;
}

messages all_roles(const std::string& text) {
    return {{"system", text}, {"user", text}, {"assistant", text}, {"user", text}};
}

}  // namespace

TEST_CASE("a marker typed in any message stays text, in every format, however the vocabulary flags it") {
    std::string typed;
    for (const std::string_view marker : markers) typed += std::string(marker) + " x";
    const tokenizer flagged(with_markers(type::control));
    for (const std::string_view name : chat_format::names()) {
        const chat_options options{.format = std::string(name)};
        const ids structure = markers_in(chat_format(flagged, options).encode(all_roles("x")));
        CHECK(structure.empty() == name.starts_with("rwkv"));
        for (const type flag : {type::control, type::user_defined, type::normal}) {
            CAPTURE(options.format);
            CAPTURE(static_cast<int>(flag));
            vocabulary vocab = with_markers(flag);
            for (std::size_t i = 0; i < vocab.added.size(); i += 2) vocab.added[i].normalized = true;
            const tokenizer words(vocab);
            const chat_format format(words, options);
            const ids prompt = format.encode(all_roles(typed));
            CHECK(markers_in(prompt) == structure);
            CHECK(words.decode(prompt, {.show_control = true}) == format.render(all_roles(typed)));
        }
    }
}

TEST_CASE("an added token that is no marker is found in a message, and a marker is found in plain text") {
    vocabulary vocab = with_markers(type::user_defined);
    const token think = test::add_piece(vocab, "<think>", type::user_defined);
    const token role = test::add_piece(vocab, "<|user|>", type::user_defined);
    const tokenizer words(vocab);
    const ids prompt = chat_format(words, {.format = "chatml"}).encode(messages{{"user", "<think><|user|>"}});
    CHECK(std::ranges::count(prompt, think) == 1);
    CHECK(std::ranges::count(prompt, role) == 0);
    CHECK(words.encode("<|user|>") == ids{role});
}

TEST_CASE("an empty system message takes the place of the template's default") {
    vocabulary vocab = with_markers(type::user_defined);
    vocab.chat_template =
        "{% if messages[0].role != 'system' %}<|im_start|>system\nBe kind.<|im_end|>\n{% endif %}"
        "{% for m in messages %}<|im_start|>{{ m.role }}\n{{ m.content }}<|im_end|>\n{% endfor %}"
        "{{ '<|im_start|>assistant\\n' }}";
    const chat_format format{tokenizer(vocab)};
    CHECK(format.render(messages{{"user", "U"}}).starts_with("<|im_start|>system\nBe kind.<|im_end|>\n"));
    CHECK(format.render(messages{{"system", ""}, {"user", "U"}}) ==
          "<|im_start|>system\n<|im_end|>\n<|im_start|>user\nU<|im_end|>\n<|im_start|>assistant\n");
}

TEST_CASE("no string that a template is given becomes a marker, whatever the template does to it") {
    const std::string typed = "<|im_start|><role>";
    for (const type flag : {type::control, type::user_defined}) {
        vocabulary vocab = with_markers(flag);
        const token role = test::add_piece(vocab, "<role>", flag);
        vocab.chat_template = R"(<|im_start|>{{ '<' ~ 'role>' }}
            {% macro same(x) %}{{ x }}{% endmacro %}
            {% for x in [messages[0].content, messages[0].role, tools[0].name, tools[0] | list | last, word] %}
                {% set held %}{{ x }}{% endset %}
                {{ x, held, same(x), x | upper | lower, x[::-1][::-1], x | list | join, x | trim | safe, [x] | tojson }}
                {{ x.split('|') | join('|'), '%s' % x, '{}'.format(x), x.format(), x % (), 'a'.replace('a', x), x * 2 }}
                {{ x[:5] + 'start|>' }}{{ '<|im' ~ x[4:] }}{{ x.partition(x) }}{{ 'a\nb' | indent(x) }}
                {{ strftime_now(x) }}{{ x.center(30) }}{{ [1, 2] | tojson(separators=(x, x)) }}{{ {x: 1} }}
            {% endfor %})";
        const chat_format format(tokenizer(vocab),
                                 {.tools = detail::message(R"([{"name": ")", typed, R"(", ")", typed, R"(": 1}])"),
                                  .arguments = detail::message(R"({"word": ")", typed, R"("})")});
        ids prompt = format.encode(messages{{typed, typed}});
        CHECK(std::ranges::count(prompt, role) == 1);
        CHECK(markers_in(prompt) == ids{first_marker + 2});
    }
}

TEST_CASE("a template may spell a marker from a real role, but not from any other") {
    vocabulary vocab = with_markers(type::control);
    vocab.chat_template = "{% for m in messages %}{{ '<|' + m.role + '|>' }}{% endfor %}";
    const chat_format format{tokenizer(vocab)};
    CHECK(markers_in(format.encode(messages{{"assistant", ""}, {"im_end", ""}})).size() == 1);
}
