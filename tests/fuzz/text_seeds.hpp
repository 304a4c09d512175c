// A tiny, sound tokenizer of each kind, as bundles. The file "text" is what a fuzzer encodes.
#pragma once

#include "fuzz/bundle.hpp"

#include <string>
#include <vector>

namespace weft::test::seeds {

inline std::string sample_text() { return bundle_part("text", " ab  a\n12 e\xcc\x81<s> b<|im_end|>"); }

inline std::string byte_level_json() {
    return bundle_part("tokenizer.json", R"({"added_tokens":[{"id":6,"content":"<|im_start|>","special":true},
{"id":7,"content":"<|im_end|>","special":true,"lstrip":true,"rstrip":false,"normalized":false}],
"normalizer":{"type":"NFC"},"pre_tokenizer":{"type":"Sequence","pretokenizers":[
{"type":"Digits","individual_digits":true},{"type":"Split","pattern":{"Regex":" ?\\p{L}+|\\s+"},"behavior":"Isolated"},
{"type":"ByteLevel","add_prefix_space":false,"use_regex":true}]},"post_processor":{"type":"ByteLevel"},
"model":{"type":"BPE","ignore_merges":true,"vocab":{"a":0,"b":1,"Ġ":2,"ab":3,"Ġab":4,"bb":5},
"merges":["a b","Ġ ab"]}})");
}

inline std::vector<std::string> tokenizer_json() {
    return {sample_text() + byte_level_json() +
                bundle_part("tokenizer_config.json",
                            R"({"eos_token":{"content":"<|im_end|>"},"add_bos_token":true,"bos_token":"a",
"added_tokens_decoder":{"8":{"content":"<x>","special":false}},"chat_template":[{"name":"default","template":""}]})") +
                bundle_part("generation_config.json", R"({"eos_token_id":[1,7],"bos_token_id":6})"),
            sample_text() + bundle_part("tokenizer.json", R"({"added_tokens":[{"id":1,"content":"<s>","special":true}],
"normalizer":{"type":"Sequence","normalizers":[{"type":"Prepend","prepend":"▁"},
{"type":"Replace","pattern":{"String":" "},"content":"▁"}]},
"pre_tokenizer":{"type":"Metaspace","replacement":"▁","prepend_scheme":"first","split":true},
"post_processor":{"type":"TemplateProcessing","single":[{"SpecialToken":{"id":"<s>"}},{"Sequence":{"id":"A"}}],
"special_tokens":{"<s>":{"ids":[1]}}},"model":{"unk_token":"<unk>","fuse_unk":true,"byte_fallback":true,
"vocab":{"<unk>":0,"<s>":1,"<0x0A>":2,"▁":3,"a":4,"▁a":5},"merges":[["▁","a"]]}})"),
            sample_text() + bundle_part("tokenizer.json", R"({"added_tokens":[{"id":1,"content":"<s>","special":true}],
"normalizer":{"type":"Sequence","normalizers":[{"type":"Precompiled",
"precompiled_charsmap":"MAAAAAAEAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAACACgUAACAA"},
{"type":"Strip","strip_left":false,"strip_right":true},{"type":"Replace","pattern":{"Regex":" {2,}"},"content":" "}]},
"pre_tokenizer":{"type":"Sequence","pretokenizers":[{"type":"WhitespaceSplit"},{"type":"Metaspace","replacement":"▁"}]},
"model":{"type":"Unigram","unk_id":0,"byte_fallback":true,
"vocab":[["<unk>",0],["<s>",0.0],["<0x31>",0],["▁",-1],["a",-2.5],["▁ab",-3]]}})")};
}

