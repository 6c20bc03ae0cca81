#include "os/run_folder.hpp"

#include <fcntl.h>
#include <sys/file.h>
#include <sys/stat.h>
#include <unistd.h>

#include <array>
#include <map>
#include <mutex>
#include <thread>

#include "base/error.hpp"
#include "base/log.hpp"
#include "base/text.hpp"
#include "base/time.hpp"
#include "os/files.hpp"

namespace launch::os {
namespace {

constexpr Duration kUpkeepEvery = 2s;
constexpr const char* kFolderPrefix = "launch-";

// It names this boot, since a lock on a shared folder may not be seen from another machine.
std::string mark_of_lock(const std::string& folder) {
  const auto boot = read_file("/proc/sys/kernel/random/boot_id");
  return boot ? sformat("{}/locked-{}", folder, trim(*boot)) : "";
}

Fd try_lock(const std::string& folder) {
  Fd opened = open_file(folder, O_RDONLY | O_DIRECTORY | O_NOFOLLOW);
  return opened && ::flock(opened.get(), LOCK_EX | LOCK_NB) == 0 ? std::move(opened) : Fd();
}

// A scheduler's SIGKILL ends both of a launcher's processes, and no cleaner takes what they leave.
void remove_abandoned_folders(const std::string& parent, uid_t owner) {
  for (const auto& name : list_folder(parent)) {
    const std::string folder = sformat("{}/{}", parent, name);
    struct stat info{};
    const bool ours = name.starts_with(kFolderPrefix) && ::lstat(folder.c_str(), &info) == 0 &&
                      info.st_uid == owner;
    if (ours && exists(mark_of_lock(folder)) && try_lock(folder)) remove_tree(folder);
  }
}

// Under another name first, so that nobody sees it half written or with today's date.
void write_untouched(const std::string& path, std::string_view content) {
  make_folders(parent_path(path));
  const std::string draft = path + ".draft";
  const Fd file = open_file(draft, O_WRONLY | O_CREAT | O_TRUNC);
  if (file && write_all(file.get(), content) == 0 && mark_untouched(file.get()))
    ::rename(draft.c_str(), path.c_str());
}

}  // namespace

bool mark_untouched(int fd) {
  const std::array<timespec, 2> times{{{kUntouched, 0}, {kUntouched, 0}}};
  return ::futimens(fd, times.data()) == 0;
}

struct RunFolder::Contents {
  /// Needs the mutex. Returns false if the folder is there, and not ours.
  bool restore() const {
    struct stat info{};
    if (::lstat(folder.c_str(), &info) != 0 &&
        (make_folders(folder) != 0 || ::lstat(folder.c_str(), &info) != 0)) {
      return true;  // the disk is full, and the next try may fare better
    }
    if (!S_ISDIR(info.st_mode) || info.st_uid != owner) return false;
    for (const auto& [path, content] : files) {
      if (!exists(path)) write_untouched(path, content);
    }
    for (const auto& [path, fd] : links) {
      if (!exists(path) &&
          ::symlink(sformat("/proc/{}/fd/{}", ::getpid(), fd).c_str(), path.c_str()) != 0)
        log::debug("cannot put {} back: {}", path, errno_text());
    }
    return true;
  }

  std::string folder;
  uid_t owner = 0;  ///< as the file system shows us, which a file server may change
  std::mutex mutex;
  std::map<std::string, std::string> files;
  std::map<std::string, int> links;
  bool removed = false;
};

RunFolder::RunFolder(const Environment& env) : contents_(std::make_shared<Contents>()) {
  for (const std::string& parent :
       {lookup_filled(env, "TMPDIR").value_or("/tmp"), std::string("/tmp"), std::string("/var/tmp"),
        std::string("/dev/shm")}) {
    path_ = make_unique_folder(absolute_path(parent) + "/" + kFolderPrefix).value_or("");
    struct stat info{};
    if (::stat(path_.c_str(), &info) != 0) continue;
    contents_->folder = path_;
    contents_->owner = info.st_uid;
    lock_ = try_lock(path_);
    if (lock_) mark_untouched(open_file(mark_of_lock(path_), O_WRONLY | O_CREAT).get());
    return;
  }
  throw launcher_error("cannot make a temporary folder: {}; set TMPDIR to a writable one",
                       errno_text());
}

std::string RunFolder::keep_file(const std::string& name, std::string_view content) {
  const std::lock_guard lock(contents_->mutex);
  std::string path = sformat("{}/{}", path_, name);
  contents_->files[path] = content;
  ::unlink(path.c_str());
  write_untouched(path, content);
  return path;
}

void RunFolder::keep_reachable(const std::string& path, int fd) {
  const std::lock_guard lock(contents_->mutex);
  contents_->links[path] = fd;
}

void RunFolder::restore() {
  const std::lock_guard lock(contents_->mutex);
  if (contents_->restore()) return;
  throw launcher_error(
      "the job's folder {} was removed, and another user has taken its name; set TMPDIR to a "
      "folder of your own",
      path_);
}

void RunFolder::start_upkeep() try {
  std::thread([contents = contents_] {
    remove_abandoned_folders(parent_path(contents->folder), contents->owner);
    for (;; std::this_thread::sleep_for(kUpkeepEvery)) {
      const std::lock_guard lock(contents->mutex);
      if (contents->removed) return;
      contents->restore();
    }
  }).detach();
} catch (const std::system_error& error) {
  log::debug("the job's folder is restored only before each attempt: {}", error.what());
}

void RunFolder::remove() {
  const std::lock_guard lock(contents_->mutex);
  contents_->removed = true;
  remove_tree(path_);
}

}  // namespace launch::os
