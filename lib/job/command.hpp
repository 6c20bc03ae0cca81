#pragma once

#include <string>
#include <vector>

namespace launch::job {

/// How the program is run, once the files have been looked at.
struct Command {
  enum class Kind { kExecutable, kScript, kModule, kRunPath };
  Kind kind = Kind::kExecutable;
  std::string path;               ///< what exec is given: the interpreter, for Python
  std::vector<std::string> head;  ///< argv up to the program's own arguments

  bool is_python() const { return kind != Kind::kExecutable; }
};

}  // namespace launch::job
