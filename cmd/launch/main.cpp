#include <fcntl.h>
#include <unistd.h>

#include "agent/run.hpp"
#include "base/error.hpp"
#include "base/log.hpp"
#include "base/text.hpp"
#include "cli/ctl_arguments.hpp"
#include "cli/parse.hpp"
#include "ctl/ctl.hpp"
#include "history/commands.hpp"
#include "job/spec_json.hpp"
#include "os/fd.hpp"
#include "os/files.hpp"
#include "os/self.hpp"

namespace launch {
namespace {

int print(const std::string& text) {
  if (const int error = os::write_all(STDOUT_FILENO, text)) throw system_failure("print", error);
  return 0;
}

std::string read_job_file(const std::string& path, std::size_t limit) {
  if (auto bytes = os::read_file(path, limit)) return std::move(*bytes);
  throw usage_error("--config {}: cannot read it: {}", path, errno_text());
}

cli::Standing find_standing(const Environment& env) {
  const auto task = parse_integer(lookup(env, "SLURM_TASK_PID").value_or("")).value_or(0);
  if (task <= 0) return {};
  return {.in_task_session = ::getsid(static_cast<pid_t>(task)) == ::getsid(0),
          .typed = ::getpgrp() != task && os::open_file("/dev/tty", O_RDONLY | O_NONBLOCK)};
}

int run(const std::vector<std::string>& args) {
  if (!args.empty() && args[0] == "ctl") {
    const auto parsed = cli::parse_ctl({args.begin() + 1, args.end()});
    if (const auto* help = std::get_if<std::string>(&parsed)) return print(*help);
    const auto& request = std::get<job::CtlRequest>(parsed);
    return request.is_about_records() ? print(history::answer(request, os::current_environment()))
                                      : ctl::run_ctl(request);
  }
  const Environment env = os::current_environment();
  const cli::Invocation invocation = cli::parse(args, env, read_job_file, find_standing(env));
  if (invocation.text) return print(*invocation.text);
  if (log::debugging()) log::debug("the job: {}", job::describe(invocation.spec));
  return agent::run(invocation.spec, env);
}

}  // namespace
}  // namespace launch

int main(int argc, char** argv) {
  launch::os::fill_standard_descriptors();
  try {
    return launch::run({argv + 1, argv + argc});
  } catch (const launch::Error& error) {
    launch::log::error("{}", error.what());
    return error.status();
  } catch (const std::exception& error) {
    launch::log::error("{}", error.what());
    return launch::exit_status::kLauncher;
  }
}
