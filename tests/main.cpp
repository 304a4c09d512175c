// The entry point of every doctest program. It adds skips that are decided at run time, and a closing count.
#define DOCTEST_CONFIG_IMPLEMENT_WITH_MAIN
#include <doctest/doctest.h>

#include "support/files.hpp"

#include <ostream>
#include <set>
#include <string>

namespace {

std::set<std::string>& skip_reasons() {
    static std::set<std::string> reasons;  // of the running test
    return reasons;
}

/// Counts each test case as passed, failed or skipped.
class tally : public doctest::IReporter {
public:
    explicit tally(const doctest::ContextOptions& options) : out_(options.cout) {}

    void test_case_start(const doctest::TestCaseData& test) override {
        name_ = test.m_name;
        skip_reasons().clear();
    }
    void test_case_end(const doctest::CurrentTestCaseStats& stats) override {
        for (const std::string& reason : skip_reasons()) *out_ << "SKIPPED " << name_ << ": " << reason << '\n';
        ++(!stats.testCaseSuccess ? failed_ : skip_reasons().empty() ? passed_ : skipped_);
    }
    void test_run_end(const doctest::TestRunStats&) override {
        *out_ << passed_ << " passed, " << failed_ << " failed, " << skipped_ << " skipped\n";
    }

    void report_query(const doctest::QueryData&) override {}
    void test_run_start() override {}
    void test_case_reenter(const doctest::TestCaseData&) override {}
    void test_case_exception(const doctest::TestCaseException&) override {}
    void test_case_skipped(const doctest::TestCaseData&) override {}
    void subcase_start(const doctest::SubcaseSignature&) override {}
    void subcase_end() override {}
    void log_assert(const doctest::AssertData&) override {}
    void log_message(const doctest::MessageData&) override {}

private:
    std::ostream* out_;
    std::string name_;
    int passed_ = 0;
    int failed_ = 0;
    int skipped_ = 0;
};

}  // namespace

REGISTER_LISTENER("tally", 1, tally);

void weft::test::skip(const std::string& reason) { skip_reasons().insert(reason); }
