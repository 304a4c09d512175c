// Splits a reply's text into reasoning, answer and calls as it comes.
#pragma once

#include <weft/text/reply/call_reader.hpp>

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <initializer_list>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

namespace weft::detail {

/// The reasoning or the answer. It can hold white space back until it is plain that no marker follows.
class reply_part {
public:
    static constexpr std::size_t room = 1024;  // for one token's text, so that decoding allocates nothing

    /// `parted` is as if it followed a marker.
    reply_part(bool holds_spaces, bool parted) : holds_spaces_(holds_spaces), sealed_(parted), parted_(parted) {
        added.reserve(room);
        gap_.reserve(room);
    }

    void add(std::string_view text) {
        for (const char c : text) {
            if (is_control_edge(c)) continue;
            if (holds_spaces_ && ascii_spaces.find(c) != ascii_spaces.npos) {
                if (!sealed_) gap_ += c;
                continue;
            }
            added += gap_;
            added += c;
            gap_.clear();
            has_text_ = true;
            sealed_ = parted_ = false;
        }
    }

    /// At a marker. Of the white space around it, one run is kept, and only between two texts.
    void part(std::string_view otherwise = "") {
        if (gap_.empty()) gap_ = otherwise;
        if (!has_text_) gap_.clear();
        sealed_ = !has_text_ || !gap_.empty();
        parted_ = true;
    }

    void finish() {
        if (!parted_) added += gap_;
        gap_.clear();
    }

    [[nodiscard]] bool has_text() const { return has_text_; }

    std::string added;

private:
    std::string gap_;
    bool holds_spaces_, sealed_, parted_;
    bool has_text_ = false;
};

/// Takes whole characters, with control tokens marked. Each step decides only what no later text could change.
class reply_splitter {
public:
    enum class place : std::uint8_t {
        start,      // where reasoning may open
        label,      // after its opening
        reasoning,  // in it
        parting,    // after its closing
        lead,       // where the answer has no text yet, or after a call
        answer,
        call,
        header,    // of a Harmony message
        verbatim,  // where no marker counts any more
        done,      // after the only call
    };

    struct settings {
        bool reads_calls = false;
        bool single = false;  // the first call ends the reply
        bool exact = false;   // a constraint shapes the answer, so nothing may be taken out of that
    };

    /// `closing` is for a start within reasoning.
    reply_splitter(const reply_rules& rules, settings wanted, place first, std::string closing = "")
        : reasoning(true, true),
          answer(wanted.reads_calls, false),
          rules_(rules),
          wanted_(wanted),
          at_(first),
          closing_(std::move(closing)) {
        pending_.reserve(reply_part::room);
        closing_.reserve(64);
    }

    /// `last` says that nothing follows `text`.
    void push(std::string_view text, bool last) {
        reasoning.added.clear();
        answer.added.clear();
        calls.clear();
        pending_ += text;
        rest_ = pending_;
        last_ = last;
        while (!rest_.empty() && step()) continue;
        pending_.erase(0, pending_.size() - rest_.size());
        if (last) answer.finish();
    }

    /// The reply is known not to open reasoning.
    void skip_start() {
        if (at_ == place::start) at_ = place::lead;
    }

    [[nodiscard]] bool done() const { return at_ == place::done; }

    reply_part reasoning, answer;
    std::vector<tool_call> calls;

private:
    static constexpr std::size_t longest_header = 256;

    /// False if it needs more text.
    bool step() {
        switch (at_) {
            case place::start: return start();
            case place::label: return label();
            case place::reasoning: return reason();
            case place::parting: return part();
            case place::lead: return lead();
            case place::answer: return write();
            case place::call: return call();
            case place::header: return header();
            case place::verbatim: answer.add(take(rest_.size())); break;
            case place::done: take(rest_.size());
        }
        return false;
    }

    bool go(place to) {
        at_ = to;
        return true;
    }

    std::string_view take(std::size_t size) {
        const std::string_view taken = rest_.substr(0, size);
        rest_.remove_prefix(taken.size());
        return taken;
    }

    [[nodiscard]] std::size_t spaces() const { return std::min(rest_.find_first_not_of(ascii_spaces), rest_.size()); }

    [[nodiscard]] bool may_become(std::string_view text, std::string_view mark) const {
        return !last_ && text.size() < mark.size() && mark.starts_with(text);
    }

    /// Gives `to` the text before the first of the marks, or before what may become one. True if one is next.
    bool pass_until(std::initializer_list<std::string_view> marks, reply_part& to) {
        for (std::size_t size = 0; size < rest_.size(); ++size) {
            for (const std::string_view mark : marks) {
                if (mark.empty() || mark[0] != rest_[size]) continue;
                const bool found = rest_.substr(size).starts_with(mark);
                if (!found && !may_become(rest_.substr(size), mark)) continue;
                to.add(take(size));
                return found;
            }
        }
        to.add(take(rest_.size()));
        return false;
    }