inline std::vector<std::string> sentencepiece() {
    using namespace std::string_literals;
    const auto field = [](int number, const std::string& bytes) {
        return pack(static_cast<char>(number << 3 | 2), static_cast<char>(bytes.size())) + bytes;
    };
    const auto piece = [&](const std::string& text, char type) {
        return field(1, field(1, text) + "\x15\0\0\x80\xbf\x18"s + type);
    };
    const std::string model = piece("<unk>", 2) + piece("<s>", 3) + piece("</s>", 3) + piece("<0x0A>", 6) +
                              piece("12", 4) + piece("▁", 1) + piece("a", 1) + piece("▁a", 1) + piece("spare", 5) +
                              field(2, "\x18\x02") + field(3, field(1, "identity") + "\x18\x01\x20\x01");
    return {sample_text() + bundle_part("tokenizer.model", model) + bundle_part("added_tokens.json", R"({"<|x|>":9})") +
            bundle_part("special_tokens_map.json", R"({"bos_token":"<s>","eos_token":"</s>"})")};
}

inline std::vector<std::string> wordpiece() {
    const std::string config = bundle_part("tokenizer_config.json", R"({"tokenizer_class":"BertTokenizer",
"do_lower_case":true,"strip_accents":null,"model_max_length":8,"truncation_side":"left","mask_token":"[MASK]"})");
    return {sample_text() + config + bundle_part("vocab.txt", "[PAD]\n[UNK]\n[CLS]\n[SEP]\na\n##b\ne\n\n<\na\n"),
            sample_text() + bundle_part("tokenizer.json", R"({"added_tokens":[{"id":1,"content":"[CLS]","special":true},
{"id":5,"content":"12","normalized":true}],"normalizer":{"type":"BertNormalizer","lowercase":true,"clean_text":true},
"pre_tokenizer":{"type":"BertPreTokenizer"},"decoder":{"type":"WordPiece","cleanup":true},
"post_processor":{"type":"TemplateProcessing","single":[{"SpecialToken":{"id":"c"}},{"Sequence":{"id":"A"}}],
"pair":[{"SpecialToken":{"id":"c"}},{"Sequence":{"id":"A"}},{"Sequence":{"id":"B","type_id":1}}],
"special_tokens":{"c":{"ids":[1]}}},"model":{"type":"WordPiece","unk_token":"[UNK]","continuing_subword_prefix":"##",
"max_input_chars_per_word":9,"vocab":{"[UNK]":0,"[CLS]":1,"a":2,"##b":3,"e":4}}})")};
}

inline std::vector<std::string> world() {
    return {bundle_part("text", "a a'\xc2\xa0\n\n") +
            bundle_part("rwkv_vocab_v20230424.txt",
                        "1 'a' 1\n2 ' \\xa0' 3\n3 b'\\xc3' 1\n4 \"a'\" 2\n5 ' ' 1\n6 '\\n\\n' 2\n7 '\\u00a0' 2\n"
                        "8 '<s' 2\n9 '>' 1\n10 '\\ufffd' 3\n")};
}

inline std::vector<std::string> gguf_vocabulary() {
    const auto file = [](std::initializer_list<std::string_view> keys) {
        std::string lines;
        for (const std::string_view key : keys) lines += detail::message("K tokenizer.ggml.", key, '\n');
        return bundle_part("text", "ab a") + bundle_part("main gguf", lines);
    };
    return {file({"model str gpt2", "pre str llama-bpe", "tokens [str a b ab Ġ <end> [PAD5]", "merges [str a~b",
                  "token_type [i32 1 1 1 1 3 4", "eos_token_id i32 4", "bos_token_id i32 4", "add_bos_token bool 1"}),
            file({"model str llama", "tokens [str <unk> <s> </s> <0x62> ▁ a ▁a", "scores [f32 0 0 0 0 -1 -2 -3",
                  "token_type [i32 2 3 3 6 1 1 1", "add_space_prefix bool 1", "remove_extra_whitespaces bool 0"}),
            file({"model str t5", "tokens [str <s> </s> <unk> ▁ a ▁a", "scores [f32 0 0 0 -1 -2 -3",
                  "token_type [i32 3 3 2 1 1 1", "bos_token_id i32 0", "add_bos_token bool 1"}),
            file({"model str gemma4", "tokens [str <unk> <eos> <0x62> ▁ a ▁a", "merges [str ▁~a",
                  "token_type [i32 3 3 6 1 1 1", "eos_token_id i32 1", "unknown_token_id i32 0"}),
            file({"model str bert", "tokens [str [UNK] [CLS] [SEP] ▁a b", "token_type [i32 3 3 3 1 1",
                  "seperator_token_id i32 2", "normalizer.lowercase bool 0"}),
            file({"model str rwkv", "tokens [str <s> a b \\x20 ab <s >", "token_type [i32 3 1 1 1 1 1 1"})};
}

