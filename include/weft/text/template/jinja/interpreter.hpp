// Runs a template's tree.
#pragma once

#include <weft/text/template/jinja/filters.hpp>
#include <weft/text/template/jinja/globals.hpp>
#include <weft/text/template/jinja/syntax.hpp>

#include <cstddef>
#include <cstdint>
#include <memory>
#include <string_view>
#include <utility>
#include <vector>

namespace weft::detail::jinja {

/// The names of the template, of one pass of a loop, or of one call.
struct scope {
    std::shared_ptr<scope> outer;
    std::vector<std::pair<std::string_view, value>> names{};

    value* find(std::string_view name) {
        budget::spend_bytes(names.size() * (4 + name.size() / 8));
        for (auto& [key, item] : names)
            if (key == name) return &item;
        return nullptr;
    }

    /// `name` outlives the scope.
    void set(std::string_view name, value item) {
        if (value* old = find(name))
            *old = std::move(item);
        else
            names.emplace_back(name, std::move(item));
    }
};

class interpreter {
public:
    /// `line` follows the run, for the message of an error.
    interpreter(const prompt_date& today, std::size_t& line) : globals_(today), line_(line) {}

    marked_text run(const node& root, const value& variables) {
        variables_ = variables;
        marked_text out;
        execute(root, within(nullptr), out);
        return out;
    }

private:
    using place = std::shared_ptr<scope>;
    enum class flow : std::uint8_t { on, leave, next };

    static place within(place outer) { return std::make_shared<scope>(scope{std::move(outer)}); }

    flow execute(const node& code, const place& here, marked_text& out) {
        const nesting level(depth_, limits::template_calls);
        budget::spend(1);
        const std::vector<node>& parts = code.parts;
        switch (code.is) {
            case op::block:
                for (const node& statement : parts)
                    if (const flow after = execute(statement, here, out); after != flow::on) return after;
                break;
            case op::print: write(out, evaluate(parts[0], here)); break;
            case op::assign: assign(parts[0], evaluate(parts[1], here), here); break;
            case op::branch:
                for (std::size_t i = 0; i < parts.size(); i += 2)
                    if (truth(evaluate(parts[i], here))) return execute(parts[i + 1], here, out);
                break;
            case op::loop: return run_loop(code, evaluate(parts[1], here), 0, here, out);
            case op::scoped: {
                const place inner = within(here);
                for (std::size_t i = 1; i < parts.size(); i += 2) assign(parts[i], evaluate(parts[i + 1], here), inner);
                return execute(parts[0], inner, out);
            }
            default: return code.is == op::leave ? flow::leave : flow::next;
        }
        return flow::on;
    }

    void assign(const node& target, value item, const place& here) {
        if (target.is == op::name) return here->set(target.name, std::move(item));
        if (target.is == op::attribute) {
            const value space = evaluate(target.parts[0], here);
            if (!space.is(kind::space)) mismatch(space, "a namespace");
            return put(space, target.constant, std::move(item));
        }
        const value all = elements(item);
        if (all.data->items.size() != target.parts.size())
            fail<fault>("it unpacks ", all.data->items.size(), " values into ", target.parts.size(), " names");
        for (std::size_t i = 0; i < target.parts.size(); ++i) assign(target.parts[i], all.data->items[i], here);
    }

    flow run_loop(const node& code, const value& source, std::size_t level, const place& here, marked_text& out) {
        value all = elements(source);
        if (const node& condition = code.parts[2]; condition.is != op::constant || !truth(condition.constant)) {
            const value kept = make(kind::list);
            const place inner = within(here);
            for (const value& item : all.data->items) {
                assign(code.parts[0], item, inner);
                if (truth(evaluate(condition, inner))) push(kept, item);
            }
            all = kept;
        }
        const value loop = sequence({all}, kind::loop);
        loop.data->code = code.name.empty() ? nullptr : &code;
        loop.data->home = here;
        loop.data->level = level;
        bool finished_a_pass = false;  // Jinja runs `else` unless some pass reaches the end of the block
        for (std::size_t i = 0; i < all.data->items.size(); ++i) {
            const place inner = within(here);
            loop.data->index = i;
            inner->set("loop", loop);
            assign(code.parts[0], all.data->items[i], inner);
            const flow after = execute(code.parts[3], inner, out);
            if (after == flow::leave) break;
            finished_a_pass = finished_a_pass || after == flow::on;
        }
        return finished_a_pass ? flow::on : execute(code.parts[4], within(here), out);
    }

    value look_up(const node& name, const place& here) const {
        for (scope* at = here.get(); at != nullptr; at = at->outer.get())
            if (const value* found = at->find(name.name)) return *found;
        if (const value* found = find(variables_, name.name)) return *found;
        return globals::has(name.name) ? function(name.name) : missing(name.constant);
    }