    bool start() {
        const std::string_view text = rest_.substr(spaces());
        for (const reply_rules::reasoning& marks : rules_.thoughts) {
            if (may_become(text, marks.opening)) return false;
            if (!text.starts_with(marks.opening)) continue;
            rest_ = text.substr(marks.opening.size());
            closing_ = marks.closing;
            label_ = marks.label;
            return go(place::label);
        }
        return go(place::lead);
    }

    bool label() {
        if (may_become(rest_, label_)) return false;
        if (rest_.starts_with(label_)) take(label_.size());
        return go(place::reasoning);
    }

    bool reason() {
        if (rules_.has_channels()) return pass_message(reasoning);
        if (!pass_until({closing_}, reasoning)) return false;
        take(closing_.size());
        return go(place::parting);
    }

    /// Drops the line ends after reasoning, but not the indentation of the answer's first line.
    bool part() {
        const char c = rest_[0];
        const bool is_break = c == '\n' || (c == '\r' && !wanted_.exact);
        const bool drops = wanted_.exact ? is_break && breaks_ < 2 : is_break || (c == ' ' && breaks_ == 0);
        if (!drops) return go(place::lead);
        if (is_break) ++breaks_;
        take(1);
        return true;
    }

    bool lead() {
        const place text = wanted_.exact ? place::verbatim : place::answer;
        if (!wanted_.reads_calls || rules_.has_channels()) return go(text);
        answer.add(take(spaces()));
        const std::string_view opening = rules_.marks.opening.empty() ? "{" : std::string_view(rules_.marks.opening);
        if (may_become(rest_, opening)) return false;
        return go(rest_.starts_with(opening) ? place::call : text);
    }

    bool write() {
        if (rules_.has_channels()) return pass_message(answer);
        if (!wanted_.reads_calls) return pass_until({}, answer);
        return pass_until({rules_.marks.opening, rules_.other_opening}, answer) && go(place::call);
    }

    bool call() {
        // A long call is read again only when its end may have come.
        constexpr std::size_t short_call = 256;
        const std::size_t seen = std::exchange(tried_, rest_.size());
        if (!last_ && seen > short_call && rest_.find_first_of("}])>", seen - 1) == rest_.npos) return false;
        call_reader reader(rules_, rest_, wanted_.single);
        const bool whole = reader.read();
        if (reader.starved() && !last_) return false;
        tried_ = 0;
        const std::string_view text = take(reader.starved() ? rest_.size() : rest_.size() - reader.rest().size());
        if (!whole) {
            answer.add(text);
            return go(wanted_.exact ? place::verbatim : place::answer);
        }
        calls.insert(calls.end(), reader.calls.begin(), reader.calls.end());
        answer.part();
        return go(wanted_.single ? place::done : place::lead);
    }

    /// The text of a Harmony message.
    bool pass_message(reply_part& to) {
        const harmony_marks<std::string>& marks = rules_.channels;
        if (!pass_until({marks.end, marks.start, marks.channel}, to)) return false;
        if (rest_.starts_with(marks.end)) take(marks.end.size());
        to.part("\n\n");
        return go(place::header);
    }

    bool header() {
        const harmony_marks<std::string>& marks = rules_.channels;
        const std::string_view text = rest_.substr(spaces());
        bool opens = false;
        for (const std::string_view first :
             {std::string_view(marks.start), std::string_view(marks.channel), std::string_view("to=")}) {
            if (may_become(text, first)) return false;
            opens = opens || text.starts_with(first);
        }
        // Under a constraint, only the final channel is the answer.
        const place aside = wanted_.exact ? place::reasoning : place::answer;
        reply_part& stray = wanted_.exact ? reasoning : answer;
        if (!opens) return go(aside);
        const std::size_t size = rest_.substr(0, longest_header).find(marks.message);
        const std::string_view head = rest_.substr(0, size);
        const bool has_recipient = head.find("to=") != head.npos;
        if (size == rest_.npos) {
            const bool is_cut = rest_.size() < longest_header;
            if (is_cut && !last_) return false;
            const std::string_view taken = take(is_cut ? rest_.size() : spaces() + 1);
            if (!is_cut || has_recipient) stray.add(taken);
            return go(aside);
        }
        const std::size_t named = head.rfind(marks.channel);
        const std::string_view channel = named == head.npos ? "" : head.substr(named + marks.channel.size());
        const bool is_final = channel.starts_with("final") && (wanted_.exact || !has_recipient);
        if (has_recipient && !is_final && wanted_.reads_calls) return go(place::call);
        take(size + marks.message.size());
        if (is_final) return go(place::lead);
        if (!has_recipient) return go(channel.starts_with("analysis") ? place::reasoning : aside);
        stray.add(head);
        stray.add(marks.message);
        return go(aside);
    }

    const reply_rules& rules_;
    settings wanted_;
    place at_;
    std::string closing_, pending_;
    std::string_view label_;
    std::string_view rest_;  // of pending_, during a push
    bool last_ = false;
    std::size_t breaks_ = 0;  // the line ends dropped after reasoning
    std::size_t tried_ = 0;   // how much of a call has been seen
};

}  // namespace weft::detail
