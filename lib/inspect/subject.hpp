#pragma once

#include <sys/types.h>

#include <functional>
#include <optional>
#include <string>
#include <vector>

#include "base/time.hpp"
#include "output/relay.hpp"
#include "supervise/outcome.hpp"

namespace launch::inspect {

/// A rank of the current attempt. Its streams are good until the loop's next turn.
struct LiveRank {
  int rank = 0;
  pid_t pid = 0;
  std::optional<int> status;  ///< none while it runs
  std::vector<int> cpus;
  std::vector<std::string> gpus;
  std::string heartbeat_file;
  output::RankOutput output;
};

/// What one launcher said to a question.
struct Answer {
  std::string host;
  std::optional<std::string> body;  ///< none if it did not answer in time
};

using Answers = std::function<void(const std::vector<Answer>&)>;

/// The job, as those who look into it need it. The agent provides this.
class Subject {
 public:
  virtual ~Subject() = default;

  /// Empty between attempts.
  virtual std::vector<LiveRank> live_ranks() const = 0;
  virtual int attempt() const = 0;
  virtual std::string run_id() const = 0;
  /// One word, such as "running".
  virtual std::string phase() const = 0;

  virtual void interrupt(supervise::Interruption why, int signal) = 0;
  virtual void ask_others(const std::string& question, Duration limit, Answers done) = 0;
};

}  // namespace launch::inspect
