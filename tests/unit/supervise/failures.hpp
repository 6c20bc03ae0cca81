#pragma once

#include <optional>
#include <string>
#include <vector>

/// A corpus of failed jobs: what each rank printed, and how it ended. They are written for these
/// tests in the forms that torch, gloo and NCCL print, and are not recordings.
namespace launch::supervise {

/// In the text, @ stands for the rank's own number.
struct Part {
  std::string printed;
  std::optional<int> status;  ///< none: it ran until it was stopped
  double at = 10;             ///< when it printed
  double lingers = 0.1;       ///< from then to its exit
};

struct Failure {
  std::string name;
  Part culprit;
  std::vector<Part> others;  ///< the last is repeated, to fill the job
  std::string reason;        ///< words that the headline must have
  bool shows_without_phrases = true;
};

std::vector<Failure> failures();

}  // namespace launch::supervise
