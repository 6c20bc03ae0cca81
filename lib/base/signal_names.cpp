#include "base/signal_names.hpp"

#include <csignal>
#include <utility>

#include "base/format.hpp"
#include "base/text.hpp"

namespace launch {
namespace {

constexpr std::pair<int, std::string_view> kNames[] = {
    {SIGHUP, "HUP"},   {SIGINT, "INT"},   {SIGQUIT, "QUIT"},     {SIGILL, "ILL"},
    {SIGTRAP, "TRAP"}, {SIGABRT, "ABRT"}, {SIGBUS, "BUS"},       {SIGFPE, "FPE"},
    {SIGKILL, "KILL"}, {SIGUSR1, "USR1"}, {SIGSEGV, "SEGV"},     {SIGUSR2, "USR2"},
    {SIGPIPE, "PIPE"}, {SIGALRM, "ALRM"}, {SIGTERM, "TERM"},     {SIGCHLD, "CHLD"},
    {SIGCONT, "CONT"}, {SIGSTOP, "STOP"}, {SIGTSTP, "TSTP"},     {SIGTTIN, "TTIN"},
    {SIGTTOU, "TTOU"}, {SIGURG, "URG"},   {SIGXCPU, "XCPU"},     {SIGXFSZ, "XFSZ"},
    {SIGPROF, "PROF"}, {SIGIO, "IO"},     {SIGVTALRM, "VTALRM"}, {SIGWINCH, "WINCH"},
    {SIGPWR, "PWR"},   {SIGSYS, "SYS"}};

}  // namespace

std::string signal_name(int signal) {
  for (const auto& [number, name] : kNames) {
    if (number == signal) return sformat("SIG{}", name);
  }
  return sformat("signal {}", signal);
}

std::optional<int> parse_signal(std::string_view text) {
  if (const auto number = parse_integer(text)) {
    if (*number < 1 || *number >= NSIG) return std::nullopt;
    return static_cast<int>(*number);
  }
  std::string wanted = upper(trim(text));
  if (wanted.starts_with("SIG")) wanted.erase(0, 3);
  for (const auto& [number, name] : kNames) {
    if (name == wanted) return number;
  }
  return std::nullopt;
}

}  // namespace launch
