// Reads a Python pickle as data. A global is only a name, and a call is only recorded: nothing is ever run.
#pragma once

#include <weft/core/limits.hpp>
#include <weft/io/files/input_file.hpp>

#include <cstddef>
#include <cstdint>
#include <functional>
#include <map>
#include <span>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

namespace weft::detail {

enum class pickle_kind : std::uint8_t {
    other,       // None, a bool or a float
    integer,     // `number`
    text,        // `text`
    sequence,    // a tuple or a list of `items`
    dictionary,  // `items` are keys and values in turn; an OrderedDict is one too
    global,      // `text` is "module.name"
    call,        // `items` are a global and its arguments
    persistent,  // `items` is the id of something outside the pickle
};

/// Objects refer to each other by index, so a cycle costs nothing and no destructor recurses.
struct pickle_object {
    pickle_kind kind = pickle_kind::other;
    std::int64_t number = 0;
    std::string text{};
    std::vector<std::size_t> items{};
};

class pickle {
public:
    /// Reads `content`, a range of `file`. `check_global` throws for a name that it does not accept.
    pickle(const input_file& file, std::span<const std::byte> content,
           std::function<void(std::string_view)> check_global)
        : in_(file, static_cast<std::size_t>(content.data() - file.mapping.bytes().data())),
          check_global_(std::move(check_global)) {
        const std::size_t end = in_.offset() + content.size();
        for (std::size_t steps = 1; step(); ++steps) {
            if (in_.offset() >= end) refuse("has no STOP");
            if (steps >= limits::pickle_steps) refuse("is above the limit of ", limits::pickle_steps, " opcodes");
        }
    }

    [[nodiscard]] const pickle_object& root() const { return objects_[root_]; }
    [[nodiscard]] const pickle_object& operator[](std::size_t index) const { return objects_[index]; }

private:
    static constexpr std::string_view field = "the pickle";

    /// Carries out one opcode, and returns whether more follow.
    bool step() {
        using enum pickle_kind;
        switch (const auto opcode = read<std::uint8_t>()) {
            case '.': root_ = pop(); return false;                    // STOP
            case 0x80: in_.skip(1, field); break;                     // PROTO
            case 0x95: in_.skip(8, field); break;                     // FRAME
            case '(': marks_.push_back(stack_.size()); break;         // MARK
            case 'N':                                                 // NONE
            case 0x88:                                                // NEWTRUE
            case 0x89: push({}); break;                               // NEWFALSE
            case 'G': push_float(); break;                            // BINFLOAT
            case 'J': push({integer, read<std::int32_t>()}); break;   // BININT
            case 'K': push({integer, read<std::uint8_t>()}); break;   // BININT1
            case 'M': push({integer, read<std::uint16_t>()}); break;  // BININT2
            case 0x8a: push_long(read<std::uint8_t>()); break;        // LONG1
            case 'X': push_text(read<std::uint32_t>()); break;        // BINUNICODE
            case 0x8c: push_text(read<std::uint8_t>()); break;        // SHORT_BINUNICODE
            case ')':                                                 // EMPTY_TUPLE
            case ']': push({sequence}); break;                        // EMPTY_LIST
            case '}': push({dictionary}); break;                      // EMPTY_DICT
            case 't': wrap(sequence, pop_marked()); break;            // TUPLE
            case 0x85:                                                // TUPLE1
            case 0x86:                                                // TUPLE2
            case 0x87: wrap(sequence, pop(opcode - 0x84U)); break;    // TUPLE3
            case 'a': extend(sequence, pop(1)); break;                // APPEND
            case 'e': extend(sequence, pop_marked()); break;          // APPENDS
            case 's': extend(dictionary, pop(2)); break;              // SETITEM
            case 'u': extend(dictionary, pop_marked()); break;        // SETITEMS
            case 'q': remember(read<std::uint8_t>()); break;          // BINPUT
            case 'r': remember(read<std::uint32_t>()); break;         // LONG_BINPUT
            case 0x94: remember(memo_.size()); break;                 // MEMOIZE
            case 'h': recall(read<std::uint8_t>()); break;            // BINGET
            case 'j': recall(read<std::uint32_t>()); break;           // LONG_BINGET
            case 'c': push_global_from_lines(); break;                // GLOBAL
            case 0x93: push_global_from_stack(); break;               // STACK_GLOBAL
            case 'R': push_call(pop(2)); break;                       // REDUCE
            case 'Q': wrap(persistent, pop(1)); break;                // BINPERSID
            case 'b': pop(); break;                                   // BUILD: attributes are dropped
            default: refuse("has the unsupported opcode ", opcode);
        }
        return true;
    }

