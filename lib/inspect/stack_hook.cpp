#include "inspect/stack_hook.hpp"

#include "base/error.hpp"
#include "base/log.hpp"
#include "base/text.hpp"
#include "os/files.hpp"

namespace launch::inspect {
namespace {

constexpr std::string_view kSource =
#include "sitecustomize.inc"
    ;

}  // namespace

StackHook::StackHook(const std::string& run_folder) {
  const std::string folder = run_folder + "/hook";
  if (contains(folder, ":") || os::make_folders(folder) != 0) return;
  try {
    os::write_file(folder + "/sitecustomize.py", kSource);
    folder_ = folder;
  } catch (const Error& error) {
    log::debug("no stack hook: {}", error.what());
  }
}

void StackHook::add_to(Environment& set, const Environment& inherited) const {
  if (folder_.empty()) return;
  auto users = lookup(set, "PYTHONPATH");
  if (!users) users = lookup(inherited, "PYTHONPATH");
  // An empty entry would mean the working folder.
  set["PYTHONPATH"] = !users ? folder_ : folder_ + ":" + (users->empty() ? folder_ : *users);
}

}  // namespace launch::inspect