/// The first two write ChatML, and the others use the rest of Jinja. They go beside byte_level_json().
inline std::vector<std::string> chat_templates() {
    const auto file = [](std::string_view source) { return bundle_part("chat_template.jinja", source); };
    return {
        file(R"({% for m in messages %}{{ '<|im_start|>' + m['role'] + '\n' + m.content + '<|im_end|>\n' }})"
             R"({% endfor %}{% if add_generation_prompt %}{{ '<|im_start|>assistant\n' }}{% endif %})"),
        file(R"({#- a note -#}
{%- set ns = namespace(last=messages|length - 1) %}
{%- if tools is defined and tools is not none and tools[1:] or messages[-1].role not in ['user', 'x'] %}
    {{- raise_exception('no ' ~ 1) }}
{%- elif not messages[0].content.startswith('<x>') %}
    {%- set unused = messages[0].content.split('a')[-1].strip() | trim %}
{%- endif %}
{%- for m in messages[0:] %}
    {%- set ns.last = loop.index0 % 2 if loop.first or loop.last else 0 %}
    {{- "<|im_start|>" + m.role + "\n" + m.content + "<|im_end|>\n" }}
{%- endfor %}
{{- '<|im_start|>assistant\n' if not ns.last > 2 else eos_token }})"),
        file(
            R"j({% macro f(a, b=2) %}{{ caller(a) if caller }}{{ f(a - 1) if a > 0 }}{{ varargs, kwargs }}{% endmacro %}
{% call(x) f(2, *[1, 3], **{'k': 1.5e3}) %}{{ x ** 2 // 3 % -2 / 4 }}{% endcall %}{% raw %}{{ a }}{% endraw %}
{% for k, v in {'a': [1, (2,)], 0x1f: none} | items if k != 'b' recursive %}{{ loop.cycle(k, v), loop.changed(v) }}
{% if loop.depth < 2 %}{{ loop([[1, 2]]) }}{% continue %}{% endif %}{% break %}{% else %}-{% endfor %}
{% with n = namespace(a=range(9, 0, -2)) %}{% set n.a, b = n.a[::-1], dict(n=n) %}{{ b }}{% endwith %}
{% set c | upper %}\u00e9{% endset %}{% filter indent(2, true) | title %}{{ c ~ '\x41\101\u00e9\n' }}{% endfilter %})j"),
        file(R"j({% set s = messages[1].content %}{{ tools | tojson(indent=1, sort_keys=true), s | tojson(true) }}
{{ '%-5s %05.1f %x' % (s, 2.5, 31), '{0:*^7} {a!r} {1:,}'.format(s, 12345, a=s), strftime_now('%-d %b') }}
{{ s.rsplit(none, 1), s.rpartition(' '), s.find('b', 1, 9), s.replace('', '-', 2), s.center(9), s.zfill(5), s[-1] }}
{{ messages | selectattr('role', 'in', ['user']) | map(attribute='content') | map('trim') | unique | join(', ') }}
{{ messages | sort(attribute='role', reverse=true) | batch(3, 0) | list, messages[0] | dictsort, [1, 2.5] | sum | round(1) }}
{{ '0x1f' | int(0, 16) | abs, '1e3' | float, s | truncate(3, leeway=0) | e + '<', s.splitlines() | max, s | wordcount }})j")};
}

}  // namespace weft::test::seeds
