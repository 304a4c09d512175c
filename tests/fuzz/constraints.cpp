// Follows each constraint that compiles, as a generation would.
#include "fuzz/constraints.hpp"

#include <weft/text/tokenizer.hpp>

#include <random>
#include <stdexcept>

namespace weft::test {
namespace {

constexpr token end_token = 256;

/// Each byte is its own id. The end follows, and then some longer pieces.
tokenizer small_tokenizer() {
    detail::vocabulary vocab;
    const auto add = [&](std::string_view bytes, detail::token_type type = detail::token_type::normal) {
        std::string piece;
        detail::append_byte_level_spelling(piece, bytes);
        vocab.pieces.push_back(piece);
        vocab.types.push_back(type);
    };
    for (int byte = 0; byte < 256; ++byte) add(std::string(1, static_cast<char>(byte)));
    add("<end>", detail::token_type::control);
    for (const char* piece : {"ab", "true", "abcdefgh", "\":", "\",", "\"}", "12", "é", "\xe6\x97", "\n  "}) add(piece);
    vocab.eos = end_token;
    vocab.stop_tokens = {end_token};
    return tokenizer(std::move(vocab));
}

std::vector<std::string> bundled(std::initializer_list<std::string_view> sources) {
    std::vector<std::string> all;
    for (const std::string_view source : sources) all.push_back(detail::message("\n@@ main\n", source));
    return all;
}

}  // namespace

void run_constraint(const constraint& shape) {
    static const tokenizer words = small_tokenizer();
    std::minstd_rand random;
    constraint_matcher matcher(shape, words);
    std::vector<token> tokens;
    while (tokens.size() < 24 && !matcher.finished()) {
        std::vector<float> logits(words.size());
        try {
            matcher.mask(logits);
        } catch (const value_error& refusal) {
            if (std::string_view(refusal.what()).find("ambiguous") != std::string_view::npos) throw;
            throw std::logic_error("a constraint led to a dead end");
        }
        std::size_t id = random() % logits.size();
        while (logits[id] != 0) id = (id + 1) % logits.size();
        matcher.accept(tokens.emplace_back(static_cast<token>(id)));
    }
    if (matcher.complete() && !shape.allows(words.decode(tokens)))
        throw std::logic_error("the masks let through a text that the constraint does not allow");
}

std::vector<std::string> seeds::schemas() {
    return bundled({
        R"({"type": "object", "properties": {"a": {"type": ["integer", "null"], "minimum": -3, "multipleOf": 2},
            "b\n": {"$ref": "#"}}, "required": ["a"], "additionalProperties": {"const": [1]}, "maxProperties": 3})",
        R"({"$defs": {"n": {"type": "number", "exclusiveMinimum": 0.5, "maximum": 20}}, "type": "array", "minItems": 1,
            "prefixItems": [{"$ref": "#/$defs/n"}], "items": {"enum": ["a", 1], "maxLength": 1}, "maxItems": 600})",
        R"({"oneOf": [{"type": "string", "pattern": "^[a-c]+\\d?$", "minLength": 2, "maxLength": 5}, {"const": true}]})",
        R"({"type": "array", "items": {"enum": [1, "a", null]}, "uniqueItems": true})",
        R"({"allOf": [{"type": "string"}, {"anyOf": [{"format": "date"}, {"format": "uuid"}]}], "title": "é"})",
        R"({"type": "object", "patternProperties": {"^a": {}}, "propertyNames": {"maxLength": 2}, "minProperties": 1})",
    });
}

std::vector<std::string> seeds::regexes() {
    return bundled({R"(^(?:a|bc*)+?\d{2,3}[^x-z\s]$|.)", R"((?<n>\x41\u00e9\u{1F600}){,600}[\]-]\p{Lu}\W)"});
}

std::vector<std::string> seeds::grammars() {
    return bundled(
        {"root ::= root \"+\" term | term  # sums\nterm ::= [0-9]{1,3} | \"(\" gap root \")\"\ngap ::= | \" \" gap",
         R"(root ::= ("\u00e9\n" | [^"\\\x00-\x1f])* .? item+ item ::= "a"{2,} [a-])"});
}

}  // namespace weft::test
