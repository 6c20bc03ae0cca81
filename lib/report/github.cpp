#include "base/format.hpp"
#include "base/text.hpp"
#include "report/report.hpp"

namespace launch::report {
namespace {

std::string summary_text(const supervise::Verdict& verdict) {
  return printable(join(summary(verdict), "\n"));
}

}  // namespace

std::string github_annotation(const supervise::Verdict& verdict) {
  const std::string message =
      replace_all(replace_all(summary_text(verdict), "%", "%25"), "\n", "%0A");
  return sformat("::error title=launch exited {}::{}\n", verdict.exit_code, message);
}

std::string github_summary(const supervise::Verdict& verdict) {
  // All that a rank could have chosen goes inside a fence longer than any that it holds.
  const std::string text = summary_text(verdict);
  std::string fence = "```";
  while (contains(text, fence)) fence += '`';
  return sformat("### launch exited {}\n\n{}text\n{}\n{}\n\n", verdict.exit_code, fence, text,
                 fence);
}

}  // namespace launch::report
