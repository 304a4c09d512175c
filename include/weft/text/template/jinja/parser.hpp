// Reads a template's statements.
#pragma once

#include <weft/text/template/jinja/expression_parser.hpp>

#include <cstddef>
#include <string>
#include <string_view>
#include <utility>

namespace weft::detail::jinja {

class parser : expression_parser {
public:
    using expression_parser::expression_parser;

    node run() { return block(""); }

private:
    /// The statements before a tag whose name is among `ends`, which is left to be read.
    node block(std::string_view ends) {
        const nesting level(depth_, limits::template_nesting);
        node all = start(op::block);
        while (peek().is != sort::end) {
            if (peek().is == sort::text) {
                all.add(start(op::print, literal(string(take()))));
            } else if (take() == "{{") {
                all.add(start(op::print, expressions()));
                expect("}}");
            } else if (sees(ends)) {
                return all;
            } else {
                all.add(statement());
                expect("%}");
            }
        }
        if (!ends.empty()) fail<fault>("it has no ", trim(ends.substr(ends.find(" end"))));
        return all;
    }

    /// Ends the tag that opens a block, and reads the block.
    node body(std::string_view ends) {
        accept(":");
        expect("%}");
        return block(ends);
    }

    node closed_body(std::string_view opening) {
        node all = body(message(" end", opening, ' '));
        take();
        return all;
    }

    /// A body that `break` and `continue` cannot leave.
    node own_body(std::string_view opening) {
        const std::size_t loops = std::exchange(loops_, 0);
        node all = closed_body(opening);
        loops_ = loops;
        return all;
    }

    node statement() {
        if (accept("if")) return branch();
        if (accept("for")) return loop();
        if (accept("set")) return assignment();
        if (accept("macro")) {
            node definition = start(op::assign, named(op::name));
            definition.add(macro(parameters(), "macro"));
            return definition;
        }
        if (accept("call")) return call_block();
        if (accept("with")) return with_block();
        if (accept("filter")) return start(op::print, filtered_body(filter(literal({})), "filter"));
        if (accept("generation")) return start(op::scoped, own_body("generation"));  // it marks text for training
        if (accept("print")) return start(op::print, expression());
        if (loops_ > 0 && sees(" break continue ")) return start(take() == "break" ? op::leave : op::next);
        if (sees(" include import from extends block "))
            fail<unsupported_error>("it uses `", take(), "`, but a chat template is given no other files");
        unexpected("a statement");
    }

    node branch() {
        node all = start(op::branch);
        do {
            all.add(expressions(with_if::no));
            all.add(body(" elif else endif "));
        } while (accept("elif"));
        if (take() == "else") {
            all.add(literal(boolean(true)));
            all.add(closed_body("if"));
        }
        return all;
    }

    node target() {
        const nesting level(depth_, limits::template_nesting);
        if (accept("(")) {
            node inner = targets();
            expect(")");
            return inner;
        }
        node name = named(op::name);
        if (!accept(".")) return name;
        node member = named(op::attribute);
        member.add(std::move(name));
        return member;
    }

    node targets() {
        node first = target();
        if (!sees(" , ")) return first;
        node all = start(op::tuple, std::move(first));
        while (accept(",") && !sees(" ) in = ")) all.add(target());
        return all;
    }

    node loop() {
        node all = start(op::loop, targets());
        expect("in");
        all.add(expressions(with_if::no));
        all.add(accept("if") ? expression() : literal(boolean(true)));
        if (accept("recursive")) all.name = "recursive";
        ++loops_;
        all.add(body(" else endfor "));
        --loops_;
        all.add(take() == "else" ? closed_body("for") : start(op::block));
        return all;
    }

    /// Reads any more filters and then a body, whose output takes the place of the constant that `chain` starts with.
    node filtered_body(node chain, std::string_view opening) {
        while (accept("|")) chain = filter(std::move(chain));
        node captured = start(op::captured, own_body(opening));
        node* input = &chain;
        for (; input->is == op::filter; input = input->parts.data()) input->depth += captured.depth;
        *input = std::move(captured);
        return chain;
    }

    node assignment() {
        node all = start(op::assign, targets());
        all.add(accept("=") ? expressions() : filtered_body(literal({}), "set"));
        return all;
    }

    node parameters() {
        node all = start(op::list);
        expect("(");
        while (has_element(all.parts.empty(), ")")) {
            node parameter = named(op::keyword);
            if (accept("=")) parameter.add(expression());
            all.add(std::move(parameter));
        }
        return all;
    }

    node macro(node names, std::string_view opening) {
        node all = start(op::macro, own_body(opening));
        all.add(std::move(names));
        return all;
    }

    /// The body is a macro, which the call passes as `caller`.
    node call_block() {
        node names = sees(" ( ") ? parameters() : start(op::list);
        node call = expression();
        if (call.is != op::call) fail<fault>("a call block has no call");
        node caller = start(op::keyword, macro(std::move(names), "call"));
        caller.constant = string("caller");
        call.add(std::move(caller));
        return start(op::print, std::move(call));
    }

    node with_block() {
        node settings = start(op::list);
        while (!sees(" %} ")) {
            if (!settings.parts.empty()) expect(",");
            settings.add(target());
            expect("=");
            settings.add(expression());
        }
        node all = start(op::scoped, closed_body("with"));
        for (node& part : settings.parts) all.add(std::move(part));
        return all;
    }

    std::size_t loops_ = 0;
};

}  // namespace weft::detail::jinja