    value evaluate(const node& code, const place& here) {
        const nesting level(depth_, limits::template_calls);
        budget::spend(1);
        line_ = code.line;
        switch (code.is) {
            case op::constant: return code.constant;
            case op::name: return look_up(code, here);
            case op::list:
            case op::tuple:
            case op::dict: return collect(code, here);
            case op::concatenate:
            case op::captured: return capture(code, here);
            case op::macro: return define(code, here);
            default: break;
        }
        const value first = evaluate(code.parts[0], here);
        switch (code.is) {
            case op::attribute: return attribute(first, code.constant);
            case op::negation: return boolean(!truth(first));
            case op::both:
            case op::either: return truth(first) == (code.is == op::both) ? evaluate(code.parts[1], here) : first;
            case op::choice: return evaluate(code.parts[truth(first) ? 1 : 2], here);
            case op::compare: return boolean(holds(code, first, here));
            default: return apply(code, first, here);
        }
    }

    /// An operation that needs all its parts, of which the first is known.
    value apply(const node& code, const value& first, const place& here) {
        arguments args;
        for (std::size_t i = 1; i < code.parts.size(); ++i) add_argument(code.parts[i], here, args);
        line_ = code.line;
        switch (code.is) {
            case op::subscript: return subscript(first, args.listed[0]);
            case op::slice: return slice(first, args.listed[0], args.listed[1], args.listed[2]);
            case op::arithmetic: return arithmetic(code.name, first, args.listed[0]);
            case op::filter: return apply_filter(code.name, first, args);
            case op::test: return boolean(apply_test(code.name, first, args.get(0)));
            default: return call(first, args);
        }
    }

    void add_argument(const node& code, const place& here, arguments& args) {
        const value given = evaluate(code.is == op::keyword || code.is == op::spread ? code.parts[0] : code, here);
        if (code.is == op::keyword) {
            args.named.emplace_back(code.constant, given);
        } else if (code.is == op::spread) {
            const value all = code.name == "*" ? elements(given) : pairs_of(given);
            budget::spend(16 * all.data->items.size());  // for their memory, which is not counted
            for (const value& item : all.data->items) {
                if (code.name == "*")
                    args.listed.push_back(item);
                else
                    args.named.emplace_back(item.data->items[0], item.data->items[1]);
            }
        } else {
            args.listed.push_back(given);
        }
    }

    bool holds(const node& chain, value left, const place& here) {
        for (std::size_t i = 1; i < chain.parts.size(); ++i) {
            value right = evaluate(chain.parts[i].parts[0], here);
            if (!compare(chain.parts[i].name, left, right)) return false;
            left = std::move(right);
        }
        return true;
    }

    value collect(const node& code, const place& here) {
        value all = make(code.is == op::list ? kind::list : code.is == op::tuple ? kind::tuple : kind::dict);
        for (std::size_t i = 0; i < code.parts.size(); ++i) {
            const value item = evaluate(code.parts[i], here);
            if (code.is == op::dict)
                put(all, item, evaluate(code.parts[++i], here));
            else
                push(all, item);
        }
        return all;
    }

    value capture(const node& code, const place& here) {
        marked_text out;
        if (code.is == op::captured)
            execute(code.parts[0], within(here), out);
        else
            for (const node& part : code.parts) write(out, evaluate(part, here));
        return string(std::move(out));
    }

    static value define(const node& code, const place& here) {
        value macro = make(kind::macro);
        macro.data->code = &code;
        macro.data->home = here;
        return macro;
    }

    value call(const value& callee, const arguments& args) {
        if (callee.type < kind::loop) mismatch(callee, "a function");
        const payload& self = *callee.data;
        if (callee.is(kind::function))
            return self.items.empty() ? globals_.call(self.text.view(), args)
                                      : call_method(self.items[0], self.text.view(), args);
        if (self.code == nullptr) fail<fault>("it calls a loop that is not recursive");
        const place home = self.home.lock();
        if (!home) fail<unsupported_error>("it calls a macro after the end of the block that defined it");
        marked_text out;
        if (callee.is(kind::loop))
            run_loop(*self.code, args.get(0), self.level + 1, home, out);
        else
            execute(self.code->parts[0], bind(self.code->parts[1].parts, args, home), out);
        return string(std::move(out));
    }

    /// The scope of a macro's call.
    place bind(const std::vector<node>& parameters, const arguments& args, const place& home) {
        place inner = within(home);
        const value more = make(kind::tuple);
        const value more_named = make(kind::dict);
        for (std::size_t i = 0; i < args.listed.size(); ++i) {
            if (i < parameters.size())
                inner->set(parameters[i].name, args.listed[i]);
            else
                push(more, args.listed[i]);
        }
        for (const auto& [key, item] : args.named) {
            budget::spend(parameters.size());
            std::string_view name = chars_of(key) == "caller" ? "caller" : "";
            for (const node& parameter : parameters)
                if (parameter.name == chars_of(key)) name = parameter.name;
            if (name.empty())
                put(more_named, key, item);
            else
                inner->set(name, item);
        }
        for (const node& parameter : parameters)
            if (inner->find(parameter.name) == nullptr)
                inner->set(parameter.name,
                           parameter.parts.empty() ? missing(parameter.constant) : evaluate(parameter.parts[0], inner));
        if (inner->find("varargs") == nullptr) inner->set("varargs", more);
        if (inner->find("kwargs") == nullptr) inner->set("kwargs", more_named);
        return inner;
    }

    globals globals_;
    value variables_;
    std::size_t& line_;
    std::size_t depth_ = 0;
};

}  // namespace weft::detail::jinja
