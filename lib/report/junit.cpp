#include "base/format.hpp"
#include "base/text.hpp"
#include "report/report.hpp"

namespace launch::report {
namespace {

std::string failure(const supervise::RootCause& cause) {
  return sformat(R"(<failure type="{}" message="{}">{}</failure>)", name_of(cause.reason),
                 escape_markup(cause.headline), escape_markup(cause.detail));
}

}  // namespace

// One test case for each rank of the last attempt. Only the root cause is a failure, so that a CI
// system's list of failures is the answer.
std::string to_junit(const Outcome& outcome) {
  const auto& verdict = outcome.last;
  const auto& cause = verdict.root_cause;
  const std::string suite = escape_markup(outcome.program);
  std::string cases;
  int count = 0;
  int skipped = 0;
  const auto add = [&](const std::string& name, double seconds, const std::string& content) {
    ++count;
    cases += sformat("    <testcase classname=\"{}\" name=\"{}\" time=\"{:.3f}\">{}</testcase>\n",
                     suite, name, seconds, content);
  };
  bool cause_shown = false;
  for (const auto& rank : verdict.ranks) {
    const std::string_view word = outcome_of(rank, verdict);
    std::string content;
    if (cause && cause->blames(rank)) {
      content = failure(*cause);
      cause_shown = true;
    } else if (word != "ok") {
      content = sformat(R"(<skipped message="{}"/>)", word);
      ++skipped;
    }
    add(sformat("{}rank {}", rank.role.empty() ? "" : rank.role + " ", rank.rank),
        std::max(rank.ended_at - rank.started_at, 0.0), content);
  }
  const double seconds = outcome.ended_at.value() - outcome.started_at;
  if (cause && !cause_shown) add("job", seconds, failure(*cause));
  return sformat(
      "<?xml version=\"1.0\" encoding=\"UTF-8\"?>\n<testsuites>\n"
      "  <testsuite name=\"{}\" tests=\"{}\" failures=\"{}\" errors=\"0\" skipped=\"{}\" "
      "time=\"{:.3f}\">\n"
      "{}  </testsuite>\n</testsuites>\n",
      suite, count, cause ? 1 : 0, skipped, seconds, cases);
}

}  // namespace launch::report
