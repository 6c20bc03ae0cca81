#include "preload/process.hpp"

#include <fcntl.h>
#include <sys/socket.h>

#include <csignal>

#include "base/text.hpp"
#include "os/children.hpp"
#include "os/files.hpp"
#include "preload/sources.hpp"

namespace launch::preload {
namespace {

// For what takes a healthy server milliseconds.
constexpr Duration kPatience = 10s;

Message describe(const os::Launch& launch) {
  Message message("rank");
  message.add_all("argv", launch.argv)
      .add_all("env", launch.env)
      .add_numbers("kept", launch.kept_fds)
      .add_numbers("cpu", launch.cpus);
  if (launch.cpus_required) message.add("cpus_required", "1");
  return message;
}

}  // namespace

Process::Process(os::Loop& loop, const Setup& setup, os::Callback on_change)
    : Process(loop, setup, std::move(on_change), os::make_socket_pair(SOCK_STREAM)) {}

Process::Process(os::Loop& loop, const Setup& setup, os::Callback on_change,
                 std::pair<os::Fd, os::Fd> sockets)
    : setup_(setup),
      on_change_(std::move(on_change)),
      channel_(std::move(sockets.first)),
      watch_(loop, channel_.fd()),
      silence_(loop) {
  const os::Fd null = os::open_file("/dev/null", O_RDWR);
  const int theirs = sockets.second.get();
  group_ = os::spawn(
      {.path = setup.python,
       .argv = {setup.argv.front(), "-c", std::string(bootstrap_source()), std::to_string(theirs)},
       .env = entries_of(setup.env),
       .stdin_fd = null.get(),
       .stdout_fd = null.get(),
       .stderr_fd = null.get(),
       .kept_fds = {theirs},
       .cpus = setup.similar.cpus});
  expect_word_within(setup.import_timeout + kPatience);
  listen();
}

Process::~Process() {
  os::signal_group(group_, SIGKILL);
}

void Process::ping() {
  if (state_ != State::kReady) return;
  state_ = State::kBusy;
  channel_.send(Message("ping"), kPatience);  // a failure shows as a hang-up, or as silence
  expect_word_within(kPatience);
}

void Process::listen() {
  watch_.when_readable([this] { read_messages(); });
}

void Process::read_messages() {
  while (const auto message = channel_.receive(0s)) handle(*message);
  if (channel_.closed()) {
    lose();
  } else {
    listen();
  }
  os::Callback{on_change_}();
}

void Process::handle(const Message& message) {
  if (state_ != State::kBusy) return;
  // The server times its imports itself; this is for when that fails too.
  expect_word_within(setup_.import_timeout + kPatience);
  const std::string& kind = message.kind();
  if (kind == "sources") channel_.send(sources_message(), kPatience);
  if (kind == "setup") channel_.send(setup_.message, kPatience);
  if (kind == "refused") end(State::kRefused, message.get("reason"));
  if (kind == "ready") {
    loaded_ = {.modules = message.all("module"), .notes = message.all("note")};
    state_ = State::kReady;
    silence_.cancel();
  }
}

void Process::expect_word_within(Duration patience) {
  silence_.start(patience, [this] {
    // The deadline also passes while we ourselves are suspended, with the answer waiting.
    if (const auto message = channel_.receive(0s)) {
      handle(*message);
    } else {
      lose();
    }
    read_messages();
  });
}

std::vector<pid_t> Process::fork(const os::LaunchOf& launch_of, int gate) {
  if (!ask(Message("batch"), {gate})) return {};
  std::vector<pid_t> pids;
  for (const int local_rank : setup_.similar.ranks) {
    const os::Launch launch = launch_of(local_rank);
    std::vector<int> fds{launch.stdin_fd, launch.stdout_fd, launch.stderr_fd};
    fds.insert(fds.end(), launch.kept_fds.begin(), launch.kept_fds.end());
    const auto reply = ask(describe(launch), fds);
    if (!reply) return {};
    pids.push_back(static_cast<pid_t>(parse_integer(reply->get("pid")).value()));
  }
  ask(Message("end"));
  return pids;
}

std::optional<Message> Process::ask(const Message& request, const std::vector<int>& fds) {
  std::optional<Message> reply;
  if (channel_.send(request, kPatience, fds)) reply = channel_.receive(kPatience);
  if (reply && reply->kind() == "done") return reply;
  if (reply && reply->kind() == "refused") {
    end(State::kRefused, reply->get("reason"));
  } else {
    lose();
  }
  return std::nullopt;
}

void Process::end(State state, std::string reason) {
  if (state_ == State::kLost || state_ == State::kRefused) return;
  state_ = state;
  reason_ = std::move(reason);
  silence_.cancel();
}

void Process::lose() {
  end(State::kLost, channel_.closed() ? "the server died" : "the server stopped answering");
}

}  // namespace launch::preload