    template <class Number>
    Number read() {
        return in_.read<Number>(field);
    }

    void push(pickle_object object) {
        stack_.push_back(objects_.size());
        objects_.push_back(std::move(object));
    }
    void wrap(pickle_kind kind, std::vector<std::size_t> items) { push({.kind = kind, .items = std::move(items)}); }
    void push_text(std::size_t length) {
        push({.kind = pickle_kind::text, .text = std::string(in_.text(length, field))});
    }

    void push_float() {
        in_.skip(sizeof(double), field);
        push({});
    }

    /// Two's complement, lowest byte first. One that needs over 64 bits, as a seed may, can be no size.
    void push_long(std::size_t length) {
        const auto bytes = in_.bytes(length, field);
        if (length > sizeof(std::int64_t)) return push({});
        std::uint64_t bits = length > 0 && bytes.back() >= std::byte{0x80} ? UINT64_MAX : 0;
        for (std::size_t i = length; i-- > 0;) bits = bits << 8 | static_cast<std::uint64_t>(bytes[i]);
        push({pickle_kind::integer, static_cast<std::int64_t>(bits)});
    }

    void push_global(std::string_view module, std::string_view name) {
        std::string full = message(printable(module), '.', printable(name));
        check_global_(full);
        push({.kind = pickle_kind::global, .text = std::move(full)});
    }
    void push_global_from_lines() {
        const std::string module = line();
        push_global(module, line());
    }
    void push_global_from_stack() {
        const auto names = pop(2);
        push_global(objects_[names[0]].text, objects_[names[1]].text);
    }
    std::string line() {
        std::string text;
        for (char c = read<char>(); c != '\n'; c = read<char>()) {
            if (text.size() == limits::name_bytes)
                refuse("has a name above the limit of ", limits::name_bytes, " bytes");
            text += c;
        }
        return text;
    }

    void push_call(std::vector<std::size_t> items) {
        const pickle_object& callee = objects_[items[0]];
        const pickle_object& arguments = objects_[items[1]];
        if (callee.kind != pickle_kind::global || arguments.kind != pickle_kind::sequence)
            refuse("has a malformed call");
        if (callee.text == "collections.OrderedDict" && arguments.items.empty()) return push({pickle_kind::dictionary});
        wrap(pickle_kind::call, std::move(items));
    }

    void extend(pickle_kind kind, const std::vector<std::size_t>& items) {
        pickle_object& target = objects_[top()];
        if (target.kind != kind || (kind == pickle_kind::dictionary && items.size() % 2 != 0))
            refuse("adds items to something that cannot take them");
        target.items.insert(target.items.end(), items.begin(), items.end());
    }

    void remember(std::size_t key) { memo_[key] = top(); }
    void recall(std::size_t key) {
        const auto found = memo_.find(key);
        if (found == memo_.end()) refuse("recalls object ", key, ", which it never stored");
        stack_.push_back(found->second);
    }

    void need(std::size_t count) const {
        if (stack_.size() < count + (marks_.empty() ? 0 : marks_.back()))
            refuse("takes more from its stack than is there");
    }
    [[nodiscard]] std::size_t top() const {
        need(1);
        return stack_.back();
    }
    std::size_t pop() { return pop(1)[0]; }
    std::vector<std::size_t> pop(std::size_t count) {
        need(count);
        std::vector<std::size_t> taken(stack_.end() - static_cast<std::ptrdiff_t>(count), stack_.end());
        stack_.resize(stack_.size() - count);
        return taken;
    }
    std::vector<std::size_t> pop_marked() {
        if (marks_.empty()) refuse("lacks a MARK");
        auto taken = pop(stack_.size() - marks_.back());
        marks_.pop_back();
        return taken;
    }

    template <class... Parts>
    [[noreturn]] void refuse(const Parts&... parts) const {
        in_.file().refuse(field, ' ', parts..., ", before byte ", in_.offset());
    }

    byte_reader in_;
    std::function<void(std::string_view)> check_global_;
    std::vector<pickle_object> objects_;
    std::vector<std::size_t> stack_;
    std::vector<std::size_t> marks_;
    std::map<std::size_t, std::size_t> memo_;
    std::size_t root_ = 0;
};

}  // namespace weft::detail
