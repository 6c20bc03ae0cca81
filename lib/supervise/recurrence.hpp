#pragma once

#include <string>
#include <vector>

#include "supervise/outcome.hpp"

namespace launch::supervise {

/// Compares the causes of a job's attempts. One failure may be chance; a pattern points somewhere.
class Recurrence {
 public:
  void add(const Verdict& verdict);

  /// A sentence, if the last few attempts have something in common that says where to look.
  std::string remark() const;

 private:
  struct Failure {
    std::string host;
    std::string kind;
  };

  std::vector<Failure> failures_;
  bool several_hosts_ = false;
};

}  // namespace launch::supervise
