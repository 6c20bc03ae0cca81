// All code that runs between fork and exec. It shares the parent's memory, so it only makes
// system calls and writes down what failed.
#include "os/spawn.hpp"

#include <fcntl.h>
#include <sched.h>
#include <sys/prctl.h>
#include <sys/resource.h>
#include <sys/wait.h>
#include <unistd.h>

#include <algorithm>
#include <csignal>

// clang-format off
#define BOOST_PROCESS_USE_STD_FS
#include <boost/optional.hpp>  // Boost 1.81 uses these three without including them
#include <boost/type_traits/decay.hpp>
#include <boost/type_traits/is_convertible.hpp>
#include <boost/asio/execution.hpp>
#include <boost/asio/execution_context.hpp>
#include <boost/asio/is_executor.hpp>
#include <boost/process/v2/default_launcher.hpp>
#include <boost/process/v2/posix/vfork_launcher.hpp>
// clang-format on

#include "base/error.hpp"
#include "base/text.hpp"
#include "os/self.hpp"
#include "os/syscalls.hpp"

namespace launch::os {
namespace {

namespace asio = boost::asio;
namespace process = boost::process::v2;

// Boost tells the executor's context of the fork from inside the child, which under vfork would
// wreck a real reactor. This context has no services to tell.
struct IdleExecutor {
  static asio::execution_context& query(asio::execution::context_t /*property*/) {
    static thread_local asio::execution_context context;
    return context;
  }
  template <typename Work>
  void execute(Work work) const {
    work();
  }
  bool operator==(const IdleExecutor&) const noexcept = default;
};

}  // namespace
}  // namespace launch::os

// Boost's own handle waits for the child, and takes SIGCHLD or a pidfd to do it. A subreaper has
// to reap everything in one place, so the handle is made to do nothing.
template <>
struct boost::process::v2::basic_process<launch::os::IdleExecutor> {
  explicit basic_process(launch::os::IdleExecutor /*executor*/, pid_t /*child*/ = -1) {}
};

namespace launch::os {
namespace {

enum class Stage { kFork, kSession, kDescriptors, kAffinity, kExec };

std::vector<const char*> pointers_to(const std::vector<std::string>& strings) {
  std::vector<const char*> pointers;
  pointers.reserve(strings.size() + 1);
  for (const auto& string : strings) pointers.push_back(string.c_str());
  pointers.push_back(nullptr);
  return pointers;
}

// The initialiser that Boost.Process calls in the child.
class ChildSetup {
 public:
  explicit ChildSetup(const Launch& launch) : launch_(launch), parent_(::getpid()) {
    ::getrlimit(RLIMIT_NOFILE, &files_);
    files_.rlim_cur = inherited_descriptor_limit();
    if (launch.cpus.empty()) return;
    mask_.resize(*std::max_element(launch.cpus.begin(), launch.cpus.end()) / CPU_SETSIZE + 1);
    for (const int cpu : launch.cpus) CPU_SET_S(cpu, mask_size(), mask_.data());
  }

  template <typename... Unused>
  process::error_code on_exec_setup(Unused&&... /*launcher, path, argv*/) {
    if (!prepare()) give_up();
    return {};
  }

  // Left alone, Boost would call exit() and run the parent's destructors.
  template <typename... Unused>
  void on_exec_error(Unused&&... /*launcher, path, argv, error*/) {
    give_up();
  }

  Stage stage() const { return stage_; }
  int error() const { return error_; }

 private:
  std::size_t mask_size() const { return mask_.size() * sizeof(cpu_set_t); }

  bool prepare() {
    stage_ = Stage::kSession;
    if (::setsid() < 0 || ::prctl(PR_SET_PDEATHSIG, SIGKILL) != 0) return false;
    if (::getppid() != parent_) ::_exit(exit_status::kLauncher);
    stage_ = Stage::kDescriptors;
    if (::dup2(launch_.stdin_fd, STDIN_FILENO) < 0 ||
        ::dup2(launch_.stdout_fd, STDOUT_FILENO) < 0 ||
        ::dup2(launch_.stderr_fd, STDERR_FILENO) < 0) {
      return false;
    }
    ::syscall(kCloseRange, STDERR_FILENO + 1, ~0U, kCloseRangeCloexec);
    for (const int fd : launch_.kept_fds) {
      if (::fcntl(fd, F_SETFD, 0) != 0) return false;
    }
    ::setrlimit(RLIMIT_NOFILE, &files_);
    stage_ = Stage::kAffinity;
    if (!mask_.empty() && ::sched_setaffinity(0, mask_size(), mask_.data()) != 0 &&
        launch_.cpus_required) {
      return false;
    }
    stage_ = Stage::kExec;
    sigset_t none;
    sigemptyset(&none);
    return ::sigprocmask(SIG_SETMASK, &none, nullptr) == 0;
  }

  [[noreturn]] void give_up() {
    error_ = errno;
    ::_exit(exit_status::kNotFound);
  }

  const Launch& launch_;
  pid_t parent_;
  rlimit files_{};
  std::vector<cpu_set_t> mask_;
  // Written by the child, which the compiler cannot know.
  volatile Stage stage_ = Stage::kFork;
  volatile int error_ = 0;
};

Error describe_failure(const Launch& launch, Stage stage, int error) {
  const std::string cause = errno_text(error);
  if (stage == Stage::kFork || error == EAGAIN) return cannot_fork(error);
  if (stage == Stage::kAffinity) {
    return usage_error("cannot bind to CPUs {}: {}; use --bind none", format_ranges(launch.cpus),
                       cause);
  }
  if (stage != Stage::kExec) return launcher_error("cannot set up a process: {}", cause);
  const char* hint = "";
  if (error == E2BIG) hint = "; pass large data with --payload";
  if (error == ENOEXEC) hint = "; a script needs a #! line";
  if (error == ENOENT && ::access(launch.path.c_str(), F_OK) == 0) {
    hint = "; the interpreter that it names is missing";
  }
  return {error == ENOENT ? exit_status::kNotFound : exit_status::kCannotRun,
          sformat("cannot run {}: {}{}", launch.path, cause, hint)};
}

}  // namespace

Error cannot_fork(int error) {
  return launcher_error(
      "cannot start a process: {}; raise the process limit (ulimit -u, or the cgroup's pids.max) "
      "or use fewer ranks",
      errno_text(error));
}

pid_t spawn(const Launch& launch) {
  auto argv = pointers_to(launch.argv);
  const auto env = pointers_to(launch.env);
  process::posix::vfork_launcher launcher;
  launcher.env = env.data();
  launcher.fd_whitelist.insert(launcher.fd_whitelist.end(), launch.kept_fds.begin(),
                               launch.kept_fds.end());
  ChildSetup setup(launch);
  process::error_code error;
  launcher(IdleExecutor(), error, launch.path, argv.data(), setup);
  const pid_t pid = launcher.pid;
  if (pid < 0) throw describe_failure(launch, Stage::kFork, error.value());
  if (setup.error() != 0) {
    ::waitpid(pid, nullptr, 0);
    throw describe_failure(launch, setup.stage(), setup.error());
  }
  return pid;
}

}  // namespace launch::os
